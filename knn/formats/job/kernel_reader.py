"""The reader on a device, which launches the parser.

It reports no errors. A part that it does not finish is left to the host's reader.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from codegen.parser import Parser
from knn.arrays import Longs
from knn.errors import DeviceError
from knn.formats.job.outline import Outline
from knn.formats.job.records import Records
from knn.formats.job.text import Text
from knn.runtime.device import Device
from knn.runtime.devices import Selection
from knn.system import log

WORTH_COMPILING_BYTES = 8 << 20  # for less, the host's reader is far faster than a build


class KernelReader:
    """Parses parts of a job file with a kernel. Part i is the bytes offsets[i]..offsets[i+1]-1."""

    def __init__(self, text: Text, selection: Selection) -> None:
        self._data = text.data
        is_large = len(text.data) >= WORTH_COMPILING_BYTES
        # A CPU is first, since it copies nothing.
        devices = sorted(_candidates(selection, is_large), key=lambda each: not each.shares_memory)
        self._devices = [device for device in devices if is_large or _has_parser(device)]

    @property
    def unprepared(self) -> Device | None:
        """The device that will parse, if it must first compile the parser."""
        return next((device for device in self._devices[:1] if not _has_parser(device)), None)

    def count(self, outline: Outline, offsets: Longs) -> NDArray[np.int32]:
        """Returns each part's number of values. A negative one is for the host's reader."""
        counts = np.empty(len(offsets) - 1, np.int32)
        for device in self._devices:
            try:
                output, text = device.output(counts), self._uploaded(device, outline, offsets)
                device.launch(Parser.for_target(device.target).count, **text, counts=output)
                device.download(counts, output)
                return counts
            except DeviceError as error:
                self._give_up(error)
        return np.full_like(counts, -1)

    def read(
        self, outline: Outline, offsets: Longs, values: Longs, records: Records
    ) -> NDArray[np.int32]:
        """Stores the parts, where the i-th begins with values[i]. Flags those that it finished."""
        header, done = outline.header, np.empty(len(offsets) - 1, np.int32)
        arrays = *records.between(int(values[0]), int(values[-1])), done
        for device in self._devices:
            try:
                outputs, text = (
                    [*map(device.output, arrays)],
                    self._uploaded(device, outline, offsets),
                )
                device.launch(
                    Parser.for_target(device.target).parse, **text, values=device.upload(values),
                    mark=outline.dialect.mark[0], lined=int(outline.lined), n=header.n, d=header.d,
                    labels=np.uint32(header.labels), coordinates_out=outputs[0],
                    labels_out=outputs[1], done=outputs[2],
                )  # fmt: skip
                for array, output in zip(arrays, outputs, strict=True):
                    device.download(array, output)
                return done
            except DeviceError as error:
                self._give_up(error)
        return np.zeros_like(done)

    def _uploaded(self, device: Device, outline: Outline, offsets: Longs) -> dict[str, Any]:
        """Uploads some parts, and returns the kernels' arguments that describe them."""
        start = int(offsets[0]) & -4096  # a device uses aligned memory in place
        return {
            "parts": len(offsets) - 1,
            "text": device.upload(np.frombuffer(self._data, np.uint8)[start : offsets[-1]]),
            "size": int(offsets[-1]) - start,
            "offsets": device.upload((offsets - start).astype(np.int32)),
            "separator": outline.dialect.separator[0],
        }

    def _give_up(self, error: DeviceError) -> None:
        log.info("%s; parsing without this device", error)  # the search warns, if it fails too
        self._devices = self._devices[1:]


def _candidates(selection: Selection, is_large: bool) -> list[Device]:
    """Lists the devices that may parse. Only a large file waits for a card, if it must."""
    if selection.are_ready:
        return selection.working
    if not is_large:
        return []
    return (selection if selection.named else selection.without_cards()).working


def _has_parser(device: Device) -> bool:
    return Parser.for_target(device.target) in device.programs
