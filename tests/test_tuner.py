"""The tuner stores only a right and clearly faster kernel, and searches then use it."""

import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from conftest import ROOT

import knn
from codegen.kernels import KERNELS
from codegen.shape import Shape
from codegen.simd import Simd
from codegen.target import TARGETS
from knn.search import tuner, tuning
from knn.search.tuner import Trial

SHAPE = Shape(3, 5)
SAMPLE = (ROOT / "tests" / "samples" / "tuned-v1.json").read_bytes()


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    """No choice that is made here reaches another test."""
    monkeypatch.setenv("KNN_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture
def card():
    return SimpleNamespace(name="Example GPU", identity="driver 1", target=TARGETS["nvidia"])


def unrolled(card, group):
    return replace(KERNELS["unrolled"].default(SHAPE, card.target), group=group)


def test_the_command_tries_every_candidate_and_stores_its_choice(run, device):
    done = run("knn-gen", "tune", "--d", 3, "--k", 5, "--kernel", "simd")
    assert (done.returncode, done.stderr) == (0, "")
    _, *trials, stored = done.stdout.splitlines()
    kernels = tuner.candidates("simd", SHAPE, device)
    assert [" ms" in line for line in trials] == [True] * len(kernels)
    chosen = kernels[["chosen" in line for line in trials].index(True)]
    assert tuning.preferred("simd", SHAPE, device) == chosen
    with open(stored.removeprefix("  stored in ")) as file:
        assert json.load(file)["parameters"] == repr(chosen)


def test_a_search_launches_the_stored_choice(device, monkeypatch):
    other, launched, launch = tuner.candidates("simd", SHAPE, device)[1], set(), device.launch
    tuning.remember("simd", other, device)
    monkeypatch.setattr(device, "launch", lambda *args: launched.add(args[0]) or launch(*args))
    knn.Index(np.eye(9, 3), kernel="simd").search(np.eye(3), 5)
    assert launched == {other}


def test_a_wrong_or_broken_candidate_never_wins(device, monkeypatch):
    class Wrong(Simd):
        def render(self):
            return super().render().replace("fma(t, t, s)", "t * t")

    class Broken(Simd):
        def render(self):
            return "#error broken"

    sound = KERNELS["simd"].default(SHAPE, device.target)
    kernels = [Wrong(**vars(sound)), Broken(**vars(sound)), sound]
    monkeypatch.setattr(tuner, "COORDINATES", 3000)
    monkeypatch.setattr(tuner, "MOST_QUERIES", 64)
    monkeypatch.setattr(tuner, "candidates", lambda *_: kernels)
    steps = []
    outcome = tuner.tune("simd", SHAPE, device, lambda: steps.append(1))
    assert outcome.trials[0].fault == "wrong answers"
    assert "cannot build" in outcome.trials[1].fault
    assert outcome.winner.kernel == sound
    assert len(steps) == tuner.steps("simd", SHAPE, device)

    kernels.pop()
    with pytest.raises(knn.DeviceError, match="no candidate for simd works"):
        tuner.tune("simd", SHAPE, device, int)


@pytest.mark.parametrize(
    ("seconds", "wins"),
    [([0.9] * 5, True), ([0.9, 0.9, 2, 0.9, 0.9], True), ([0.97] * 5, False),
     ([0.5, 0.5, 0.5, 1, 1], False)],
)  # fmt: skip
def test_only_a_clear_winner_replaces_the_default(seconds, wins):
    trials = [Trial("default", seconds=[1] * 5), Trial("other", seconds=seconds)]
    assert tuner.winner(trials) is trials[wins]


def test_a_choice_holds_for_one_device_and_shape(card):
    path = tuning.remember("unrolled", unrolled(card, 64), card)
    assert path.read_bytes() == SAMPLE
    assert tuning.preferred("unrolled", SHAPE, card).group == 64
    assert tuning.preferred("unrolled", Shape(3, 6), card).group == 128
    card.identity = "driver 2"
    assert tuning.preferred("unrolled", SHAPE, card).group == 128


@pytest.mark.parametrize(
    "content",
    [b"", SAMPLE[:40], b"\xff\xfe\xfd", b"[]", b"[" * 100_000, b'{"version": 1, "parameters": [1]}',
     SAMPLE.replace(b'"version": 1', b'"version": 2'), SAMPLE.replace(b"64", b"4096")],
    ids=range(8),
)  # fmt: skip
def test_a_damaged_choice_leaves_the_default(card, content):
    tuning.remember("unrolled", unrolled(card, 64), card).write_bytes(content)
    assert tuning.preferred("unrolled", SHAPE, card).group == 128


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [(["--d", 3], 2, "--k"), (["--d", 0, "--k", 1], 2, "--d"),
     (["--d", 3, "--k", 1, "--kernel", "matrix", "--metric", "manhattan"], 1, "Euclidean")],
)  # fmt: skip
def test_a_mistake_gets_one_line(run, arguments, status, cause):
    done = run("knn-gen", "tune", *arguments)
    (line,) = done.stderr.splitlines()
    assert done.returncode == status
    assert cause in line
