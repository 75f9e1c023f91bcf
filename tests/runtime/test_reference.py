"""The reference judges the kernels, so exact arithmetic judges the reference."""

from fractions import Fraction

import numpy as np
from hypothesis import example, given, settings
from hypothesis import strategies as st

from knn.runtime.reference import add_product


def add_square(s, t):
    return add_product(s, t, t)


def nearest_float32(exact):
    guess = np.float32(float(exact))
    around = [np.nextafter(guess, np.float32(-1)), guess, np.nextafter(guess, np.float32(np.inf))]
    return min(around, key=lambda f: (abs(Fraction(float(f)) - exact), f.view(np.int32) & 1))


@settings(max_examples=500)
@given(s=st.floats(0, 2.0**60, width=32), t=st.floats(-(2.0**30), 2.0**30, width=32))
@example(s=2.0**-40, t=4097.0)  # a tie in float64, which the small term must break
@example(s=0.0, t=4097.0)  # a true tie
@example(s=2.0**24 + 2, t=1 - 2.0**-24)
def test_add_square_rounds_once(s, t):
    found = add_square(np.float32([s]), np.float32([t]))[0]
    assert found == nearest_float32(Fraction(s) + Fraction(t) ** 2)


def test_an_overflow_stays_infinite():
    with np.errstate(all="ignore"):
        found = add_square(np.float32([np.inf, 1, 3e38]), np.float32([1, np.inf, 1e19]))
    assert found.tolist() == [np.inf] * 3
