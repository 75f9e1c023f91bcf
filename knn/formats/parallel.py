"""The parallel reader: launches the parser over parts of the text, and settles its doubts.

It words no fault. A part that it does not finish is left to the general reader.
"""

import logging
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from codegen.parser import Parser
from knn.errors import DeviceError
from knn.formats import numbers
from knn.formats.layout import Layout
from knn.formats.records import Records
from knn.formats.text import Text
from knn.runtime import devices
from knn.runtime.device import Argument, Device

log = logging.getLogger("knn")

WORTH_COMPILING = 8 << 20  # bytes; the general reader takes far less time than a build for fewer
WINDOW = 64 << 20  # bytes of text in a launch, which may become twice as many of values
MOST_DOUBTS = 1 << 14  # numbers that a launch may list for the host

Offsets = NDArray[np.int64]


def parsing_devices(spec: str | None, size: int) -> list[Device]:
    """The devices to try for a text of `size` bytes. A CPU is first, since it copies nothing."""
    found = sorted(devices.choices(spec), key=lambda device: not device.shares_memory)
    if size >= WORTH_COMPILING:
        return found
    return [device for device in found if device.is_cached(Parser.for_target(device.target))]


class ParallelReader:
    """Part i of its arguments is the bytes offsets[i]..offsets[i+1]-1."""

    def __init__(self, text: Text, candidates: list[Device]) -> None:
        self._data = text.data
        self._devices = candidates

    def count(self, layout: Layout, offsets: Offsets, counts: NDArray[np.int64]) -> None:
        """Fills in each part's number of values. A negative one is for the general reader."""

        def count_window(device: Device, first: int, last: int) -> None:
            text, _, bounds = self._window(device, offsets[first : last + 1])
            found = np.empty(last - first, np.int32)
            output = device.output(found)
            _launch(device, "count", len(found), text, bounds, layout.dialect.separator[0], output)
            device.download(found, output)
            counts[first:last] = found

        self._over_windows(offsets, count_window)

    def read(
        self,
        layout: Layout,
        offsets: Offsets,
        values: Offsets,
        records: Records,
        done: NDArray[np.bool_],
    ) -> None:
        """Stores the parts, where the i-th begins with values[i], and marks those it finished."""

        def read_window(device: Device, first: int, last: int) -> None:
            window = slice(first, last + 1)
            done[first:last] = self._parse(device, layout, offsets[window], values[window], records)

        self._over_windows(offsets, read_window)

    def _over_windows(self, offsets: Offsets, work: Callable[[Device, int, int], None]) -> None:
        while self._devices:
            device = self._devices[0]
            try:
                for first, last in _windows(offsets, min(WINDOW, device.max_buffer // 4)):
                    work(device, first, last)
                return
            except DeviceError as error:
                self._give_up(error)

    def _give_up(self, error: DeviceError) -> None:
        log.info("%s; parsing without this device", error)  # the search warns, if it fails too
        self._devices = self._devices[1:]

    def _window(self, device: Device, offsets: Offsets) -> tuple[Argument, int, Argument]:
        """Some parts on the device: their text, the offset at which it begins, and their bounds."""
        start = int(offsets[0]) & -4096  # a device uses aligned memory in place
        text = np.frombuffer(self._data, np.uint8)[start : offsets[-1]]
        return device.upload(text), start, device.upload((offsets - start).astype(np.int32))

    def _parse(
        self, device: Device, layout: Layout, offsets: Offsets, values: Offsets, records: Records
    ) -> NDArray[np.int32]:
        header, (separator, mark) = layout.header, layout.dialect
        text, start, bounds = self._window(device, offsets)
        done = np.empty(len(offsets) - 1, np.int32)
        doubts = np.empty(1 + 3 * MOST_DOUBTS, np.int32)
        arrays = (*records.between(int(values[0]), int(values[-1])), done, doubts)
        outputs = [*map(device.output, arrays[:-1]), device.zeros(doubts.nbytes)]
        firsts = device.upload(values)
        _launch(
            device, "parse", len(done), text, int(offsets[-1]) - start, bounds, firsts,
            separator[0], mark[0], int(layout.lined), header.n, header.d, np.uint32(header.labels),
            *outputs, MOST_DOUBTS,
        )  # fmt: skip
        for array, output in zip(arrays, outputs, strict=True):
            device.download(array, output)

        for begin, end, index in doubts[1:].reshape(-1, 3)[: doubts[0]].tolist():
            part = np.searchsorted(offsets, start + begin, "right") - 1
            if not done[part]:
                continue
            value = int(values[0]) + index
            token = self._data[start + begin : start + end]
            coordinate, label = records.between(value, value + 1)
            try:
                if len(label):
                    label[0] = numbers.label(token, mark, header.labels)
                else:
                    coordinate[0] = numbers.coordinate(token, mark)
            except numbers.NumberError:
                done[part] = False
        return done


def _launch(device: Device, name: str, groups: int, *arguments: Argument) -> None:
    parser = Parser.for_target(device.target)
    device.launch(parser, name, (groups * parser.group,), (parser.group,), *arguments)


def _windows(offsets: Offsets, size: int) -> Iterator[tuple[int, int]]:
    """Runs of parts that have at most `size` bytes. A longer part is in none."""
    first = 0
    while first < len(offsets) - 1:
        last = int(np.searchsorted(offsets, offsets[first] + size, "right")) - 1
        if last > first:
            yield first, last
        first = max(last, first + 1)
