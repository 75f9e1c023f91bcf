"""The host keeps a large card fed: it launches, waits and allocates seldom."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

import knn
from codegen.shape import Shape
from knn.plan.budget import Budget
from knn.plan.planner import choose
from knn.runtime import listing
from knn.runtime.listing import NATIVE
from knn.runtime.opencl.context import KernelFunction
from tests.support.devices import twin
from tests.support.recording import RecordingCard, recorded


@pytest.mark.parametrize(
    ("sizes", "most"), [((5000, 1_000_000, 16, 10), 60), ((1_000_000, 100_000, 30, 30), 150)]
)
def test_a_large_job_takes_few_launches(sizes, most):
    counts = Counter(call.split()[0] for call in recorded("matrix", *sizes))
    assert 0 < counts["launch"] <= most
    assert max(counts["wait"], counts["copy"], counts["allocate"]) <= 25


def test_a_tree_is_built_without_a_wait():
    calls = recorded("tree-gpu", 1_000_000, 100_000, 3, 5)
    assert calls.count("launch halve") > 5 and "wait" not in calls[: calls.index("launch enclose")]


@pytest.mark.parametrize(("n", "d", "k"), [(20_000, 3, 5), (20_000, 16, 10), (20_000, 96, 50)])
def test_a_card_does_not_leave_a_middling_job_to_the_baseline(n, d, k):
    assert choose(RecordingCard(), Shape(d, k), n, n).kernel.name != "naive"


@pytest.fixture
def card(gpu, only):
    """The GPU as the only device, which says that it is a large card."""
    (card,) = only(twin(gpu))
    card.cores = 132
    return card


@pytest.mark.parametrize("d", [3, 64])
def test_one_query_on_a_built_index_takes_one_launch_and_no_allocation(card, monkeypatch, d):
    points = np.random.default_rng(0).random((30_000, d), np.float32)
    index, calls = knn.Index(points), []
    for row in range(5):
        index.search(points[[row]], 5)

    def spy(name, real):
        monkeypatch.setattr(card, name, lambda *given: calls.append(name) or real(*given))

    spy("empty", card.empty)
    spy("_hold", card._hold)  # once for each launch
    assert index.search(points[[7]], 5)[1][0, 0] == 7
    assert calls == ["_hold"]


def test_a_kernels_own_limit_on_a_work_group_is_kept(opencl, only, monkeypatch):
    (card,) = only(twin(opencl))
    card.target = replace(card.target, kind="gpu", width=1, max_group=64)
    set_up = KernelFunction.__init__

    def limited(self, *given):
        set_up(self, *given)
        self.max_group = 32

    monkeypatch.setattr(KernelFunction, "__init__", limited)
    points = np.random.default_rng(0).random((500, 3), np.float32)
    rows = knn.Index(points, kernel="blocked").search(points, 1)[1]
    assert rows[:, 0].tolist() == list(range(500)) and card.target.max_group == 32


def test_an_integrated_gpu_comes_after_the_cpu_and_shares_the_hosts_memory(card, monkeypatch):
    monkeypatch.setattr(NATIVE, "discovered", None)
    card.target = replace(card.target, kind="gpu", isa="other")
    monkeypatch.setattr("knn.plan.budget.host_memory", lambda: 1 << 20)
    assert listing.all_devices()[0] is card and Budget.of(card, None, 1).total > 1 << 20
    card.is_integrated = True
    assert [each.name for each in listing.all_devices()] == ["native", card.name]
    assert Budget.of(card, None, 1).total < 1 << 19
