"""The documents' tables come from the kept figures, and never pass a CPU off as a GPU."""

import json

import click
import numpy as np
import pytest

from bench import gpu_check, report

JOB = {"n": 10**5, "q": 10**4, "d": 100, "k": 5, "kernel": "matrix", "seconds": 0.02}
JOB |= {"kernel_s": 0.01, "matrix_s": 0.005, "peers": {"PyTorch mm": 0.03, "FAISS": 0.01}}
DOCUMENT = "before\n<!-- table: gpu_check -->\nstale\n<!-- end -->\nafter\n"


def filled(folder, kind):
    figures = {"kind": kind, "peak": 50e12, "contract": "9 passed", "jobs": {"d100": JOB}}
    record = {"device": "Example device", "date": "2026-01-01", "figures": figures}
    (folder / "gpu_check.json").write_text(json.dumps(record))
    return report.filled(DOCUMENT, folder)


def test_a_table_is_replaced_and_names_its_device(tmp_path):
    text = filled(tmp_path, "gpu")
    assert text.startswith("before\n<!-- table: gpu_check -->\n| job |")
    assert text.endswith("\n<!-- end -->\nafter\n")
    assert "Example device" in text
    assert "stale" not in text
    assert report.filled(text, tmp_path) == text


def test_misses_are_shown(tmp_path):
    text = filled(tmp_path, "gpu")
    assert "| 1.5× (missed) |" in text
    assert "| 40% (missed) | 80% |" in text


def test_a_rehearsal_publishes_no_times(tmp_path):
    text = filled(tmp_path, "cpu")
    assert "Not measured on a GPU" in text
    assert "×" not in text


def test_a_benchmark_that_never_ran_is_said_to_be_unmeasured(tmp_path):
    assert "Not measured: run `python -m bench.gpu_check`" in report.filled(DOCUMENT, tmp_path)


def test_a_table_without_an_end_does_not_swallow_the_text_after_it(tmp_path):
    with pytest.raises(click.ClickException, match="ladder has no"):
        report.filled(f"<!-- table: ladder -->\nprose\n{DOCUMENT}", tmp_path)


def test_the_benchmark_notices_a_farther_neighbour():
    points, queries = np.eye(3) * [1, 2, 3], np.zeros((1, 3))
    near, far = np.array([[[0, 1]], [[0, 2]]])
    assert gpu_check.no_farther(points, queries, near, far)
    assert not gpu_check.no_farther(points, queries, far, near)


@pytest.mark.parametrize("name", ["search", "program", "growth", "planner", "ladder", "startup"])
def test_a_benchmark_imports_and_tabulates_its_kept_figures(name):
    assert "| --- |" in report.filled(f"<!-- table: {name} -->\n<!-- end -->")
