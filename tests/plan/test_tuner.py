"""The tuner stores only a right and clearly faster kernel, and searches then use it."""

import json
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import knn
from codegen.families.simd import Simd
from codegen.shape import Shape
from codegen.target import TARGETS
from knn.plan import tuned, tuner
from knn.plan.tuner import Trial
from knn.search import variants
from tests.support.programs import ROOT
from tests.support.searching import KERNELS

SHAPE = Shape(3, 5)
SIMD, UNROLLED = KERNELS["simd"], KERNELS["unrolled"]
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
    kernels = tuner.candidates(SIMD, SHAPE, device)
    assert [" ms" in line for line in trials] == [True] * len(kernels)
    chosen = kernels[["chosen" in line for line in trials].index(True)]
    assert tuned.preferred(SIMD, SHAPE, device) == chosen
    with open(stored.removeprefix("  stored in ")) as file:
        assert json.load(file)["parameters"] == repr(chosen)


def test_a_search_launches_the_stored_choice(device, monkeypatch):
    other, launched, launch = tuner.candidates(SIMD, SHAPE, device)[1], set(), device.launch
    tuned.remember(SIMD, other, device)
    monkeypatch.setenv("KNN_SPECIALISE", "now")
    monkeypatch.setattr(
        device, "launch", lambda it, **values: launched.add(it.program) or launch(it, **values)
    )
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
    monkeypatch.setattr(tuner, "TIMED_COORDINATES", 3000)
    monkeypatch.setattr(tuner, "MOST_QUERIES", 64)
    monkeypatch.setattr(tuner, "candidates", lambda *_: kernels)
    steps, search = [], partial(variants.timed, device)
    outcome = tuner.tune(SIMD, SHAPE, device, search, lambda: steps.append(1))
    assert outcome.trials[0].fault == "wrong answers"
    assert "cannot build" in outcome.trials[1].fault
    assert outcome.winner.variant == sound
    assert len(steps) == 3 * (1 + tuner.ROUNDS)

    kernels.pop()
    with pytest.raises(knn.DeviceError, match="no candidate for simd works"):
        tuner.tune(SIMD, SHAPE, device, search, int)


@pytest.mark.parametrize(
    ("seconds", "wins"),
    [([0.9] * 5, True), ([0.9, 0.9, 2, 0.9, 0.9], True), ([0.97] * 5, False),
     ([0.5, 0.5, 0.5, 1, 1], False)],
)  # fmt: skip
def test_only_a_clear_winner_replaces_the_default(seconds, wins):
    trials = [Trial("default", seconds=[1] * 5), Trial("other", seconds=seconds)]
    assert tuner.winner(trials) is trials[wins]


def test_a_choice_holds_for_one_device_and_shape(card):
    path = tuned.remember(UNROLLED, unrolled(card, 64), card)
    assert Path(path).read_bytes() == SAMPLE
    assert tuned.preferred(UNROLLED, SHAPE, card).group == 64
    assert tuned.preferred(UNROLLED, Shape(3, 6), card).group == 128
    card.identity = "driver 2"
    assert tuned.preferred(UNROLLED, SHAPE, card).group == 128


@pytest.mark.parametrize(
    "content",
    [b"", SAMPLE[:40], b"\xff\xfe\xfd", b"[]", b"[" * 100_000, b'{"version": 1, "parameters": [1]}',
     SAMPLE.replace(b'"version": 1', b'"version": 2'), SAMPLE.replace(b"64", b"4096")],
    ids=range(8),
)  # fmt: skip
def test_a_damaged_choice_leaves_the_default(card, content):
    Path(tuned.remember(UNROLLED, unrolled(card, 64), card)).write_bytes(content)
    assert tuned.preferred(UNROLLED, SHAPE, card).group == 128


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
