"""Labels that are text are numbered in the order that breaks a tied vote."""

from knn.formats.labels import encode_spellings


def test_spelled_numbers_are_in_numeric_order():
    names, codes = encode_spellings(["10", "9", "-1", "9.0", "009", "9"])
    assert (names, codes.tolist()) == (["-1", "009", "9", "10"], [3, 2, 0, 2, 1, 2])
    assert encode_spellings(["9", "nan", "10"])[0] == ["10", "9", "nan"]
