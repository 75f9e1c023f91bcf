"""The device `cuda`, on the simulated card. Programs start here on a machine with no OpenCL."""

import ctypes
import gc
import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import knn
from bench import gpu_check, nvidia
from codegen.shape import Shape
from knn.plan import tuner
from knn.runtime import health, reference
from knn.runtime.cuda import driver
from knn.runtime.cuda.context import Allocation, Context
from knn.runtime.cuda.ptx import AbsentCard, architecture_for
from knn.runtime.devices import Selection
from knn.runtime.listing import CUDA, OPENCL
from knn.search import variants
from tests.simulated_card import build
from tests.simulated_card.card import new_card, stand_in, take_reports
from tests.simulated_card.kernels import current_context
from tests.support.faults import (
    NO_DRIVERS,
    NO_ZIGLANG,
    classify,
    python,
    require_nvidias_tools,
)
from tests.support.programs import ROOT
from tests.support.searching import KERNELS, classify_job, launch

POINTS = np.random.default_rng(0).random((300, 3), np.float32)
RUNGS = [name for name in KERNELS if KERNELS[name].kind == "gpu"]
ILLEGAL_ADDRESS, TIMEOUT = 700, 702


@pytest.fixture
def machine():
    """The environment of a machine whose card has CUDA and no OpenCL."""
    return NO_DRIVERS | {"LD_LIBRARY_PATH": str(build.library().parent)}


@pytest.fixture
def cards(monkeypatch, card_setting):
    """Two cards whose contexts no other test holds. They are all the devices beside `native`."""
    card_setting(COUNT=3)
    cards = [new_card(number=1), new_card(number=2)]
    monkeypatch.setattr(OPENCL, "discovered", [])
    monkeypatch.setattr(CUDA, "discovered", cards)
    monkeypatch.setattr("knn.runtime.nvidia.has_cuda", lambda: True)
    for name in ("KNN_DEVICE", "PYOPENCL_CTX"):
        monkeypatch.delenv(name, raising=False)
    yield cards
    for card in cards:
        if card._context:
            card._context.release()
    assert take_reports() == ""


def finds_itself(index):
    return (index.search(POINTS, 1)[1][:, 0] == np.arange(len(POINTS))).all()


def on_card(**options):
    return knn.Index(POINTS, **{"device": "cuda:1", "kernel": "matrix"} | options)


# What is taken from cuda.h.

C_TYPES = [
    (ctypes.c_int, "int CUdevice CUresult CUdevice_attribute CUfunction_attribute CUjit_option"),
    (ctypes.c_uint, "unsigned_int"),
    (ctypes.c_ubyte, "unsigned_char"),
    (ctypes.c_float, "float"),
    (ctypes.c_size_t, "size_t"),
    (ctypes.c_uint64, "CUdeviceptr"),
    (ctypes.c_void_p, "CUcontext CUmodule CUfunction CUstream CUevent void*"),
    (ctypes.c_char_p, "char*"),
]


def as_ctype(parameter):
    """Translates a parameter of cuda.h, such as `const char **name`."""
    words = re.sub(r"\bconst\b|\w+\s*$", "", parameter.strip()).split("*")
    name, stars = "_".join(words[0].split()), len(words) - 1
    if name in ("void", "char"):
        name, stars = f"{name}*", stars - 1
    (kind,) = (kind for kind, names in C_TYPES if name in names.split())
    return ctypes.POINTER(kind) if stars else kind


@pytest.fixture(scope="module")
def header():
    require_nvidias_tools()
    text = nvidia.part("driver's header").read_text()
    return re.sub(r"(?s)/\*.*?\*/", "", text)


def test_every_signature_is_that_of_nvidias_header(header):
    # A program calls the bare name, and these macros turn it into the symbol of the present form.
    public = header.partition("#if defined(__CUDA_API_VERSION_INTERNAL)\n    #undef")[0]
    symbols = dict(re.findall(r"#define (cu\w+) +(?:__CUDA_API_PT\w+\()?(cu\w+)", public))
    for symbol, parameters in driver.SIGNATURES.items():
        name = symbol.removesuffix("_v2")
        # CUDA 12.8 renamed one function and kept the old symbol, which older drivers have too.
        assert symbols.get(name, name) == symbol or name == "cuEventElapsedTime"
        declared = re.search(rf"CUresult CUDAAPI {name}\(([^)]*)\)", public)[1].split(",")
        theirs = list(map(as_ctype, declared))
        if name == "cuModuleLoadDataEx":  # whose image is text here
            theirs[1] = ctypes.c_char_p
        assert parameters == theirs, symbol


def test_every_constant_is_that_of_nvidias_header(header):
    theirs = {name: int(text, 0) for name, text in re.findall(r"(CU\w+) *= *(\d\w*)", header)}
    ours = {name: each.value for name, each in driver.Constant.__members__.items()}
    stand_ins = (build.SOURCES / "card.h").read_text() + (build.SOURCES / "driver.c").read_text()
    simulated = {name: int(n) for name, n in re.findall(r"(CU\w+)(?:, | = )(\d+)\b", stand_ins)}
    assert len(simulated) > 30 and ours.keys() <= simulated.keys()
    assert ours.items() <= theirs.items() and simulated.items() <= theirs.items()


# PTX.


@pytest.mark.parametrize(
    ("capability", "driver_version", "target", "version"),
    [
        ((6, 1), 12040, 61, 70), ((7, 2), 11040, 70, 70), ((8, 6), 11000, 80, 70),
        ((8, 6), 11010, 86, 71), ((8, 9), 11070, 86, 71), ((12, 0), 13000, 90, 78),
    ],
)  # fmt: skip
def test_the_ptx_is_one_that_both_card_and_driver_read(capability, driver_version, target, version):
    assert architecture_for(capability, driver_version) == (target, version)


def test_an_old_driver_runs_a_newer_card(card_setting, cards):
    card_setting(CAPABILITY="8.9", DRIVER="11.0")
    keys = launch(card := new_card(number=1), variant_for(card, "tensor"), POINTS, POINTS)
    np.testing.assert_array_equal(keys, reference.search(POINTS, POINTS, Shape(3, 2)))
    card._context.release()


def variant_for(card, name):
    return KERNELS[name].general(Shape(3, 2), card.target)


@pytest.mark.parametrize(
    ("architecture", "kernel"), [("sm_61", "filter-gpu"), ("sm_120", "tensor")]
)
def test_printed_ptx_assembles_and_tells_the_size_of_its_work_groups(run, architecture, kernel):
    require_nvidias_tools()
    ptx = run("knn-gen", "--d", 128, "--k", 7, "--kernel", kernel, "--ptx", architecture).stdout
    assert re.search(r"\.entry mark\([^)]*\)\n\.reqntid 256, 1, 1", ptx) and ".func" not in ptx
    assert set(re.findall(r"(\d+) bytes spill", nvidia.assembled(ptx, architecture)[0])) == {"0"}


@pytest.mark.parametrize("name", ["86", "sm_", "sm_30", "compute_86"])
def test_an_unknown_architecture_is_refused(name):
    with pytest.raises(knn.InputError, match="such as sm_86"):
        AbsentCard(name)


# Whole programs.


@pytest.mark.parametrize("kernel", RUNGS)
def test_every_rung_gives_the_labels_of_the_job_files(gpu, monkeypatch, tmp_path, kernel):
    monkeypatch.setenv("KNN_DEVICE", gpu.address)
    cases = "example", "distance-tie-first-row", "far-from-origin", "huge-values", "tiny-values"
    for case in (ROOT / "tests" / "cases" / name for name in cases):
        classify_job(case.with_suffix(".in"), tmp_path / "out", kernel=kernel)
        assert (tmp_path / "out").read_text() == case.with_suffix(".out").read_text(), case.name


def test_the_program_reports_the_card_and_its_times(run, machine):
    stats, warnings = classify(run, "--device", "cuda", "--kernel", "tensor", env=machine)
    assert (stats["device"], stats["kernel"], warnings) == ("Simulated card 0 (CUDA)", "tensor", "")
    assert 0 < stats["kernel_s"] < stats["total_s"] and 0 < stats["transfer_s"] < stats["total_s"]


def test_it_is_the_default_and_takes_the_cards_that_are_visible(machine):
    code = """
from knn.runtime.devices import Selection
for spec in "auto", "cuda:1", "all":
    print([device.name[-8:-7] for device in Selection(spec).working if "CUDA" in device.name])
print(Selection().best.address)
"""
    printed = python(code, **machine, SIMULATED_CARD_COUNT="4", CUDA_VISIBLE_DEVICES="3,1")
    assert printed.splitlines() == ["['3', '1']", "['1']", "['3', '1']", "cuda:0"]


def test_a_machine_that_hides_its_card_says_so_and_uses_the_cpu(run, machine):
    done = run("knn-gen", "devices", env=machine | {"CUDA_VISIBLE_DEVICES": ""})
    assert "0  cpu  native" in done.stdout and "CUDA_ERROR_NO_DEVICE" in done.stdout


def test_a_cache_from_a_login_node_serves_a_card_with_no_compiler(run, machine, tmp_path):
    cache = {"KNN_CACHE_DIR": tmp_path / "cache"}
    assert "for sm_86" in run("knn-gen", "warm", "--ptx", "sm_86", env=cache).stdout
    run("knn-gen", "job", "in", "--n", 2000, "--q", 300, "--d", 70, "--k", 9)
    run("knn", "in", "expected")
    for choice in (), ("--kernel", "tensor"):
        arguments = "in", "out", "--device", "cuda", "--stats", "stats", *choice
        done = run("knn", *arguments, env=machine | NO_ZIGLANG | cache)
        assert (tmp_path / "out").read_text() == (tmp_path / "expected").read_text(), done.stderr
        stats = json.loads((tmp_path / "stats").read_text())
        assert stats["cache"] == "hit" and "CUDA" in stats["device"] and not done.stderr


def test_the_tuner_tries_the_candidates_on_it(cards, monkeypatch, tmp_path):
    monkeypatch.setenv("KNN_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(tuner, "TIMED_COORDINATES", 2000)  # a simulated card is slow
    monkeypatch.setattr(tuner, "RUN_SECONDS", 1e-4)
    search = partial(variants.timed, cards[0])
    outcome = tuner.tune(KERNELS["unrolled"], Shape(2, 1), cards[0], search, step=list)
    assert len(outcome.trials) > 1 and not any(trial.fault for trial in outcome.trials)
    assert all(trial.median > 0 for trial in outcome.trials)
    assert "Simulated card" in Path(outcome.path).read_text()


def test_a_forked_child_leaves_the_card_to_its_parent(machine):
    code = """
import os, numpy as np, knn
points = np.float32([[0], [1], [5]])
chosen, named = knn.Index(points, kernel="naive"), knn.Index(points, device="cuda")
print(chosen.search(points, 2)[1][2], named.search(points, 2)[1][2], flush=True)
if os.fork() == 0:
    print(chosen.search(points, 2)[1][2], chosen.executor.used.devices[-1])
    try:
        named.search(points, 2)
    except knn.DeviceError as error:
        print("spawn" in str(error))
    del chosen, named
else:
    assert os.wait()[1] == 0
    print(named.search(points, 2)[1][2])
"""
    assert python(code, **machine).splitlines() == ["[2 1] [2 1]", "[2 1] native", "True", "[2 1]"]


# Contexts, memory and faults.


def test_it_shares_the_primary_context_and_leaves_anothers_current(cards):
    other_library = Context(cards[0]._driver, 2)
    with other_library:
        theirs, kept = current_context(), Allocation(other_library, 64)
        assert all(finds_itself(on_card(device=card.address)) for card in cards)
        assert current_context() == theirs == cards[1]._context._handle
        cards[1]._context.release()
        cards[1]._context = None
        del kept  # which the card would report, if the context had gone
    other_library.release()
    assert current_context() is None


def test_an_index_gives_its_memory_back(cards):
    def free_bytes():
        with cards[0]._using():
            sizes = ctypes.c_size_t(), ctypes.c_size_t()
            stand_in().cuMemGetInfo_v2(*map(ctypes.byref, sizes))
        return sizes[0].value

    before, index = free_bytes(), on_card()
    assert finds_itself(index) and free_bytes() < before
    del index
    gc.collect()
    assert free_bytes() == before


def test_several_cards_share_a_search_and_several_threads_a_card(cards):
    meeting = threading.Barrier(2, timeout=60)  # so that neither card can do all the work alone

    def after_meeting(card):
        def prepare(*given):
            del card.prepare
            meeting.wait()
            return card.prepare(*given)

        card.prepare = prepare

    for card in cards:
        card.target.instructions()  # whose probe is a launch too
        after_meeting(card)
    assert finds_itself(on_card(device="cuda:1,cuda:2")) and not meeting.broken
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(finds_itself, [on_card()] * 12))


@pytest.mark.parametrize("reported_mib", [8, 8192], ids=["a small card", "others hold the rest"])
def test_points_beyond_the_cards_memory_go_in_blocks(cards, card_setting, reported_mib):
    cards[0].memory = cards[0].max_buffer = reported_mib << 20
    card_setting(MEMORY_MIB=8)
    points = np.random.default_rng(0).random((50_000, 50), np.float32)
    found = knn.Index(points, device="cuda:1", kernel="sweep-gpu").search(points[-3:], 4)
    np.testing.assert_array_equal(found, knn.nearest(points, points[-3:], 4, device="native"))


@pytest.mark.parametrize(
    "function",
    [
        name
        for name in driver.SIGNATURES
        if re.match("cu(Mod|Fun|Mem[^F]|Lau|Stream[CS]|Eve)", name)
    ],
)
def test_any_error_of_the_driver_is_one_line_and_the_card_goes_on(cards, card_setting, function):
    card_setting(FAIL=f"{function} 999")
    with pytest.raises(knn.DeviceError, match=rf"{function.removesuffix('_v2')} .*_UNKNOWN"):
        finds_itself(on_card(kernel="filter-gpu"))
    card_setting(FAIL="")
    assert finds_itself(on_card())


@pytest.mark.parametrize("failure", ["cuEventQuery 999 1", "cuEventRecord 999 2"])
def test_a_failed_call_frees_no_buffer_that_queued_work_needs(cards, card_setting, failure):
    card_setting(FAIL=failure)
    with pytest.raises(knn.DeviceError, match="UNKNOWN"):
        cards[0].zeros(64)
        cards[0].upload(POINTS)  # which looks whether the fill has ended
    gc.collect()
    assert finds_itself(on_card())


@pytest.mark.parametrize("status", [ILLEGAL_ADDRESS, TIMEOUT])
def test_after_a_kernels_fault_the_next_call_has_a_new_context(cards, card_setting, status):
    index, other = on_card(), on_card()
    assert finds_itself(index) and finds_itself(other)
    card_setting(FAIL=f"cuEventSynchronize {status} 1")
    with pytest.raises(knn.DeviceError, match="faulted, or the watchdog"):
        finds_itself(index)
    assert finds_itself(index)
    with pytest.raises(knn.DeviceError, match="memory was lost"):
        finds_itself(other)
    assert finds_itself(other)


def test_a_search_that_we_placed_goes_on_with_the_next_card(cards, card_setting, caplog):
    card_setting(FAIL=f"cuLaunchKernel {ILLEGAL_ADDRESS} 2")
    assert finds_itself(index := on_card(device=None)) and "going on without" in caplog.text
    assert index.executor.used.devices[-1] == cards[1].name


def test_a_card_that_another_process_holds_is_named_as_that(cards, card_setting):
    card_setting(FAIL="cuDevicePrimaryCtxRetain 46")
    with pytest.raises(knn.DeviceError, match="exclusive mode") as caught:
        cards[0].zeros(4)
    assert "nvidia-smi" in health.remedy(str(caught.value))


def test_a_kernel_that_has_no_room_for_its_work_group_gets_a_smaller_one(cards, card_setting):
    card_setting(KERNEL_THREADS=64)
    assert finds_itself(on_card()) and cards[0].target.max_group == 64


def test_more_panels_of_queries_than_a_grid_has_rows(cards, monkeypatch):
    monkeypatch.setattr("knn.search.launchers.mark.MOST_PANELS", 2)
    rows, real = [], cards[0]._enqueue
    cards[0]._enqueue = lambda *given: rows.append(given[1][1]) or real(*given)
    assert finds_itself(on_card()) and max(rows) == 2


# Beside OpenCL.


@pytest.fixture
def both(cards, monkeypatch):
    """Two cards that OpenCL lists too. A card through CUDA stands in for each of those entries."""
    listed = [new_card(number=1), new_card(number=2)]
    for number, card in enumerate(listed):
        card.__class__ = type("ThroughOpenCL", (type(card),), {})
        card.name, card.address = f"Card {number}", f"0:{number}"
    monkeypatch.setattr(OPENCL, "discovered", listed)
    yield listed
    for card in listed:
        if card._context:
            card._context.release()


def test_opencl_is_the_default_and_no_card_is_used_twice(both):
    assert [device.name for device in Selection("all").working] == ["Card 0", "Card 1", "native"]
    assert finds_itself(index := on_card(device=None))
    assert index.executor.used.devices == ["Card 0"]
    with pytest.raises(knn.DeviceError, match="in two ways"):
        finds_itself(on_card(device="0:0,cuda:1"))


def test_the_check_for_a_gpu_finds_a_card_through_both_kinds(both, cards):
    both[1].name = cards[1].name.removesuffix(" (CUDA)")
    assert gpu_check.other_route(both[1]) is cards[1] and gpu_check.other_route(cards[1]) is both[1]
    assert gpu_check.other_route(both[0]) is None


def test_cuda_takes_over_where_opencl_builds_nothing(both, cards, caplog):
    def refuse(*_):
        raise knn.DeviceError("it cannot build")

    for card in both:
        card.prepare = refuse
    assert finds_itself(index := on_card(device=None))
    assert index.executor.used.devices[-1] == cards[0].name and "cannot build" in caplog.text
