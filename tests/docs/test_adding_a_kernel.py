"""Following the architecture page, in a copy of the source, gives a kernel that is chosen."""

import json
import re
import shutil
import subprocess
import sys

from tests.support.cutting import tied, true_output, write_job
from tests.support.programs import ROOT, command_line


def test_the_planner_chooses_the_new_kernel_where_it_suits(tmp_path, device):
    for folder in ("knn", "codegen", "templates"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("*.pyc"))
    steps = (ROOT / "docs" / "architecture.md").read_text().partition("## Adding a kernel")[2]
    files = re.findall(r"\*\* Write the \w+, `(\S+)`.*?```\w+\n(.*?)```", steps, re.DOTALL)
    assert len(files) == 2
    for path, text in files:
        (tmp_path / path).write_text(text)
    table = tmp_path / "codegen" / "kernels.py"
    table.write_text(table.read_text().replace('"cpu": [', '"cpu": ["nearest", '))

    code = command_line("knn")[2].replace(str(ROOT), str(tmp_path))
    points, queries = tied(5000, 2000, d=37)
    for k in (1, 20):
        labels = write_job(tmp_path / "in", points, queries, k)
        command = [sys.executable, "-c", code, "in", "-", "--device", "cpu", "--stats", "stats"]
        output = subprocess.check_output(command, cwd=tmp_path, text=True)
        assert output == true_output(points, labels, queries, k)
        assert (json.loads((tmp_path / "stats").read_text())["kernel"] == "nearest") == (k == 1)
