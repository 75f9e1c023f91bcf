"""The reader on a device, which launches the parser.

It reports no errors. A part that it does not finish is left to the host's reader.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from codegen.parser import Parser
from knn.arrays import Flags, Longs
from knn.errors import DeviceError
from knn.formats.job.outline import Outline, Records
from knn.formats.job.text import Text
from knn.runtime.device import Device
from knn.runtime.devices import Selection
from knn.system import log

WORTH_COMPILING_BYTES = 8 << 20  # for less, the host's reader is far faster than a build

Arrays = dict[str, Any]  # by the names of a kernel's arguments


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
        has_run = self._launch("count", outline, offsets, {}, {"counts": counts})
        return counts if has_run else np.full_like(counts, -1)

    def read(self, outline: Outline, offsets: Longs, values: Longs, records: Records) -> Flags:
        """Stores the parts, where the i-th begins with values[i]. Flags those that it finished."""
        coordinates, labels = records.between(int(values[0]), int(values[-1]))
        done = np.empty(len(offsets) - 1, np.int32)
        outputs = {"coordinates_out": coordinates, "labels_out": labels, "done": done}
        has_run = self._launch("parse", outline, offsets, {"values": values}, outputs)
        return done != 0 if has_run else np.zeros(len(done), bool)

    def _launch(
        self, kernel: str, outline: Outline, offsets: Longs, inputs: Arrays, outputs: Arrays
    ) -> bool:
        """Runs a kernel over some parts, on the first device that works. False if none does."""
        start = int(offsets[0]) & -4096  # a device uses aligned memory in place
        text = np.frombuffer(self._data, np.uint8)[start : offsets[-1]]
        inputs = {**inputs, "text": text, "offsets": (offsets - start).astype(np.int32)}
        header, separator, mark = outline.header, outline.separator, outline.mark
        for device in self._devices:
            try:
                buffers = {name: device.upload(array) for name, array in inputs.items()}
                buffers |= {name: device.output(array) for name, array in outputs.items()}
                device.launch(
                    getattr(Parser.for_target(device.target), kernel), parts=len(offsets) - 1,
                    size=len(text), separator=separator[0], mark=mark[0], lined=int(outline.lined),
                    n=header.n, d=header.d, labels=np.uint32(header.labels), **buffers,
                )  # fmt: skip
                for name, array in outputs.items():
                    device.download(array, buffers[name])
                return True
            except DeviceError as error:
                self._give_up(error)
        return False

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
