"""Chooses the training table's coordinates, and finds them in a table of queries."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import polars as pl

from knn.arrays import Flags, pieces
from knn.errors import file_error
from knn.tables.cells import TableCells
from knn.tables.coding import ColumnCoding
from knn.tables.numbers import FEW_WORDS, WITH_UNIT
from knn.tables.reader import TableFile
from knn.tables.spelling import MOMENT, as_numbers, is_number, stacked
from knn.tables.table import listed, option

CATEGORIES, NAMES, EMPTY = "categories", "names", "empty"
TEXT_TYPES = pl.String, pl.Categorical, pl.Enum, pl.Null
SAMPLE_CELLS = 2000
MOST_VALUES = 500  # the most distinct values in the sample of a categorical column
FEW_NUMBERS = 10  # a column with more distinct numbers measures something
MANY_CELLS = 5  # fewer may be typos, or rare categories

LIKE_AN_ID = re.compile(
    r"(?i:(.*[\s_.-])?(id|uuid|guid)|id[\s_.-].*|index|idx|unnamed: 0|row[\s_.-]?(id|names?))"
    r"|.*[a-z](Id|ID)"
)
FRACTION = r"^[-+]?[0-9]*[.,][0-9]*[1-9][0-9]*$"
MANY_ROWS = 20  # in fewer rows, a real measurement may well run 1, 2, 3
# These match a word in a column's name, as in pickup_lat, decimalLatitude or Latitude (°N).
LATITUDE = re.compile(r"(?i:latitude|(?<![a-z])lat(?![a-z]))|(?<=[a-z])Lat(?![a-z])")
LONGITUDE = re.compile(
    r"(?i:longitude|(?<![a-z])l(ong?|ng)(?![a-z]))|(?<=[a-z])L(ong?|ng)(?![a-z])"
)
NOTES = {
    "ids": "took {} for ids (--coordinate measures a column)",
    CATEGORIES: "took {} for categories",
    NAMES: "left out {} for having too many distinct values (--categorical codes a column)",
    EMPTY: "left out {} for having no values",
}


def choose(table: TableFile, places: bool) -> tuple[ColumnCoding, list[str]]:
    """Chooses the coordinates and the column of ids. Also returns notes on what it guessed.

    With `places`, the coordinates are a latitude and a longitude. A column without a name is left
    out: it holds pandas' or R's row names.
    """
    names, options = table.names, table.options
    labels = [] if options.label_column is None else [names.find(options.label_column)]
    set_aside = [options.id or "", *options.ignore]
    unused = {*labels, *(column for name in set_aside for column in names.matches(name))}
    categorical = set(map(names.find, options.categorical))
    wanted = categorical | set(map(names.find, options.coordinate))
    for column in wanted & unused:
        cause = f"is named by {'--categorical' if column in categorical else '--coordinate'}"
        cause += ", but also by --label, --id or --ignore"
        raise file_error(table.name, None, f"column {column!r} {cause}")

    usable = (set(_without_colours(table)) - unused - {""}) | wanted
    columns = [column for column in names.columns if column in usable]
    kinds = {c: "ids" for c in columns if c not in wanted and _is_id(table, c)}
    ids = sorted(kinds, key=lambda column: table.top.column(column).is_duplicated().any())
    if not places:
        unknown = [c for c in columns if c not in kinds and c not in categorical]
        for column, kind in _text_columns(table, unknown).items():
            kinds[column] = CATEGORIES if column in wanted else kind
    groups = {kind: [column for column in kinds if kinds[column] == kind] for kind in NOTES}
    notes = [NOTES[kind].format(listed(group, 100)) for kind, group in groups.items() if group]
    columns = [column for column in columns if kinds.get(column, CATEGORIES) == CATEGORIES]
    if not columns:
        cause = "no column is left to measure distances in"
        raise file_error(table.name, None, "; ".join([cause, *notes]))
    columns = _latitude_and_longitude(table.name, columns) if places else columns

    used, titled = set(columns), [column for column in names.columns if column]
    orders = [c for c in names.columns if c in used], [c for c in titled if c not in labels], titled
    by_width = {len(order): order for order in (names.columns, *reversed(orders))}
    categories: dict[str, list[str]] = {c: [] for c in columns if c in categorical or c in kinds}
    id_column = ids[0] if options.id is None and ids else options.id
    id_column = id_column and (names.match(id_column) or id_column)  # this table may lack it
    return ColumnCoding(columns, names.named, list(by_width.values()), categories, id_column), notes


def check_counters(cells: TableCells, coding: ColumnCoding) -> None:
    """Adds a fault for each column that only counts the rows, from 0 or from 1."""
    names, options = cells.file.names, cells.file.options
    if cells.n < MANY_ROWS or len(coding.columns) < 2 or not (cells.file.layout or names.named):
        return
    meant = {*map(names.find, options.coordinate), *(c for v in names.lists.values() for c in v)}
    first, second = cells.numbers[:2]
    for j in np.flatnonzero(np.isin(first, (0, 1)) & (second == first + 1)).tolist():
        parts = (cells.numbers[piece][:, j] for piece in pieces(len(first), 0, cells.n))
        values = np.concatenate([part[~np.isnan(part)] for part in parts])
        column = coding.numeric[j]
        if column not in meant and len(values) >= MANY_ROWS and (np.diff(values) == 1).all():
            remedy = "--id or --ignore leaves it out, --coordinate measures it"
            line = f"{cells.file.name}: column {column!r} only counts the rows ({remedy})"
            cells.file.faults.add(line, option("--ignore", column))


def match(new: TableFile, coding: ColumnCoding) -> tuple[dict[str, str], str | None]:
    """Returns the new table's name for each coordinate that it has, and for its ids.

    Columns are matched by name, or by place where either table has no names.
    """
    names, id_column = new.names, coding.id_column
    for title, columns in names.lists.items():
        theirs = sum(column.startswith(f"{title}[") for column in coding.columns)
        if theirs and theirs != len(columns):
            cause = f"the lists in {title!r} have {len(columns)} numbers, but must have {theirs}"
            raise file_error(new.name, None, cause)
    own_id = names.match(id_column) if id_column is not None and names.named else None
    if names.named and (coding.named or all(map(names.places.__contains__, coding.columns))):
        found = {c: own for c in coding.columns if (own := names.match(c)) is not None}
        if absent := [column for column in coding.columns if column not in found]:
            options = [option("--ignore", column) for column in absent if found]
            new.faults.add(f"{new.name}: {names.lacks(absent)}", *options)
        for twice in (own for own, count in Counter(found.values()).items() if count > 1):
            raise file_error(new.name, None, f"column {twice!r} matches several training columns")
        if coding.named or len(names.columns) - (own_id is not None) in map(len, coding.orders):
            return found, own_id

    titled = [column for column in names.columns if column]
    for columns in [c for c in titled if c != own_id], titled, _without_colours(new):
        for order in (order for order in coding.orders if len(order) == len(columns)):
            placed = dict(zip(order, columns, strict=True))
            if own_id is None and id_column is not None:
                own_id = placed.get(id_column)
            return {column: placed[column] for column in coding.columns}, own_id
    cause = f"{len(titled)} columns, but the points have {len(coding.columns)} coordinates"
    raise file_error(new.name, None, cause)


def _is_id(table: TableFile, column: str) -> bool:
    """Says whether a column is named as an id. An `index` with fractions is a measurement."""
    if not LIKE_AN_ID.fullmatch(column) or table.top.column(column).dtype.is_nested():
        return False
    return column.lower() != "index" or not table.top.text(column).str.contains(FRACTION).any()


def _text_columns(table: TableFile, columns: Sequence[str]) -> dict[str, str]:
    """Returns CATEGORIES, NAMES or EMPTY for each of the columns that is not one of numbers.

    It goes by a column's first cells that are not missing, so the parts' size does not matter.
    """
    texts = [column for column in columns if table.top.column(column).dtype in TEXT_TYPES]
    if not texts or not len(table.top):
        return {}
    cells = stacked(table.top.cells(texts).cast(pl.String))
    is_missing = table.missing.flags(cells).reshape(len(texts), -1)
    has_word = (_are_words(cells).reshape(len(texts), -1) & ~is_missing).any(axis=1)
    is_open = has_word | is_missing.all(axis=1)  # the others are numbers
    samples: dict[str, Counter[str]] = {texts[j]: Counter() for j in np.flatnonzero(is_open)}
    for part in table.parts() if samples else ():
        for column, sample in samples.items():
            if wanted := SAMPLE_CELLS - sample.total():
                cells = part.text(column)
                sample.update(cells.filter(~table.missing.flags(cells)).head(wanted).to_list())
        if all(sample.total() == SAMPLE_CELLS for sample in samples.values()):
            break
    return {column: kind for column, sample in samples.items() if (kind := _kind(sample))}


def _kind(sample: Counter[str]) -> str | None:
    """Classifies a column by a sample. None means numbers, even if some cells are invalid."""
    if not sample:
        return EMPTY
    values, counts = pl.Series(list(sample)), np.array(list(sample.values()))
    is_word, cells = _are_words(values), sample.total()
    words = counts[is_word].sum()
    if np.count_nonzero(~is_word) <= FEW_NUMBERS:  # as in 0, 1, 2, 3+
        is_text = words > cells / 2 or words >= max(MANY_CELLS, cells / 50)
    else:  # as in ticket numbers, of which many have letters
        is_text = np.count_nonzero(is_word) > FEW_WORDS and words >= cells / 5
    with_unit = values.str.contains(WITH_UNIT).sum()
    if not is_text or with_unit > max(2 * FEW_NUMBERS, len(values) / 2):
        return None
    unrepeated = np.count_nonzero(counts == 1)
    is_mostly_distinct = unrepeated > cells / 2 and unrepeated >= MANY_CELLS
    return NAMES if is_mostly_distinct or len(values) > MOST_VALUES else CATEGORIES


def _are_words(cells: pl.Series) -> Flags:
    """Flags the cells that are no number under either decimal mark, and no date."""
    is_word = np.isinf(as_numbers(cells, "."))
    others = cells.filter(is_word).fill_null("")
    is_word[is_word] = np.isinf(as_numbers(others, ",")) & ~others.str.contains(MOMENT).to_numpy()
    return is_word


def _without_colours(table: TableFile) -> list[str]:
    """Lists the columns. For a point cloud, lists only x, y and z, without names or colours."""
    columns = table.names.columns
    if not table.is_point_cloud or len(columns) <= 3 or not len(table.top):
        return columns
    first = int(not is_number(table.top.text(columns[0])[0]))
    return columns[first : first + 3]


def _latitude_and_longitude(file: str, columns: Sequence[str]) -> list[str]:
    north, east = (list(filter(pattern.search, columns)) for pattern in (LATITUDE, LONGITUDE))
    if len(north) == len(east) == 1 and north != east:
        return north + east
    if len(columns) != 2:
        cause = f"haversine needs a latitude and a longitude, but there are {listed(columns)}"
        advice = " (--ignore leaves one out)" if len(columns) > 2 else ""
        raise file_error(file, None, cause + advice)
    is_swapped = north == [columns[1]] or east == [columns[0]]
    return list(reversed(columns) if is_swapped else columns)
