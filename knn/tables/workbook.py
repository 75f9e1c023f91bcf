"""Turns a workbook's sheet into CSV, so that its titles and totals are treated as in any table."""

import csv
import io
import re
import zipfile
import zlib
from dataclasses import replace
from datetime import timedelta
from typing import Any

from knn.errors import KnnError, file_error
from knn.formats.input import Input, check_expansion, refusing
from knn.tables.table import Table, listed

MOST_SHEET_CELLS = 50_000_000  # in the rectangle that its values span, which is held in memory
EXTENT = re.compile(rb'<dimension ref="[A-Z]+\d+:([A-Z]{1,3})(\d+)"')
FILLED_CELL = re.compile(rb'\br="([A-Z]{1,3})(\d+)"[^<>/]*>\s*<(?!/)')
FORMULA_CELL = re.compile(
    rb'<c r="([A-Z]+)(\d+)"[^<>/]*><f\b[^<]*(?:</f>)?(?:<v>([^<]*)</v>|<v ?/>)?</c>'
)
NO_VALUE = "#UNCALCULATED!"  # takes the place of a formula that was saved without its value
DAMAGED = "this file is a zip archive, or a workbook that is damaged: save the sheet as CSV"


def sheet_as_text(source: Input, wanted: str | None, is_needed: bool) -> Input:
    """Converts the `wanted` sheet to CSV. Unless it `is_needed`, an only sheet will do instead."""
    try:
        import python_calamine as calamine
    except ImportError:
        raise KnnError("workbooks need python-calamine: pip install python-calamine") from None
    name, damage = source.name, (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError)
    with refusing(name, DAMAGED, *damage, calamine.CalamineError):
        book = calamine.CalamineWorkbook.from_filelike(_checked(source))
        titles = [each for each in book.sheet_names if wanted and each.lower() == wanted.lower()]
        if not titles:
            visible = calamine.SheetVisibleEnum.Visible
            shown = [each.name for each in book.sheets_metadata if each.visible == visible]
            titles = [title for title in shown if book.get_sheet_by_name(title).height]
            if wanted and (is_needed or len(titles) != 1):
                cause = f"there is no sheet {wanted!r}; it has {listed(titles)}"
                raise file_error(name, None, cause)
        if len(titles) > 1:
            cause = f"it has the sheets {listed(titles)}: name one with --sheet"
            raise file_error(name, None, cause)
        rows = book.get_sheet_by_name(titles[0]).to_python(skip_empty_area=False) if titles else []
    used = [j for j, cells in enumerate(zip(*rows, strict=True)) if set(cells) != {""}]
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [_spelled(row[j]) for j in used] for row in rows
    )
    return Input(name, b"", io.BytesIO(text.getvalue().encode()))


def with_formulas_noted(part: Table) -> Table:
    """Marks the columns that have a formula without a value, so that using one is refused."""
    cause = "column {!r} has a formula whose value was not saved: open the workbook in a"
    cause += " spreadsheet, recalculate it and save it (or --ignore leaves the column out)"
    unreadable = {
        place: (rows[0], cause.format(column))
        for column, place in part.names.places.items()
        if len(rows := (part.frame.to_series(place) == NO_VALUE).arg_true())
    }
    return replace(part, unreadable=unreadable)


def _checked(source: Input) -> io.BytesIO:
    """Refuses a workbook that is too large, and returns it with NO_VALUE where that belongs."""
    content, copy = io.BytesIO(source.stream.read()), io.BytesIO()
    with zipfile.ZipFile(content) as archive, zipfile.ZipFile(copy, "w") as changed:
        members = archive.infolist()
        check_expansion(source.name, len(content.getbuffer()), sum(m.file_size for m in members))
        book = b"".join(archive.read(m) for m in members if m.filename.endswith("workbook.xml"))
        is_uncalculated = re.search(rb'fullCalcOnLoad="(1|true)"', book)
        for member in members:
            data = archive.read(member)
            if "worksheets/" in member.filename:
                _check_extent(data, source.name)
                data = _without_false_zeros(data) if is_uncalculated else data
            changed.writestr(member.filename, data)
    return io.BytesIO(copy.getvalue())


def _check_extent(sheet: bytes, name: str) -> None:
    """Refuses a sheet that spans too many cells. Cells that are only formatted do not count."""
    for pattern in EXTENT, FILLED_CELL:
        cells = pattern.findall(sheet) or [(b"A", b"1")]
        letters = max((each[0] for each in cells), key=lambda letters: (len(letters), letters))
        columns = sum((letter - 64) * 26**i for i, letter in enumerate(reversed(letters)))
        if columns * (rows := max(int(each[1]) for each in cells)) <= MOST_SHEET_CELLS:
            return
    cause = f"a sheet reaches to {letters.decode()}{rows}, over {MOST_SHEET_CELLS:,} cells"
    raise file_error(name, None, cause)


def _without_false_zeros(sheet: bytes) -> bytes:
    """Replaces the formulas of each column in which all have 0 or nothing as their value.

    XlsxWriter and openpyxl save them so, and ask the spreadsheet to calculate them on opening.
    """
    calculated = {column for column, _, value in FORMULA_CELL.findall(sheet) if value.strip(b"0")}
    marked = b'<c r="%b%b" t="str"><v>' + NO_VALUE.encode() + b"</v></c>"
    return FORMULA_CELL.sub(lambda m: m[0] if m[1] in calculated else marked % m.group(1, 2), sheet)


def _spelled(cell: Any) -> Any:
    """Spells a duration as days, and a whole number without `.0`: a workbook has only floats."""
    if isinstance(cell, timedelta):
        cell = cell / timedelta(days=1)
    return int(cell) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e15 else cell
