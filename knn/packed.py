"""The points' element types, and points that kernels convert as they read them."""

from typing import Any

import numpy as np

from codegen.shape import ELEMENTS, LIFTED, Storage
from knn.arrays import SINGLE, Choice, Floats, RowSource, Values, chosen, taken
from knn.errors import InputError

# NumPy has no bfloat16, so its bits are held. They are the upper half of a float32's.
HELD_AS: dict[str, np.dtype[Any]] = {
    "float16": np.dtype(np.float16),
    "bfloat16": np.dtype(np.uint16),
    "int8": np.dtype(np.int8),
    "uint8": np.dtype(np.uint8),
}
BFLOAT16 = np.dtype([("bfloat16", np.uint16)])  # marks the bits of such numbers
BFLOAT16_BITS, BFLOAT16_LEAST_EXPONENT = 8, -125  # as numpy.frexp counts exponents
DTYPES = "float64", *ELEMENTS


def dtype_named(dtype: Any) -> str:
    """Returns the name of a type, which is given by name or as a NumPy or PyTorch dtype."""
    try:
        name: str = np.dtype(dtype).name
    except (TypeError, ValueError):
        name = str(dtype).removeprefix("torch.")
    if name not in DTYPES:
        raise InputError(f"dtype must be one of {', '.join(DTYPES)}, not {name}")
    return name


def rounded(values: Values, dtype: str) -> Values:
    """Rounds to the nearest values of a type, ties to even. Those out of range become infinite.

    The result is float32, which holds every narrower type, unless the type is float64.
    """
    with np.errstate(all="ignore"):
        if dtype == "bfloat16":
            values = values.astype(np.float64)
            exponents = np.maximum(np.frexp(values)[1], BFLOAT16_LEAST_EXPONENT) - BFLOAT16_BITS
            values = np.ldexp(np.rint(np.ldexp(values, -exponents)), exponents)
        elif dtype in ("int8", "uint8"):
            values, limits = np.rint(values.astype(np.float64)), np.iinfo(dtype)
            values[(values < limits.min) | (values > limits.max)] = np.inf
        else:
            values = values.astype(dtype, order="C")
        return values.astype(np.float64 if dtype == "float64" else np.float32, "C", copy=False)


def to_floats(raw: Values, element: str) -> Floats:
    if element == "bfloat16":
        return np.left_shift(raw, 16, dtype=np.uint32).view(np.float32)
    return raw.astype(SINGLE, copy=False)


def to_raw(values: Values, element: str) -> Values:
    """Converts numbers that an element type can hold to the form in which it is held."""
    if element == "bfloat16":
        return (values.astype(SINGLE, "C", copy=False).view(np.uint32) >> 16).astype(np.uint16)
    return values.astype(element, "C", copy=False)


class PackedRows:
    """A RowSource of float32, for rows of an `element` type.

    With `terms`, it has a point for each row of those, as codegen.shape.Storage describes. The
    first term has the bits of the row's number.
    """

    def __init__(self, raw: RowSource, element: str, terms: Floats | None = None) -> None:
        self.raw, self.terms = raw, terms
        self.storage = Storage(element, 0 if terms is None else terms.shape[1])
        columns = raw.shape[1] + (self.storage.terms == LIFTED)
        self.shape = len(raw if terms is None else terms), columns

    @classmethod
    def with_terms(cls, values: RowSource, rows: Values, numbers: Values) -> "PackedRows":
        """Selects some rows of float32 or a narrower type, with `numbers` as their terms."""
        terms = np.empty((len(rows), 1 + numbers.shape[1]), SINGLE)
        terms.view(np.int32)[:, 0], terms[:, 1:] = rows, numbers
        return cls(raw_rows(values), storage_of(values).element, terms)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, choice: Choice, /) -> Floats:
        if self.terms is None:
            return to_floats(self.raw[choice], self.storage.element)
        terms = self.terms[choice]
        rows = to_floats(self._raw_of(terms), self.storage.element)
        with np.errstate(under="ignore"):
            if self.storage.terms != LIFTED:
                return rows * terms[:, 1:]
            # Two roundings may differ from a kernel's fma, but lifted points give only bounds.
            points = np.empty((len(rows), self.shape[1]), SINGLE)
            points[:, :-1] = rows * terms[:, 1:2].astype(np.float64) + terms[:, 2:3]
        points[:, -1] = terms[:, 3]
        return points

    @property
    def nbytes(self) -> int:
        """The bytes of the selected rows and their terms."""
        row = self.raw.shape[1] * self.raw[:0].itemsize + 4 * self.storage.terms
        return len(self) * row

    def chosen(self, rows: Choice) -> "PackedRows":
        if self.terms is None:
            return PackedRows(chosen(self.raw, rows), self.storage.element)
        return PackedRows(self.raw, self.storage.element, self.terms[rows])

    def loaded(self, most_bytes: int) -> "PackedRows":
        """Returns these rows in memory. If `raw` exceeds `most_bytes`, copies only those used."""
        if self.terms is None:
            return PackedRows(self.raw[:], self.storage.element)
        if isinstance(self.raw, np.ndarray) and self.raw.nbytes <= most_bytes:
            return self
        own = PackedRows(self._raw_of(self.terms), self.storage.element)
        return PackedRows.with_terms(own, np.arange(len(self)), self.terms[:, 1:])

    def _raw_of(self, terms: Floats) -> Values:
        rows = terms.view(np.int32)[:, 0]
        if len(rows) and (np.diff(rows) == 1).all():
            return self.raw[int(rows[0]) : int(rows[-1]) + 1]
        return taken(self.raw, rows.astype(np.int64))


def raw_rows(rows: RowSource) -> RowSource:
    """Returns the rows as they are held, without conversion to float32."""
    return rows.raw if isinstance(rows, PackedRows) else rows


def storage_of(rows: RowSource) -> Storage:
    return rows.storage if isinstance(rows, PackedRows) else Storage()


def as_array(points: RowSource) -> Values:
    """Returns all the rows, in a form from which knn.checks.arrays restores their own type."""
    raw = raw_rows(points)[:]
    return raw.view(BFLOAT16) if storage_of(points).element == "bfloat16" else raw


def as_numbers(array: Values, rounding: str | None = None) -> Values:
    """Returns values in a type that NumPy computes with, and rounds them to `rounding`."""
    if array.dtype == BFLOAT16:
        array = to_floats(array.view(np.uint16), "bfloat16")
    return rounded(array, rounding) if rounding else array


def in_memory(rows: RowSource) -> RowSource:
    """Loads all the rows into an array, in the type that they are held in."""
    return rows.loaded(0) if isinstance(rows, PackedRows) else rows[:]
