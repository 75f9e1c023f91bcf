"""The logger "knn". Python's `logging` takes long to import, so that waits for a warning."""

import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from logging import Logger

program: str | None = None  # the command that runs, whose name begins each line


def logger() -> "Logger":
    import logging

    if program:
        logging.basicConfig(format=f"{program}: %(message)s")
    return logging.getLogger("knn")


def info(message: str, *values: object) -> None:
    if "logging" in sys.modules:  # or else nobody can have asked for it
        logger().info(message, *values, stacklevel=2)


def warning(message: str, *values: object) -> None:
    logger().warning(message, *values, stacklevel=2)
