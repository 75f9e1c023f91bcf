"""The simulator's counts are those that the kernels' loops imply."""

import shutil
from dataclasses import replace

import pytest

from bench import counts
from bench.jobs import JOBS
from tests.support.faults import require


def test_the_baseline_reads_a_point_and_a_query_for_every_pair():
    require(shutil.which("oclgrind"), "oclgrind")
    found = counts.counted(replace(JOBS["d16"], n=2000, q=2), "naive")
    assert (found["fma"], found["local"], found["layout"]) == (16, 0, 0)
    assert found["global"] == pytest.approx(2 * 4 * 16 + 8, rel=0.05)  # with the list's last key
    assert found["loads"] + found["fma"] < found["instructions"]


def test_a_vector_counts_as_its_lanes_and_tiles_move_the_points_to_local_memory():
    require(shutil.which("oclgrind"), "oclgrind")
    found = counts.counted(replace(JOBS["d16"], n=256, q=128), "tiled")
    assert 16 <= found["fma"] < 20 and found["local"] == pytest.approx(4 * 16, rel=0.05)
    assert found["global"] < 32 and found["layout"] > 2 * 16  # a load and a store for each value
