"""Every file in tests/cases gives its output, or its refusal."""

import re

import pytest

from knn.errors import InputError
from tests.support.programs import ROOT
from tests.support.searching import classify_job

CASES = ROOT / "tests" / "cases"
# What each refusal must say. The .err files give the line, and the cause in their own words.
CAUSES = {
    "beyond-float32": "too large for single precision",
    "cut-short": "ends after 1 of 2 queries",
    "empty": "the file is empty",
    "extra-query": "more queries than",
    "fractional-label": "a label must be a whole number",
    "header-promises-too-much": "promises 2,000,000,000 points",
    "k-above-n": "k = 11 is larger than n = 10",
    "label-out-of-range": "label 2 is outside 0..1",
    "letter-in-number": "'O.5' is not a number",
    "nan": "not a finite number",
    "short-header": "five whole numbers, n d l q k",
    "short-row-then-long-row": "2 values where 3 belong",
}


def cases(suffix):
    return pytest.mark.parametrize("case", sorted(CASES.glob(f"*{suffix}")), ids=lambda p: p.stem)


@cases(".out")
def test_a_case_gives_its_output(case, tmp_path):
    classify_job(str(case.with_suffix(".in")), str(tmp_path / "out"), kernel="naive")
    assert (tmp_path / "out").read_bytes() == case.read_bytes()


@cases(".err")
def test_a_case_is_refused_with_its_line_and_cause(case, tmp_path):
    source = str(case.with_suffix(".in"))
    line = re.match(r"line: (\w+)", case.read_text())[1].replace("any", r"\d+")
    with pytest.raises(InputError, match=rf"^{re.escape(source)}:{line}: .*{CAUSES[case.stem]}"):
        classify_job(source, str(tmp_path / "out"))
    assert not list(tmp_path.iterdir())
