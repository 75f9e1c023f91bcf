"""A job file as validated arrays."""

from knn.errors import InputError
from knn.formats.general import GeneralReader
from knn.formats.layout import HEADER_RULE, Header, Layout, check_header, read_layout
from knn.formats.records import Records
from knn.formats.text import Text, load_text
from knn.limits import require_memory

FEW_VALUES = 1 << 16  # room for these costs nothing, so the reader can find the exact fault


class Job:
    def __init__(self, text: Text, layout: Layout, records: Records) -> None:
        self.name = text.name
        self.points = records.points
        self.labels = records.labels
        self.queries = records.queries
        self.k = layout.header.k
        self._reader = GeneralReader(text, layout)

    def query_line(self, query: int) -> int | None:
        """The line on which a query begins. It reads the file again, so it is for messages."""
        header = self._reader.layout.header
        offset = self._reader.offset_of(header.first_value(header.n + query))
        return None if offset is None else self._reader.text.line_at(offset)


def read_job(path: str, device: str | None) -> Job:
    """Reads a file, or standard input for `-`. Any fault in it is an InputError."""
    return parse_job(load_text(path, _check_start), device)


def parse_job(text: Text, device: str | None) -> Job:
    layout = read_layout(text)
    try:
        return _parse(text, layout, device)
    except InputError as error:
        if not layout.lined and 1 < layout.header_width < len(layout.header):
            # More likely than a stream of numbers that happens to break inside its header.
            cause = f"{HEADER_RULE}, but this line has {layout.header_width}"
            raise text.fault(layout.header_start, cause) from error
        if "has a comma" in str(error) and (closer := read_layout(text, glance=False)) != layout:
            return _parse(text, closer, device)  # the first decimal comma came late
        raise


def _parse(text: Text, layout: Layout, device: str | None) -> Job:
    header, size = layout.header, layout.stop - layout.start
    if header.values > max(FEW_VALUES, (size + 1) // 2):
        promise = f"the header promises {header.n:,} points and {header.q:,} queries"
        raise text.fault(layout.header_start, f"{promise}, far more than {size:,} bytes can hold")
    _require_room(text, header)
    records = Records(header, 0, header.n + header.q)
    found = GeneralReader(text, layout).read(layout.start, layout.stop, 0, records)
    if found < header.values:
        raise text.fault(layout.stop - 1, _ends_early(header, found))
    return Job(text, layout, records)


def _check_start(text: Text) -> None:
    _require_room(text, check_header(text))


def _require_room(text: Text, header: Header) -> None:
    require_memory(4 * header.values, f"{text.name}: this job")


def _ends_early(header: Header, values: int) -> str:
    records, _ = header.place(values)
    if records < header.n:
        return f"the file ends after {records:,} of {header.n:,} points"
    return f"the file ends after {records - header.n:,} of {header.q:,} queries"
