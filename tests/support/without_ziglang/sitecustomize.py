"""With this folder on its path, a Python has no `ziglang`."""

import sys

sys.modules["ziglang"] = None
