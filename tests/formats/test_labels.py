"""Labels are numbered as `np.unique` numbers them."""

import numpy as np
import pytest

from knn.formats.labels import encode, encode_spellings

DRAWN = np.random.default_rng(6).integers(0, 200, 20_000)
KINDS = {
    "dense": DRAWN,
    "gaps": DRAWN * 7 - 300,
    "far apart": DRAWN << 50,
    "the whole of int8": (DRAWN * 3).astype(np.int8),
    "the top of uint64": ~DRAWN.astype(np.uint64),
    "bool": DRAWN > 50,
    "float": DRAWN * 1.0,
    "text": DRAWN.astype(str),
    "rare text": np.array(["m", "a", "z", *["m"] * 20_000]),
    "objects": DRAWN.astype(str).astype(object),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind(kind):
    expected = np.unique(KINDS[kind], return_inverse=True)
    classes, codes = encode(KINDS[kind])
    np.testing.assert_array_equal(classes, expected[0], strict=True)
    np.testing.assert_array_equal(codes, expected[1])


def test_spelled_numbers_are_in_numeric_order():
    names, codes = encode_spellings(["10", "9", "-1", "9.0", "009", "9"])
    assert (names, codes.tolist()) == (["-1", "009", "9", "10"], [3, 2, 0, 2, 1, 2])
    assert encode_spellings(["9", "nan", "10"])[0] == ["10", "9", "nan"]
