"""What NVIDIA's documents say of its driver, acted out on the real device."""

import gc
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import knn
from codegen.check import Check, Probe
from codegen.kernels import contenders
from codegen.shape import Shape
from knn.errors import DeviceMemoryError
from knn.runtime import cache, health, nvidia
from knn.runtime.opencl import device as device_module
from knn.runtime.opencl import drivers
from knn.runtime.opencl.api import cl
from knn.runtime.opencl.device import OpenCLDevice
from tests.support.faults import OCLGRIND_DRIVER, python, require

POINTS = np.random.default_rng(0).random((300, 3), np.float32)
FLOATS = {"matrix", "tree-gpu", "sweep-gpu"}  # what a card without dp4a weighs


@pytest.fixture
def trio(opencl_trio):
    return opencl_trio


def failure(status):
    code = getattr(cl.status_code, status)
    return cl.RuntimeError(cl._cl._ErrorRecord(routine="clSomething", code=code, msg=""))


@pytest.fixture
def card(trio, monkeypatch, tmp_path):
    """It says that it is NVIDIA's, but its compiler knows no PTX. The cache is empty."""
    monkeypatch.setenv("KNN_CACHE_DIR", str(tmp_path))

    def card():
        new = OpenCLDevice(trio[0].handle, trio[0].address)
        new.target = replace(new.target, kind="gpu", width=1, isa="ptx")
        return new

    return card


@pytest.fixture
def rendered(monkeypatch):
    """The probes that went to the compiler."""
    tries = []
    monkeypatch.setattr(Probe, "render", lambda self: tries.append(self) or "no such instruction")
    return tries


def weighed(device):
    return {kernel.name for kernel in contenders(Shape(128, 10), device.target)}


def test_a_card_before_dp4a_gets_floats_and_no_probe(card, rendered):
    (old := card()).compute_capability = 6, 0
    assert weighed(old) == FLOATS and not rendered


def test_a_probe_that_fails_is_remembered_until_the_cache_is_cleared(card, rendered):
    assert [weighed(card()) for _ in range(3)] == [FLOATS] * 3
    assert [probe.instructions for probe in rendered] == ["m16n8k32", "m8n8k16", "dp4a"]
    cache.clear()
    assert "filter-gpu" not in weighed(card()) and len(rendered) == 6


def test_but_not_while_the_compiler_builds_nothing(card, rendered, monkeypatch):
    monkeypatch.setattr(Check, "render", lambda self: "not C")
    assert "filter-gpu" not in weighed(card()) | weighed(card()) and len(rendered) == 6


def test_no_fill_reaches_2_gib(trio, monkeypatch):
    fills = []
    monkeypatch.setattr(cl, "enqueue_fill_buffer", lambda *words: fills.append(words[3:]))
    small = trio[0].empty(1)
    trio[0].empty = lambda size: SimpleNamespace(size=size, handle=small.handle)
    trio[0].zeros(size := (5 << 30) + 3)
    firsts, sizes = np.array(fills).T
    assert sizes.max() < 1 << 31 and [*firsts, size] == [0, *sizes.cumsum()]


def test_a_fill_in_parts_leaves_only_zeros(trio, monkeypatch):
    monkeypatch.setattr(device_module, "FILL_BYTES", 1000)
    device, array = trio[0], np.ones(2500, np.uint8)
    device.empty = lambda size: device.output(array)
    device.download(array, device.zeros(2500))
    assert not array.any()


def test_a_card_that_another_process_holds_is_named_as_that(trio, monkeypatch):
    def refuse(handles):
        raise failure("INVALID_DEVICE")

    monkeypatch.setattr(cl, "Context", refuse)
    with pytest.raises(knn.DeviceError, match="alpha: it is in exclusive mode") as caught:
        trio[0].zeros(4)
    assert "nvidia-smi" in health.remedy(str(caught.value))


@pytest.fixture
def out_of_resources(trio, monkeypatch):
    """Makes the next launch fail so. If it `kills`, its context then refuses everything."""
    state = SimpleNamespace(armed=False, kills=False, dead=[])

    def guarded(real, is_launch):
        def call(queue, *words, **named):
            if is_launch and state.armed:
                state.armed, state.dead = False, [queue.context] * state.kills
            elif queue.context not in state.dead:
                return real(queue, *words, **named)
            raise failure("OUT_OF_RESOURCES")

        return call

    for name in ("enqueue_nd_range_kernel", "enqueue_fill_buffer", "enqueue_copy"):
        monkeypatch.setattr(cl, name, guarded(getattr(cl, name), "kernel" in name))
    return lambda kills: vars(state).update(armed=True, kills=kills)


def finds_itself(index):
    return (index.search(POINTS, 1)[1][:, 0] == np.arange(len(POINTS))).all()


def test_out_of_resources_on_a_context_that_lives_is_a_lack_of_memory(trio, out_of_resources):
    out_of_resources(kills=False)
    buffers = dict.fromkeys(("numbers", "results"), trio[0].zeros(16))
    with pytest.raises(DeviceMemoryError):
        trio[0].launch(Check(4).launch, count=4, **buffers)
    trio[0].launch(Check(4).launch, count=4, **buffers)
    trio[0].wait()


def test_a_watchdogs_kill_is_named_and_the_next_call_has_a_new_context(out_of_resources, caplog):
    index, other = (knn.Index(POINTS, device="alpha", kernel="naive") for _ in range(2))
    assert finds_itself(index) and finds_itself(other)
    out_of_resources(kills=True)
    with pytest.raises(knn.DeviceError, match="faulted, or the watchdog") as caught:
        index.search(POINTS, 2)
    assert not isinstance(caught.value, DeviceMemoryError) and "smaller" not in caplog.text
    assert finds_itself(index)
    with pytest.raises(knn.DeviceError):  # its points were on the card
        other.search(POINTS, 2)
    assert finds_itself(other)


def test_a_dead_context_is_let_go(trio, out_of_resources):
    index = knn.Index(POINTS, device="alpha", kernel="naive")
    assert finds_itself(index)
    queue = trio[0]._context.kernel_queue
    out_of_resources(kills=True)
    with pytest.raises(knn.DeviceError, match="may not recover"):
        index.search(POINTS, 2)
    gc.collect()
    assert sys.getrefcount(queue) == 2  # this name, and the call's argument


def test_a_search_that_we_placed_outlives_a_dead_context(out_of_resources, caplog):
    out_of_resources(kills=True)
    assert finds_itself(knn.Index(POINTS)) and "faulted, or the watchdog" in caplog.text


def test_a_write_has_ended_before_another_queue_reads_it(trio, monkeypatch):
    """This driver's blocking write is done only once it has been waited for."""
    copy, unfinished = cl.enqueue_copy, []

    def lazy(queue, destination, source, **named):
        unfinished.append(event := copy(queue, destination, source, **named))
        wait, times = (lambda: unfinished.remove(event)), event.get_profiling_info
        return SimpleNamespace(wait=wait, get_profiling_info=times)

    monkeypatch.setattr(cl, "enqueue_copy", lazy)
    trio[0].target = replace(trio[0].target, kind="gpu")
    assert trio[0].upload(POINTS).size == POINTS.nbytes and not unfinished


@pytest.mark.parametrize("linked", [False, True])
def test_a_process_and_its_child_find_the_drivers_companions_in_debians_folder(tmp_path, linked):
    """The fake needs its companions by bare name, and the loader's path has none of them."""
    require(shutil.which("gcc") and OCLGRIND_DRIVER.exists(), "gcc and oclgrind")
    debian = "/usr/lib/x86_64-linux-gnu/nvidia/current"
    assert debian in nvidia.FOLDERS
    (folder := tmp_path / "current").mkdir()
    companions = ["libnvidia-gpucomp.so.570.1", "libnvidia-nvvm70.so.4", "libnvidia-nvvm.so.4"]
    for name in (*companions, drivers.NVIDIA_LIBRARY):
        needed = [] if name in companions else [*companions, OCLGRIND_DRIVER]
        words = "-shared", f"-Wl,-soname,{name},--no-as-needed,-rpath,{OCLGRIND_DRIVER.parent}"
        command = ["gcc", *words, *needed, "-x", "c", os.devnull, "-o", name]
        subprocess.run(command, cwd=folder, check=True)
    if linked:
        (tmp_path / drivers.NVIDIA_LIBRARY).symlink_to(folder / drivers.NVIDIA_LIBRARY)
    code = f"""
import os, subprocess, sys
from knn.runtime import nvidia
from knn.runtime.opencl import drivers
if is_parent := len(sys.argv) == 1:
    os.environ.pop("OCL_ICD_VENDORS", None)
drivers.SYSTEM_VENDORS = {str(tmp_path)!r}
nvidia.FOLDERS = [{str(tmp_path if linked else folder)!r}]
from knn.runtime.listing import all_devices
print([device.name for device in all_devices()], flush=True)
if is_parent:
    subprocess.run([*sys.orig_argv, "child"], check=True)
"""
    parent, child = python(code, LD_LIBRARY_PATH="").splitlines()
    assert parent.count("Oclgrind") == 1 and child == parent


def test_a_device_that_reports_no_memory_gets_ordinary_blocks(trio, monkeypatch, caplog):
    class Forgetful:
        global_mem_size = max_mem_alloc_size = 0

    trio[0].memory, trio[0].max_buffer = device_module.memory_of(Forgetful)
    launches, launch = [], trio[0].launch
    trio[0].launch = lambda *words, **named: launches.append(1) or launch(*words, **named)
    assert finds_itself(knn.Index(POINTS, kernel="naive")) and 0 < len(launches) < 4


def test_no_room_for_a_context_is_not_taken_for_a_fault(trio, monkeypatch):
    def refuse(handles):
        raise failure("OUT_OF_RESOURCES")

    monkeypatch.setattr(cl, "Context", refuse)
    with pytest.raises(DeviceMemoryError):
        trio[0].zeros(4)
