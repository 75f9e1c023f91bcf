"""A recipe names each kernel's arguments as its source does."""

import re

import pytest

from codegen.check import Check, Probe
from codegen.family import Kernel
from codegen.parser import Parser
from codegen.recipe import Amount
from codegen.shape import LIFTED, Shape, Storage
from codegen.target import TARGETS
from tests.support.searching import KERNELS

SIGNATURE = re.compile(
    r"^(?:__)?kernel\s+(?:__attribute__\S* 1, 1\)+\s+)?void (\w+)\((.*?)\)", re.M | re.S
)


def assert_match(launches):
    """Every kernel of their programs has a launch, with its arguments' names in order."""
    for program in {launch.program for launch in launches}:
        declared = {
            function: re.findall(r"(\w+)\s*(?:,|$)", parameters.lower())
            for function, parameters in SIGNATURE.findall(program.render())
        }
        own = [launch for launch in launches if launch.program == program]
        assert {launch.function: launch.arguments.split() for launch in own} == declared


@pytest.mark.parametrize("target", ["nvidia", "avx2"])
@pytest.mark.parametrize(
    "shape", [Shape(3, 5), Shape(200, 40, storage=Storage("int8", LIFTED))], ids=["narrow", "wide"]
)
@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize("tier", [Kernel.default, Kernel.general])
def test_a_search_kernel(name, shape, target, tier):
    variant = tier(KERNELS[name], shape, TARGETS[target])
    assert variant in [launch.program for launch in variant.recipe.launches]
    assert_match(variant.recipe.launches)


@pytest.mark.parametrize("target", ["nvidia", "avx2"])
def test_the_other_programs(target):
    parser = Parser.for_target(TARGETS[target])
    assert_match([parser.count, parser.parse, Check(8).launch, Probe("avx2").launch])


def test_two_arguments_that_are_swapped_would_be_noticed():
    with pytest.raises(AssertionError):
        assert_match([Check(8).launch._replace(arguments="results numbers")])


@pytest.mark.parametrize(
    ("amount", "value", "text"),
    [
        (Amount("last"), 70, "last"),
        (Amount("last - first", 8, per=32, plus=5), 29, "ceil((last - first) / 32) * 8 + 5"),
    ],
)
def test_an_amount_says_what_it_computes(amount, value, text):
    assert (amount.given({"first": 5, "last": 70}), str(amount)) == (value, text)
