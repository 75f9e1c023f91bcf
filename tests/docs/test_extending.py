"""Following the architecture page, in a copy of the source, gives a new kernel or a new metric."""

import json
import re
import shutil
import subprocess
import sys

import numpy as np

from tests.support.cutting import tied, true_output, write_job
from tests.support.programs import ROOT, command_line
from tests.support.truth import check


def follow(section, tmp_path):
    """Copies the source, and writes the files that a section shows. Returns their paths."""
    for folder in ("knn", "codegen", "templates"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("*.pyc"))
    steps = (ROOT / "docs" / "architecture.md").read_text().partition(f"## {section}")[2]
    steps = steps.partition("\n## ")[0]
    files = re.findall(r"Write the \w+, `(\S+)`.*?```\w+\n(.*?)```", steps, re.DOTALL)
    for path, text in files:
        (tmp_path / path).write_text(text)
    return [path for path, _ in files]


def test_a_metric_in_one_file_serves_the_library_and_the_commands(tmp_path, device):
    assert len(follow("Adding a metric", tmp_path)) == 1
    shares = np.random.default_rng(0).dirichlet(np.ones(5), 400)
    np.save(tmp_path / "shares.npy", shares)
    code = """
import pickle, numpy as np, knn
from knn.cli.search import command
shares = np.load("shares.npy")
index = knn.Index(shares[:300], metric="hellinger")
index.add(shares[300:])
index.save("saved")
copy = pickle.loads(pickle.dumps(index))
np.savez("found", *copy.search(shares, 4), index.count_radius(shares, 0.1))
command(["saved", "listed", "--k", "3"], standalone_mode=False)
try:
    index.search(-shares, 1)
except knn.InputError as error:
    print(error)
"""
    refusal = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert refusal == "queries must not be negative\n"
    true = np.sqrt(np.square(np.sqrt(shares)[:, None] - np.sqrt(shares)).sum(axis=2) / 2)
    distances, rows, counts = np.load(tmp_path / "found.npz").values()
    check((distances, rows), true)
    np.testing.assert_array_equal(counts, (true <= 0.1).sum(axis=1))
    listed = np.loadtxt(tmp_path / "listed", delimiter=",", skiprows=1)
    np.testing.assert_array_equal(listed[:, 2], rows[:, 1:].ravel())


def test_the_planner_chooses_the_new_kernel_where_it_suits(tmp_path, device):
    assert len(follow("Adding a kernel", tmp_path)) == 2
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
