"""How cells spell numbers, dates and missing values.

Python's re and Polars both take the patterns here.
"""

import re
from collections.abc import Iterable
from decimal import Decimal

import numpy as np
import polars as pl

from knn.arrays import Doubles, Flags, Values
from knn.checks.digits import EXACT_WHOLE, HAS_LONG_DOUBLE, LARGE, SAFE_DIGITS, TOO_MANY_DIGITS
from knn.errors import file_error

USUALLY_MISSING = ["NA", "N/A", "n/a", "<NA>", "?", "NaN", "nan", "NAN", "-nan", "NULL", "null"]
USUALLY_MISSING += ["#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"]

_DECIMAL = r"([0-9]+{0}[0-9]*|{0}[0-9]+)([eE][-+]?[0-9]+)?"
_GROUPED = r"[1-9][0-9]{{0,2}}({1}[0-9]{{3}})+({0}[0-9]*)?"
# Numbers with a point or a comma in them, by the decimal mark under which they are numbers.
MARKED = {
    mark: f"^[-+]?({_DECIMAL}|{_GROUPED})$".format(re.escape(mark), re.escape(group))
    for mark, group in (".,", ",.")
}
THOUSANDS_GAP = "[ '’\u00a0\u2009\u202f]"  # separates thousands, under either decimal mark
SPACED = "^[-+]?" + _GROUPED.format("[.,]", THOUSANDS_GAP) + "$"
CURRENCY = (
    r"(?:[A-Z]{0,2}\$|[€£¥￥₹₩₽₺₪฿₫₴₦₱¢]|zł|Kč|kr\.?|"
    "USD|EUR|GBP|JPY|CHF|CAD|AUD|NZD|CNY|INR|BRL|MXN|SEK|NOK|DKK|PLN|CZK|ZAR|KRW|HKD|SGD)"
)
UNIT = f"{CURRENCY}|%"
DATES, TIMES, PERCENT, PLAIN = "dates", "times of day", "%", "plain numbers"  # these count as units
RESCALED = {DATES, TIMES, PERCENT}  # their values differ from the digits in their cells
_AMOUNT = re.compile(rf"[-+−(]*\s*(?:{CURRENCY}\s*)?[-+−(]?[0-9.,][0-9.,'’\s]*\)?\s*(?:{UNIT})?\)?")
_NUMBER = re.compile("|".join([r"[-+]?[0-9]+([eE][-+]?[0-9]+)?", *MARKED.values()]))

_YEAR_FIRST = r"\d{4}[-/.]\d\d?[-/.]\d\d?"
_YEAR_LAST = r"\d\d?[-/.]\d\d?[-/.](?:\d{4}|\d\d)"
_NAMED = r"(?:\d\d?\.?[- ][a-z]{3,9}|[a-z]{3,9}\.? \d\d?)[.,]?[- ](?:\d{4}|\d\d)"
_TIME = r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?:\s?[ap]m)?"
_ZONE = r"z|utc|[-+]\d\d(?::?\d\d)?"
MOMENT = (
    rf"(?i)^(?:(?P<date>{_YEAR_FIRST}|{_YEAR_LAST}|{_NAMED})(?:$|t|,?\s+))?"
    rf"(?:(?P<time>{_TIME})\s?(?P<zone>{_ZONE})?)?$"
)
YEAR_LAST = rf"^{_YEAR_LAST}\b"
DAY_FIRST, MONTH_FIRST = "%d-%m", "%m-%d"
TIME_FORMATS = "%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f%p", "%I:%M%p"
MICROSECONDS_IN_A_DAY = 86_400e6

FIRST_ROWS = 8  # show whether a column is nearly constant
CLOSE = 2.0**-20  # a column's spread over its size, below which only the last digits vary


class Missing:
    """The one rule for missing values, in numbers, categories and labels alike.

    A cell is missing if it is empty, is one of the spellings, or is the same number as one of them:
    pandas writes -999 as -999.0. The spellings that are met are added to `seen`.
    """

    def __init__(self, spellings: Iterable[str], seen: set[str]) -> None:
        self.spellings, self._seen = {"", *map(str.strip, spellings)}, seen
        self.numbers = plain_values(self.spellings)

    def flags(self, cells: pl.Series, values: Doubles | None = None) -> Flags:
        """Flags the stripped cells that are missing. `values` holds them as numbers, if known."""
        is_listed = cells.is_in(list(self.spellings)).fill_null(True)
        self._seen.update(cells.filter(is_listed).drop_nulls().unique())
        if not self.numbers:
            return is_listed.to_numpy()
        values = as_numbers(cells, ".") if values is None else values
        return np.asarray(is_listed.to_numpy() | np.isin(values, self.numbers))


def is_number(cell: str) -> bool:
    """Says whether a cell is a number under either decimal mark."""
    return bool(_NUMBER.fullmatch(cell.strip().replace("−", "-")))


def is_amount(cell: str) -> bool:
    """Says whether a cell is a number with a currency, a percent sign or brackets."""
    return bool(_AMOUNT.fullmatch(cell.strip()) and re.search(rf"{UNIT}|\(", cell))


def do_units_agree(one: str, other: str, *, is_typed: bool = False) -> bool:
    """Says whether two units may be compared.

    An amount may lack its currency, and in a file that `is_typed` a percentage is a plain number.
    """
    strict = {DATES, TIMES} if is_typed else RESCALED
    return one == other or (PLAIN in (one, other) and not strict & {one, other})


def as_numbers(cells: pl.Series, mark: str) -> Doubles:
    """Parses stripped cells under a decimal mark. What is no number becomes infinity."""
    values = _with_point(cells, mark).cast(pl.Float64, strict=False).fill_nan(None)
    numbers: Doubles = values.to_numpy(writable=True)
    if values.has_nulls():  # only these need the slower steps
        cells = cells.filter(is_odd := values.is_null())
        plain = plainly_spelled(cells, mark).str.to_lowercase().replace({"true": "1", "false": "0"})
        values = plain.cast(pl.Float64, strict=False).fill_nan(None).fill_null(np.inf)
        is_percent = cells.str.contains("%", literal=True).fill_null(False)
        numbers[is_odd.to_numpy()] = values.to_numpy() / np.where(is_percent, 100, 1)
    return numbers


def plain_values(cells: Iterable[str]) -> list[float]:
    """Parses the cells that are numbers, and skips the rest. A comma counts as a decimal point."""
    plain = [cell.strip().replace(",", ".") for cell in cells if is_number(cell)]
    values = as_numbers(pl.Series(plain), ".") if plain else np.empty(0)
    return list(values[np.isfinite(values)].tolist())


def stacked(frame: pl.DataFrame) -> pl.Series:
    """Joins columns of text end to end, and strips their cells."""
    return pl.concat(frame.get_columns()).str.strip_chars()


def plainly_spelled(cells: pl.Series, mark: str) -> pl.Series:
    """Spells numbers as Python does: with a decimal point, and no groups of thousands."""
    cells = tidied(_with_point(cells, mark))
    plain = cells.str.replace_all(",", "", literal=True)
    return plain.zip_with(cells.str.contains(MARKED["."]), cells)


def tidied(cells: pl.Series) -> pl.Series:
    """Takes the units and the spaces out of numbers, and gives them a plain minus sign."""
    cells = cells.fill_null("").str.replace("−", "-", literal=True)
    if cells.str.contains(rf"{UNIT}|\(").any():
        cells = _without_unit(cells)
    if (spaced := cells.str.contains(SPACED)).any():
        return cells.str.replace_all(THOUSANDS_GAP, "").zip_with(spaced, cells)
    return cells


def _without_unit(cells: pl.Series) -> pl.Series:
    """Removes a currency or a percent sign. Accounts write -5 as (5), and 0 as a dash."""
    cells = cells.str.replace(rf"^(?:{CURRENCY}\s*-|-\s*{CURRENCY})$", "0")
    bare = cells.str.replace(rf"^([-+(]?)\s*{CURRENCY}\s*([-+(]?[0-9.,].*)$", "${1}${2}")
    behind = cells.str.replace(rf"([0-9.,)])\s*(?:{UNIT})(\)?)$", "${1}${2}")
    return behind.zip_with(bare == cells, bare).str.replace(r"^\(([0-9.,].*)\)$", "-${1}")


def _with_point(cells: pl.Series, mark: str) -> pl.Series:
    return cells.str.replace_many([",", "."], [".", ","]) if mark == "," else cells


def is_moment(cell: str) -> bool:
    return bool(cell.strip() and re.match(MOMENT, cell.strip()))


def as_days(cells: pl.Series, order: str) -> pl.DataFrame:
    """Returns the columns `days` and `unit`. `days` is null where a cell is no date or time.

    Days count from 1970 in UTC, or from midnight for a time alone.
    """
    parts = cells.str.extract_groups(MOMENT).struct.unnest()
    date = pl.col("date").str.replace_all(r"[-/., ]+", "-")
    time = pl.col("time").str.replace_all(r"\s", "")
    openings = order, "%d-%B", "%B-%d"
    parsed = pl.coalesce(
        pl.when(date.str.contains(shape)).then(date.str.to_date(form, strict=False))
        for shape, form in [
            (r"^\d{4}", "%Y-%m-%d"),
            *((r"-\d{4}$", f"{opening}-%Y") for opening in openings),
            *((r"^\D|^\d\d?-.*-\d\d$", f"{opening}-%y") for opening in openings),
        ]
    )
    clock = pl.coalesce(time.str.to_time(form, strict=False) for form in TIME_FORMATS)
    zone = pl.col("zone").str.replace(":", "").str.pad_end(5, "0").cast(pl.Int64, strict=False)
    ahead = (zone.sign() * (zone.abs() // 100 * 60 + zone.abs() % 100)).fill_null(0) * 60_000_000
    within = pl.when(time.is_null()).then(0).otherwise(clock.cast(pl.Int64) // 1000 - ahead)
    whole = pl.when(date.is_null() & time.is_not_null()).then(0).otherwise(parsed.cast(pl.Int64))
    unit = pl.when(date.is_null()).then(pl.lit(TIMES)).otherwise(pl.lit(DATES))
    return parts.select(days=whole + within / MICROSECONDS_IN_A_DAY, unit=unit)


def columns_at_risk(matrix: Doubles, sizes: Doubles) -> list[int]:
    """Lists the columns in which a double's rounding may matter: large or nearly constant ones."""
    first = matrix[:FIRST_ROWS]
    is_close = np.ptp(first, axis=0) < CLOSE * abs(first[0])
    return list(np.flatnonzero((sizes >= LARGE) | is_close).tolist())


def exact_column(cells: pl.Series, doubles: Doubles, mark: str, file: str) -> Values | None:
    """Parses cells such as nanoseconds as long doubles. None means that the `doubles` will do."""
    if cells.dtype.is_float():
        return None
    mark, text = mark if cells.dtype == pl.String else ".", cells.cast(pl.String)
    is_whole = not text.str.contains("[.,eE]").any() and not (abs(doubles) >= EXACT_WHOLE).any()
    if is_whole or not (text.str.len_bytes() > SAFE_DIGITS).any():
        return None
    text = plainly_spelled(text.str.strip_chars(), mark)
    digits = text.str.replace_all(r"[eE].*|[^0-9]", "").str.strip_chars_start("0").str.len_bytes()
    is_long = (digits > SAFE_DIGITS).to_numpy() & np.isfinite(doubles) & (doubles != 0)
    spelled, rounded = text.filter(is_long).to_list(), doubles[is_long]
    # A double that was printed with all its digits agrees with them to the last.
    allowed = 0.6 * 10.0 ** (np.floor(np.log10(abs(rounded))) + 1 - digits.to_numpy()[is_long])
    if not HAS_LONG_DOUBLE:
        errors = [float(Decimal(a) - Decimal(b)) for a, b in zip(spelled, rounded, strict=True)]
        if (np.abs(errors) > allowed).any():
            raise file_error(file, None, TOO_MANY_DIGITS)
        return None
    column = doubles.astype(np.longdouble)
    column[is_long] = np.array(spelled).astype(np.longdouble)
    return None if (abs(column[is_long] - rounded) <= allowed).all() else column
