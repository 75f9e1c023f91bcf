"""How cells spell numbers and missing values. Python's re and Polars both take these patterns."""

import re

SPREADSHEET_ERROR = r"#(N/A|DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!)"
EMPTY = rf"^({SPREADSHEET_ERROR})?$"
MISSING = rf"^(NA|N/A|n/a|\?|NaN|nan|NULL|null|<NA>|{SPREADSHEET_ERROR})?$"

# Either twelve hundred, or one and a fifth.
DOUBTFUL = r"^[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}$"
_DECIMAL = r"([0-9]+{0}[0-9]*|{0}[0-9]+)([eE][-+]?[0-9]+)?"
_GROUPED = r"[1-9][0-9]{{0,2}}({1}[0-9]{{3}})+({0}[0-9]*)?"
# Numbers with a point or a comma in them, by the decimal mark under which they are numbers.
MARKED = {
    mark: f"^[-+]?({_DECIMAL}|{_GROUPED})$".format(re.escape(mark), re.escape(group))
    for mark, group in (".,", ",.")
}
GAP = "[ '’\u00a0\u2009\u202f]"  # between thousands, under either mark
SPACED = "^[-+]?" + _GROUPED.format("[.,]", GAP) + "$"

_NUMBER = re.compile("|".join([r"[-+]?[0-9]+([eE][-+]?[0-9]+)?", *MARKED.values()]))


def is_number(cell: str) -> bool:
    """Under either decimal mark."""
    return bool(_NUMBER.fullmatch(cell.strip().replace("−", "-")))


def is_missing(cell: str) -> bool:
    return bool(re.match(MISSING, cell.strip()))
