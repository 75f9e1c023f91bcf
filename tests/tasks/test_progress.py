"""Long work shows a bar on a terminal, and nowhere else."""

import os
import pty
import re
import subprocess
from contextlib import suppress

import pytest

from knn.tasks.progress import QUIET_SECONDS
from tests.support.programs import command_line

# Every run counts as long, and its queries go in several batches.
IMPATIENT = (
    "import knn.tasks.progress as p, knn.plan.budget as e; "
    "p.QUIET_SECONDS = {}; p.REDRAW_SECONDS = 0; e.BATCH_BYTES = 500; start."
)
PROGRAMS = ["knn job out", "knn job out --weights distance", "knn-eval job"]


@pytest.fixture
def errors_of(tmp_path, device):
    (tmp_path / "job").write_text("90 1 1 90 1\n" + "0 1\n" * 90 + "2\n" * 90)

    def errors_of(words, quiet_seconds, channel):
        command = command_line(*words.split(), "--kernel", "naive")
        command[2] = command[2].replace("start.", IMPATIENT.format(quiet_seconds))
        ours, theirs = channel()
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=theirs, cwd=tmp_path)
        os.close(theirs)
        text = b""
        with suppress(OSError), open(ours, "rb", buffering=0) as stream:  # a terminal ends in EIO
            while part := stream.read(4096):
                text += part
        assert process.wait() == 0, text
        return text.decode()

    return errors_of


@pytest.mark.parametrize("words", PROGRAMS)
def test_a_bar_gives_the_time_left_and_is_wiped(errors_of, words):
    text = errors_of(words, 0, pty.openpty)
    assert re.search(r"\r +\d+% \|.*\| \d+ of 90 \w+, \d\d:\d\d left", text)
    assert re.search(r"left\r\r +\r$", text)
    assert "\n" not in text


def test_nothing_is_shown_in_a_pipe_or_for_short_work(errors_of):
    assert errors_of(PROGRAMS[0], 0, os.pipe) == ""
    assert errors_of(PROGRAMS[0], 1000 * QUIET_SECONDS, pty.openpty) == ""
