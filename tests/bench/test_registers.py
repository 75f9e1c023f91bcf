"""The GPU kernels compile for NVIDIA and stay in registers, and the check would notice if not."""

import re
from dataclasses import replace
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from bench import registers
from codegen.shape import Shape
from codegen.target import TARGETS
from tests.support.faults import require_nvidias_tools
from tests.support.searching import KERNELS


@pytest.fixture(autouse=True)
def tools():
    require_nvidias_tools()


def test_nothing_spills_at_the_largest_shape():
    result = CliRunner().invoke(registers.main, ["--shape", "31", "32"])
    assert result.exit_code == 0, result.output
    listed = {line.split()[0] for line in result.output.splitlines()[1:]}
    assert listed == {name for name in KERNELS if KERNELS[name].kind == "gpu"}


def test_a_kernel_that_spills_fails_the_check(monkeypatch):
    """Four lists of 32 keys need more registers than a work-item can have."""
    greedy = replace(KERNELS["blocked"].default(Shape(1, 32), TARGETS["nvidia"]), queries=4)
    entry = SimpleNamespace(name="greedy", default=lambda shape, target: greedy)
    monkeypatch.setattr(registers, "kernels", lambda kind: [entry])
    result = CliRunner().invoke(registers.main, ["--shape", "1", "32"])
    assert result.exit_code == 1
    assert "greedy search at d = 1, k = 32" in result.output


def test_the_filter_multiplies_with_dp4a():
    kernel = KERNELS["filter-gpu"].default(Shape(32, 5), TARGETS["nvidia"])
    assert registers.to_ptx(kernel.render()).count("dp4a.s32.s32") >= 64


def test_rows_that_may_start_anywhere_are_never_loaded_as_vectors():
    """A card faults on those. No GPU kernel leaves it to an attribute."""
    for kernel in registers.kernels("gpu"):
        programs = kernel.default(Shape(50, 5), TARGETS["nvidia"]).programs
        assert not any("aligned(" in program.render() for program in programs)
    ptx = registers.to_ptx(KERNELS["filter-gpu"].default(Shape(50, 5), TARGETS["nvidia"]).render())
    (encode,) = (entry for entry in ptx.split(".entry ") if entry.startswith("encode("))
    assert "ld.global.f32" in encode and not re.search(r"ld\.global\S*\.v[24]", encode)
