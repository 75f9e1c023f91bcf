"""Signals, threads and forks."""

import os
import signal
import subprocess
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import knn
from codegen.check import Check
from knn.runtime.opencl import drivers
from tests.support.faults import ANSWER, ANY_DEVICE, EXAMPLE, python, require
from tests.support.programs import command_line

SEARCH = """
import os, sys, numpy as np, knn
points = np.random.default_rng(0).random((2000, 3))
def search(index):
    return index.search(points[:9], 5)[1][:, 0].tolist()
"""


def interrupt(command, ready, number=signal.SIGINT, **options):
    """Signals a program once `ready(process)` returns. Gives its status, seconds and last words."""

    def heed_signals():  # a shell's background job is born deaf to Ctrl-C
        signal.signal(number, signal.SIG_DFL)

    options |= {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "preexec_fn": heed_signals}
    with subprocess.Popen(command, text=True, **options) as process:
        try:
            ready(process)
            start = time.monotonic()
            process.send_signal(number)
            status = process.wait(timeout=60)
        finally:
            process.kill()
        return status, time.monotonic() - start, process.stderr.read()


def once_planned(process):
    assert "asked for by name" in process.stderr.readline()
    time.sleep(0.7)


def test_ctrl_c_stops_a_search_within_a_second_and_leaves_nothing(tmp_path, device):
    n = 1_000_000
    (tmp_path / "in").write_text(f"{n} 1 2 {n} 5\n" + "1 2\n" * n + "3\n" * n)
    command = command_line("knn", "in", "out", "--kernel", "naive", "-v")
    status, seconds, said = interrupt(command, once_planned, cwd=tmp_path)
    assert (status, said) == (130, "") and seconds < 1
    assert os.listdir(tmp_path) == ["in"]


@pytest.mark.parametrize("kernel", ["project", "tree-gpu"])
def test_ctrl_c_stops_a_build_within_a_second_and_leaves_nothing(tmp_path, kernel):
    def once_compiling(process):
        assert "asked for by name" in process.stderr.readline()
        while not list(tmp_path.glob("tmp/**/source")) + list(tmp_path.glob("tmp/**/*.cl")):
            assert process.poll() is None
            time.sleep(0.005)

    (tmp_path / "tmp").mkdir()
    cold = {"KNN_CACHE_DIR": str(tmp_path), "TMPDIR": str(tmp_path / "tmp")}
    command = command_line("knn", EXAMPLE, "-", "--kernel", kernel, "-v")
    status, seconds, said = interrupt(command, once_compiling, env=os.environ | cold)
    assert (status, said) == (130, "") and seconds < 1
    assert kernel == "tree-gpu" or not list(tmp_path.glob("tmp/**/source"))


def test_work_that_the_cleanup_makes_fail_reports_nothing():
    code = """
import threading, time
from knn.system import cleanup
removed = threading.Event()
with cleanup.on_abort(lambda: (removed.set(), time.sleep(0.3))):
    threading.Thread(target=cleanup.exit_at_once, args=[0]).start()
    removed.wait()
print("the folder is gone", flush=True)
"""
    assert python(code) == ""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_stops_a_program_that_waits_for_input(tmp_path, number):
    def once_reading(process):
        process.stdin.write("\n" * 100_000)  # more than a pipe holds
        process.stdin.flush()

    status, _, said = interrupt(command_line("knn", "-", "out"), once_reading, number, cwd=tmp_path)
    assert (status, said, os.listdir(tmp_path)) == (128 + number, "", [])


@pytest.mark.parametrize(("source", "status", "output"), [(EXAMPLE, 0, ANSWER), ("gone", 1, "")])
def test_a_closed_standard_error_changes_nothing(run, source, status, output):
    done = run("knn", source, "-", preexec_fn=lambda: os.close(2))
    assert (done.returncode, done.stdout) == (status, output)


def test_a_closed_pipe_ends_a_listing_quietly(run):
    reader, writer = os.pipe()
    os.close(reader)
    done = run("knn-gen", "kernels", capture_output=False, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, "")


def test_a_library_search_can_be_interrupted_and_the_index_used_again(device):
    code = """
import signal, numpy as np, knn
points = np.random.default_rng(0).random((200_000, 3))
index = knn.Index(points, kernel="naive")
index.search(points[:1], 5)
signal.signal(signal.SIGALRM, signal.default_int_handler)
signal.setitimer(signal.ITIMER_REAL, 0.3)
try:
    index.search(np.tile(points, (20, 1)), 5)
except KeyboardInterrupt:
    print(index.search(points[:3], 5)[1][:, 0])
"""
    assert python(code) == "[0 1 2]\n"


def test_a_launch_keeps_its_arrays_alive(opencl):
    device, results = opencl, np.zeros(1 << 10, np.float32)
    buffer, alive = device.output(results), weakref.ref(results)
    device.launch(Check(1).launch, count=1 << 10, numbers=device.upload(results), results=buffer)
    del results, buffer
    assert alive() is not None or not device.shares_memory
    device.wait()
    assert alive() is None


def test_threads_share_an_index_and_a_device(device):
    rng = np.random.default_rng(0)
    points, batches = rng.random((5000, 3)), rng.random((24, 300, 3))
    indexes = [knn.Index(points, kernel=kernel) for kernel in (None, "tree", "simd")]
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda i: indexes[i % 3].search(batches[i], 5), range(24)))
    for batch, answer in zip(batches, found, strict=True):
        np.testing.assert_array_equal(answer, indexes[2].search(batch, 5))


def test_a_child_forked_before_opencl_starts_can_search(opencl):
    code = """
knn.Index
if os.fork():
    os.wait()
print(search(knn.Index(points)))
"""
    assert python(SEARCH + code, KNN_DEVICE=opencl.address) == f"{list(range(9))}\n" * 2


def test_a_child_forked_later_gets_a_clear_error_and_ends(opencl):
    code = """
index = knn.Index(points, kernel="tree")
search(index)
if os.fork():
    print(os.wait()[1], search(index))
else:
    for attempt in (lambda: search(index), lambda: search(knn.Index(points))):
        try:
            attempt()
        except knn.DeviceError as error:
            print(error)
    del index
"""
    *errors, parent = python(SEARCH + code, KNN_DEVICE=opencl.address).splitlines()
    assert len(errors) == 2 and all("forked" in error and "spawn" in error for error in errors)
    assert parent == f"0 {list(range(9))}"


def test_unless_the_device_was_our_choice_and_the_native_one_can_step_in(opencl):
    require("Portable" in opencl.platform, "PoCL")
    code = """
index = knn.Index(points)
search(index)
print(index.executor.used.devices[0] == "native", flush=True)
if os.fork():
    os.wait()
else:
    print(search(index), index.executor.used.devices[0])
"""
    (pocl,) = (library for library in drivers.registered_libraries() if "pocl" in library)
    said = python(SEARCH + code, OCL_ICD_VENDORS=pocl, **ANY_DEVICE)
    assert said == f"False\n{list(range(9))} native\n"
