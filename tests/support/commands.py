"""Runs the commands for tables in this process, among files that a test gives as text."""

import csv
from importlib import import_module
from pathlib import Path


class Commands:
    """Each method takes the arguments as typed, and returns the lines of the result."""

    def __init__(self, capfd):
        self._capfd = capfd

    def knn(self, arguments, **files):
        self._run("classify", arguments, files)
        return Path(arguments.split()[1]).read_text().splitlines()

    def evaluate(self, arguments, **files):
        self._run("evaluate", arguments, files)
        return self._capfd.readouterr().out.splitlines()

    def search(self, arguments, **files):
        self._run("search", arguments, files)
        return self._capfd.readouterr().out.splitlines()

    def _run(self, module, arguments, files):
        for name, text in files.items():
            Path(name).write_bytes(text.encode() if isinstance(text, str) else text)
        command = import_module(f"knn.cli.{module}").command
        command.main(["--kernel", "naive", *arguments.split()], standalone_mode=False)


def read_csv(path):
    with open(path, newline="") as file:
        return list(csv.reader(file))
