"""Other processes that run our code."""

import os
import sys


def python_command(module: str, call: str) -> list[str]:
    """The command that makes a call in one of our modules, from any folder."""
    path = list(map(os.path.abspath, sys.path))
    code = f"import sys; sys.path[:] = {path!r}; import {module}; {module}.{call}"
    return [sys.executable, "-c", code]
