"""Where the checkout is, and how its programs start."""

import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
SAMPLES = ROOT / "tests" / "samples"


def command_line(program, *arguments):
    """The words that start one of the programs from this checkout."""
    entry = program.replace("-", "_")
    code = f"import sys; sys.path[0], sys.argv[0] = {str(ROOT)!r}, {program!r}; "
    code += f"from knn.cli import start; start.{entry}()"
    return [sys.executable, "-c", code, *map(str, arguments)]
