"""The CPU kernels of every vector width and instruction set, on the processor at hand."""

import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest

from codegen.check import Probe
from codegen.dots import INSTRUCTIONS, PORTABLE
from codegen.shape import Shape
from codegen.target import TARGETS
from knn.runtime import probe, reference
from knn.search.launchers.filter import attempt
from knn.search.launchers.run import Run
from knn.search.resident import Resident
from tests.support.devices import runs
from tests.support.faults import require
from tests.support.searching import KERNELS, launch

SHAPE = Shape(37, 20)


@pytest.fixture(scope="module")
def job():
    rng = np.random.default_rng(2)
    rows = rng.normal(size=(6070, SHAPE.d)) / np.arange(1, SHAPE.d + 1)
    rows[::3] = rows[::3].round(1)
    rows[1000:1030] = rows[0]
    points, queries = rows[70:].astype(np.float32), rows[:70].astype(np.float32)
    return points, queries, reference.search(points, queries, SHAPE)


def check(device, kernel, job):
    points, queries, expected = job
    np.testing.assert_array_equal(launch(device, kernel, points, queries), expected)


@pytest.mark.parametrize("target", ["sse", "avx2", "avx512"])
@pytest.mark.parametrize("name", ["simd", "tree", "filter32"])
def test_every_vector_width(device, job, name, target):
    check(device, KERNELS[name].default(SHAPE, TARGETS[target]), job)
    check(device, KERNELS[name].general(SHAPE, TARGETS[target]), job)


@pytest.mark.parametrize("name", ["simd", "tree", "filter8"])
def test_the_tuners_last_candidate(device, job, name):
    check(device, list(KERNELS[name].candidates(SHAPE, device.target))[-1], job)


@pytest.mark.parametrize("instructions", [*INSTRUCTIONS, PORTABLE])
@pytest.mark.parametrize("name", ["filter8", "filter16", "project", "cells", "sweep4", "sweep8"])
def test_every_instruction_set_that_runs_here(device, job, name, instructions):
    if device.target.kind != "cpu" or not (instructions == PORTABLE or runs(device, instructions)):
        pytest.skip(f"this device has no {instructions} for the CPU's filters")
    width = 8 if instructions == PORTABLE else INSTRUCTIONS[instructions].dots[0].width
    target = replace(device.target, width=width, instructions=lambda: instructions)
    kernel = KERNELS[name].general(SHAPE, target)
    check(device, kernel, job)
    if name.startswith(("cells", "sweep", "project")):
        return
    _, outcomes = attempt(Run(kernel, Resident(device, job[0])), job[1], guess=True)
    assert outcomes.astype(bool).mean() < 0.2, "brute force did the work"


def test_the_probe_refuses_instructions_that_give_wrong_sums(opencl, monkeypatch):
    name = opencl.target.instructions()
    if name == PORTABLE:
        pytest.skip("this device has no integer instructions")
    offered = INSTRUCTIONS[name]
    opencl.programs.get(Probe(name))
    wrong = offered._replace(dots=(offered.dots[0]._replace(offset=300), *offered.dots[1:]))
    monkeypatch.setitem(INSTRUCTIONS, name, wrong)
    assert not probe.works(opencl, name)


@pytest.mark.parametrize(
    ("target", "machine", "instruction"),
    [
        ("avx512vnni", ["x86_64-linux-gnu", "-march=skylake-avx512"], "vpdpbusd"),
        ("avx512", ["x86_64-linux-gnu", "-march=skylake-avx512"], "vpmaddubsw"),
        ("avx2", ["x86_64-linux-gnu", "-march=haswell"], "vpmaddubsw"),
        ("neon", ["aarch64-linux-gnu", "-march=armv8-a"], "sdot"),
    ],
)
def test_filters_compile_for_other_processors(target, machine, instruction):
    require(shutil.which("clang-15"), "clang-15")
    source = KERNELS["filter8"].default(SHAPE, TARGETS[target]).render()
    flags = "-x cl -cl-std=CL1.2 -Xclang -finclude-default-header -Dkernel= -w -O1 -S -o - -target"
    built = subprocess.run(
        ["clang-15", *flags.split(), *machine, "-"], input=source, capture_output=True, text=True
    )
    assert built.returncode == 0, built.stderr
    assert instruction in built.stdout
