"""Reads a job's bytes with the general reader, or with any form of the parser kernel."""

from dataclasses import replace
from functools import cache
from unittest import mock

from codegen.target import TARGETS
from knn.errors import InputError
from knn.formats import job
from knn.formats.parallel import ParallelReader
from knn.formats.text import Text
from knn.runtime.device import Device
from knn.runtime.devices import choices

FORMS = ("avx512", "avx2", "sse", "gpu")  # each runs on any device, if not as fast


class CheckedReader(ParallelReader):
    """A device that fails would leave the general reader to be compared with itself."""

    def _give_up(self, error):
        raise error


@cache
def device_for(form):
    found = choices(None)[0]
    device = Device(found.handle, found.address)
    # A smaller group than a GPU's does the same in less time.
    device.target = replace(TARGETS[form], max_group=16) if form == "gpu" else TARGETS[form]
    return device


def opened(data, form=None):
    file = job.JobFile(Text("in", data), None)
    file._parallel = form and CheckedReader(file._text, [device_for(form)])
    return file


def read(data, form=None, part=job.PART):
    with mock.patch.object(job, "PART", part):
        return job.Job(opened(data, form))


def outcome(data, form=None, part=job.PART):
    """The arrays' bytes, or else the refusal."""
    try:
        found = read(data, form, part)
    except InputError as error:
        return str(error)
    return found.labels.tobytes(), found.points.tobytes(), found.queries.tobytes()
