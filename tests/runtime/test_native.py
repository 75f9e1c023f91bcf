"""The native device: its threads, its stacks, its forks, and the processors that it builds for."""

import os
import subprocess
import threading
from dataclasses import dataclass

import numpy as np
import pytest

import knn
from codegen.check import Check
from codegen.library import Library
from codegen.shape import Shape
from codegen.target import TARGETS
from knn.errors import BuildError
from knn.runtime import reference, ziglang
from knn.runtime.listing import NATIVE
from knn.runtime.native import libraries
from knn.runtime.native.device import NativeDevice
from knn.runtime.native.machine import LEVELS, Machine
from knn.system import cores, groups, processor
from tests.support.faults import python
from tests.support.searching import KERNELS, launch

SEARCH = """
import os, knn, numpy as np
points = np.random.default_rng(0).random((20_000, 3), np.float32)
def finds_itself(index, q=20_000):
    return (index.search(points[:q], 1)[1][:, 0] == np.arange(q)).all()
def new_threads(q=20_000):
    before = len(os.listdir("/proc/self/task"))
    assert finds_itself(knn.Index(points, device="native", kernel="simd"), q)
    return len(os.listdir("/proc/self/task")) - before
"""


@pytest.fixture
def native():
    (device,) = NATIVE.devices()
    return device


@pytest.fixture
def built(native):
    """No compiler's thread is counted."""
    python(SEARCH + "new_threads()")


def test_it_takes_every_core_and_keeps_its_threads(built):
    assert python(SEARCH + "print(new_threads(), new_threads())") == f"{cores.cores() - 1} 0\n"


def test_a_small_launch_runs_in_the_calling_thread(built):
    assert python(SEARCH + "points = points[:500]; print(new_threads(1))") == "0\n"


@pytest.mark.parametrize(
    "code",
    [
        "os.environ['OMP_NUM_THREADS'] = '1,4'; print(new_threads())",
        "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); print(new_threads())",
        "import threadpoolctl\nwith threadpoolctl.threadpool_limits(1): print(new_threads())",
    ],
    ids=["OMP_NUM_THREADS", "taskset", "threadpoolctl"],
)
def test_it_keeps_to_a_limit_on_threads(built, code):
    assert python(SEARCH + code) == "0\n"


def test_threadpoolctls_limit_ends_with_its_block():
    import threadpoolctl

    before = cores.cores()
    with threadpoolctl.threadpool_limits(1, "knn"):
        assert cores.cores() == 1
    assert cores.cores() == before
    cores.limit_to(None)


@pytest.mark.parametrize(
    ("own", "files", "expected"),
    [
        ("0::/job/step", {"job/cpu.max": "250000 100000", "job/step/cpu.max": "max 100000"}, 3),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("4:cpu,cpuacct:/a", {"cpu,cpuacct/a/cpu.cfs_quota_us": "-1"}, 64),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"}, 4),
    ],
)
def test_a_control_groups_quota_limits_the_cores(tmp_path, monkeypatch, own, files, expected):
    for name, content in (files | {"own": own}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(groups, "OWN_GROUPS", str(tmp_path / "own"))
    monkeypatch.setattr(groups, "GROUPS", str(tmp_path))
    monkeypatch.setattr(cores, "_quotas", cores._quotas.__wrapped__)
    monkeypatch.setattr(cores, "own_cores", lambda: set(range(64)))
    monkeypatch.setattr(cores, "_limit", None)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert cores.cores() == expected


def test_a_team_larger_than_the_machine_does_every_work_group_once():
    code = """
import os; os.cpu_count = lambda: 13; os.sched_getaffinity = lambda _: set(range(13))
import numpy as np
from codegen.check import Check
from knn.runtime.devices import Selection
device = Selection("native").best
for count in [*range(40), 100_000] * 20:
    numbers = np.full(count + 1, 2, np.float32)
    buffer = device.output(numbers)
    device.launch(Check(1).launch, count=count, numbers=buffer, results=buffer)
    assert (numbers[:-1] == 5).all() and numbers[-1] == 2
print(len(os.listdir("/proc/self/task")) >= 13)
"""
    assert python(code) == "True\n"


def test_a_forked_child_searches_and_changes_an_inherited_index(built):
    """Other threads of the parent are in the middle of searches, and hold its locks."""
    code = """
import threading
index, stop = knn.Index(points, device="native", kernel="simd"), threading.Event()
assert finds_itself(index)
def keep_searching():
    while not stop.is_set():
        assert finds_itself(index, 500)
threads = [threading.Thread(target=keep_searching) for _ in range(2)]
for thread in threads:
    thread.start()
for _ in range(5):
    if not os.fork():
        index.add([[5, 5, 5]])
        os._exit(0 if finds_itself(index, 2000) and index.search([4, 4, 4], 1)[1] == 20_000 else 1)
    print(os.wait()[1], end="")
stop.set()
"""
    assert python(SEARCH + code) == "00000"


def test_the_workers_of_a_pool_search_an_inherited_index(built):
    code = """
import multiprocessing
index = knn.Index(points, device="native")
assert finds_itself(index)
def work(q):
    return finds_itself(index, q)
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(all(pool.map(work, [1, 5000, 20_000, 7])))
"""
    assert python(SEARCH + code) == "True\n"


@dataclass(frozen=True)
class Greedy(Check):
    """The same, by way of a private array."""

    kib: int

    def render(self):
        return f"""
kernel void check(global const float *numbers, global float *results)
{{
    volatile float copies[{self.kib} * 256];
    for (int i = 0; i < {self.kib} * 256; i++)
        copies[i] = numbers[get_global_id(0)];
    results[get_global_id(0)] = copies[0] + 1;
}}"""


def test_a_large_private_array_fits_whatever_the_callers_stack(native):
    numbers = np.zeros(64, np.float32)
    buffers = dict.fromkeys(("numbers", "results"), native.output(numbers))
    run = native.prepare(Greedy(1, 480).launch, buffers | {"count": 64})
    before = threading.stack_size(64 << 10)
    try:
        (thread := threading.Thread(target=run)).start()
    finally:
        threading.stack_size(before)
    thread.join()
    assert (numbers == 1).all()


def test_one_that_would_not_fit_is_refused_by_the_compiler(native):
    with pytest.raises(BuildError, match="stack frame size"):
        native.programs.get(Greedy(1, 4096))


def test_processors_that_differ_share_no_binary():
    identities = {libraries.compiler_identity(Machine("linux", level)) for level in LEVELS}
    assert len(identities) == len(LEVELS)


@pytest.mark.parametrize("level", LEVELS, ids=lambda level: level.name)
def test_every_generation_that_runs_here_gives_the_same_bits(native, level):
    """Those without a fused multiply-add have to make one."""
    if not all(map(processor.has, level.features.split())):
        pytest.skip("this processor is of another kind")
    older = NativeDevice(Machine("linux", level))
    rows = np.random.default_rng(0).normal(size=(3050, 21)).astype(np.float32)
    expected = reference.search(rows[50:], rows[:50], shape := Shape(21, 7))
    for name in ("simd", "filter8"):
        variant = KERNELS[name].general(shape, older.target)
        np.testing.assert_array_equal(launch(older, variant, rows[50:], rows[:50]), expected)


@pytest.mark.parametrize(
    ("system", "level", "magic"),
    [("windows", 0, b"MZ"), ("macos", -1, b"\xcf\xfa\xed\xfe"), ("linux", -1, b"\x7fELF")],
)
def test_libraries_link_for_other_systems(native, system, level, magic):
    machine = Machine(system, LEVELS[level])
    sources = [
        (Library(Check(4).render()).render(), libraries.OPENCL_C),
        (libraries.TEAM.render(), libraries.PLAIN_C),
    ]
    for source, language in sources:
        assert libraries.compile_library(source, language, machine).startswith(magic)


@pytest.mark.parametrize(
    ("name", "instruction"), [("filter8", "vpdpbusd"), ("filter16", "vpdpwssd")]
)
def test_vnni_is_compiled_by_this_clang(native, name, instruction):
    variant = KERNELS[name].general(Shape(37, 20), TARGETS["avx512vnni"])
    flags = *libraries.OPENCL_C, *Machine("linux", LEVELS[0]).flags, "-O1", "-S", "-o", "-", "-"
    source = Library(variant.render()).render()
    assert instruction in subprocess.check_output(
        [ziglang.program(), "clang", *flags], input=source, text=True
    )


def test_a_library_loads_from_a_file_where_memory_cannot_hold_one(native, monkeypatch, tmp_path):
    monkeypatch.delattr(os, "memfd_create")
    monkeypatch.setenv("KNN_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(NATIVE, "discovered", [NativeDevice(Machine.here())])
    assert knn.Index([[0], [2], [5]], device="native").search([4], 1)[1] == 2
    assert list(tmp_path.glob("library-*.so"))
