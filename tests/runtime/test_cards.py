"""A card is slow to start. A short job never touches it, and a long one works meanwhile."""

import os
import shutil
import subprocess

import numpy as np
import pytest

from tests.support.faults import (
    BROKEN_ZIGLANG,
    NO_ZIGLANG,
    OCLGRIND_DRIVER,
    classify,
    python,
    require,
)
from tests.support.programs import ROOT


class Machine:
    """One with the slow card, and with or without the native device."""

    def __init__(self, root, library, cpu):
        self.touched, self.ready = root / "touched", root / "ready"
        self.record = root / f"knn-{os.getuid()}" / "card-start-seconds"
        self.record.parent.mkdir(0o700)
        (root / "vendors").mkdir()
        (root / "vendors" / "card.icd").write_text(f"{library}\n")
        paths = {"OCL_ICD_VENDORS": root / "vendors", "TMPDIR": root}
        paths |= {"CARD_TOUCHED": self.touched, "CARD_READY": self.ready}
        self.env = {name: str(path) for name, path in paths.items()}
        self.env |= {"KNN_DEVICE": "", "PYOPENCL_CTX": ""} | ({} if cpu else NO_ZIGLANG)


@pytest.fixture
def machine(tmp_path):
    require(OCLGRIND_DRIVER.exists() and shutil.which("gcc"), "oclgrind and gcc")
    source, library = ROOT / "tests" / "support" / "slow_card.c", tmp_path / "libslow.so"
    options = "-shared", "-fPIC", f'-DREAL_DRIVER="{OCLGRIND_DRIVER}"'
    subprocess.run(["gcc", *options, source, "-o", library, "-ldl"], check=True)
    return lambda cpu: Machine(tmp_path, library, cpu)


def write_job(path, n, q, d):
    """Returns the answer: each query is a training point, and k is 1."""
    rows, labels = np.random.default_rng(0).random((n, d)), np.arange(n) % 7
    with open(path, "w") as file:
        print(n, d, 7, q, 1, file=file)
        np.savetxt(file, np.column_stack([labels, rows]), "%g")
        np.savetxt(file, rows[:q], "%g")
    return "".join(f"{label}\n" for label in labels[:q])


@pytest.mark.parametrize(("cpu", "kernel"), [(True, "naive"), (False, "reference")])
def test_the_example_never_touches_the_card(run, machine, cpu, kernel):
    lab = machine(cpu)
    stats, warnings = classify(run, env=lab.env)
    assert (stats["kernel"], warnings) == (kernel, "") and not lab.touched.exists()


@pytest.mark.parametrize(
    ("cpu", "n", "q", "asked"),
    [(True, 50_000, 5000, []), (False, 50_000, 9, []), (True, 9, 9, ["--device", "cpu"])],
)
def test_nor_does_a_job_that_is_parsed_in_parts(run, machine, tmp_path, cpu, n, q, asked):
    lab, answer = machine(cpu), write_job(tmp_path / "job", n, q, 3)
    done = run("knn", "job", "-", *asked, env=lab.env)
    assert (done.stdout, done.stderr) == (answer, "") and not lab.touched.exists()


@pytest.mark.parametrize("asked", [["--device", "gpu"], ["--kernel", "naive"]])
def test_a_named_device_or_kernel_gets_the_card_and_its_start_is_noted(run, machine, asked):
    (lab := machine(True)).ready.touch()
    assert "Oclgrind" in classify(run, *asked, env=lab.env)[0]["device"]
    assert 0 <= float(lab.record.read_text()) < 100


@pytest.mark.parametrize(("noted", "device"), [("-0.25", "Oclgrind"), ("3", "none"), ("?", "none")])
def test_the_noted_start_decides(run, machine, noted, device):
    (lab := machine(False)).ready.touch()
    lab.record.write_text(noted)
    assert device in classify(run, env=lab.env)[0]["device"]


def test_the_card_steps_in_if_the_cpus_compiler_fails(run, machine, tmp_path):
    (lab := machine(True)).ready.touch()
    stats, warnings = classify(run, env=lab.env | BROKEN_ZIGLANG)
    assert "Oclgrind" in stats["device"] and "going on without this device" in warnings


def test_the_card_starts_beside_the_imports_and_the_parser(machine, tmp_path):
    """NumPy is imported only once the card is starting, which ends only once all is parsed."""
    lab, answer = machine(False), write_job(tmp_path / "job", 2000, 1, 40)
    assert (tmp_path / "job").stat().st_size > 1 << 19
    lab.record.write_text("-0.25")
    code = f"""
import os, pathlib, sys, time

def hook(event, arguments):
    if event == "import" and arguments[0] == "numpy":
        while not os.path.exists(os.environ["CARD_TOUCHED"]):
            time.sleep(0.01)

def watch(frame, event, argument):
    if event == "return" and frame.f_code.co_name == "all_queries":
        pathlib.Path(os.environ["CARD_READY"]).touch()

sys.addaudithook(hook)
sys.setprofile(watch)
sys.argv[1:] = [{str(tmp_path / "job")!r}, "-"]
from knn.cli import start
start.knn()
"""
    assert python(code, **lab.env) == answer
