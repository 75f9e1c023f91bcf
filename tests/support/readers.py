"""Reads a job's bytes with the host's reader, or with any form of the parser kernel."""

from dataclasses import replace
from functools import cache
from types import SimpleNamespace
from unittest import mock

from codegen.target import TARGETS
from knn.errors import InputError
from knn.formats.job import file as job
from knn.formats.job.kernel_reader import KernelReader
from knn.formats.job.text import Text
from knn.runtime.devices import Selection
from tests.simulated_card.card import new_card
from tests.support.devices import twin

FORMS = ("avx512", "avx2", "sse", "gpu")  # a CPU's forms run on any device, if not as fast


class CheckedReader(KernelReader):
    """A device that fails would leave the host's reader to be compared with itself."""

    def __init__(self, text, device):
        self._data, self._devices = text.data, [device]

    def _give_up(self, error):
        raise error


@cache
def device_for(form):
    default = Selection().best
    is_simulated = TARGETS[form].kind == "gpu" and not default.runs_gpu_kernels
    device = new_card() if is_simulated else twin(default)
    # A smaller group than a GPU's does the same in less time.
    device.target = replace(TARGETS[form], max_group=16) if form == "gpu" else TARGETS[form]
    return device


def opened(data, form=None):
    file = job.JobFile(Text("in", data), Selection())
    file.kernel_reader = form and CheckedReader(file._text, device_for(form))
    return file


def whole(file):
    points, labels = file.points()
    return SimpleNamespace(points=points, labels=labels, queries=file.queries())


def read_file(path):
    return whole(job.open_job(str(path), Selection()))


def read(data, form=None, part=job.PART_BYTES):
    with mock.patch.object(job, "PART_BYTES", part):
        return whole(opened(data, form))


def outcome(data, form=None, part=job.PART_BYTES):
    """The arrays' bytes, or else the refusal."""
    try:
        found = read(data, form, part)
    except InputError as error:
        return str(error)
    return found.labels.tobytes(), found.points.tobytes(), found.queries.tobytes()
