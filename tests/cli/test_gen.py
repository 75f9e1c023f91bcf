"""`knn-gen`."""

from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import knn
from codegen.shape import Shape
from codegen.target import TARGETS
from knn.cli.gen import command
from knn.plan import precompile
from knn.search.executor import Route
from tests.support.caches import lending_binaries
from tests.support.faults import BROKEN_COMPILERS, NO_DEVICES, python
from tests.support.searching import KERNELS


def gen(words):
    return CliRunner().invoke(command, words.split(), catch_exceptions=False)


def test_kernels_lists_every_kernel_with_its_name_first():
    assert [line.split()[0] for line in gen("kernels").output.splitlines()] == list(KERNELS)


def test_help_lists_every_command():
    listed = gen("--help").output.partition("Commands:")[2].split()
    assert {"cache", "check", "devices", "job", "kernels", "tune", "warm"} <= set(listed)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("kernel", KERNELS)
def test_every_kernel_is_emitted_for_every_target(kernel, target):
    source = gen(f"--d 5 --k 7 --emit --kernel {kernel} --target {target}").output
    assert source.startswith(("//", "/*")) and "kernel" in source and "${" not in source


def test_emit_follows_the_metric():
    source = gen("--d 5 --k 7 --emit --target avx2 --metric minkowski --p 3").output
    assert source.endswith(KERNELS["simd"].default(Shape(5, 7, 3.0), TARGETS["avx2"]).render())
    assert "bits of a float, a sum of |x - y|^3." in source
    assert source != gen("--d 5 --k 7 --emit --target avx2").output


def test_emit_says_what_a_metric_leaves_to_the_host():
    emit = "--d 2 --k 7 --emit --target gpu --metric"
    assert "divide each row by its length" in gen(f"{emit} cosine").output
    source = gen(f"{emit} haversine").output
    assert "d, k = 3, 7" in source and "cos lat cos lon" in source
    with pytest.raises(knn.InputError, match="no program of its own"):
        gen(f"{emit} inner_product")
    with pytest.raises(knn.InputError, match="must have 2 columns"):
        gen("--d 3 --k 7 --metric haversine")


@pytest.mark.parametrize("metric", ["cosine", "haversine", "inner_product"])
def test_a_build_is_for_the_shape_that_the_metrics_search_has(device, monkeypatch, metric):
    shapes, points = [], np.random.default_rng(0).random((50, 2), np.float32)
    monkeypatch.setattr(precompile, "for_shapes", lambda some, *_: shapes.extend(some) or [])
    gen(f"--d 2 --k 9 --metric {metric}")
    gen(f"warm --d 2 --k 9 --metric {metric}")
    real = Route.search

    def noted(route, batch):
        shapes.append(batch.shape)
        return real(route, batch)

    monkeypatch.setattr(Route, "search", noted)
    knn.Index(points, metric=metric).search(points, 9)
    assert shapes[0] == shapes[1] == shapes[2]


def test_emit_needs_a_device_only_without_a_target(run):
    emit = "knn-gen", "--d", 5, "--k", 7, "--emit"
    assert "kernel" in run(*emit, "--target", "nvidia", env=NO_DEVICES).stdout
    refused = run(*emit, env=NO_DEVICES)
    assert refused.returncode == 1 and "give --target" in refused.stderr


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("", "Give --d and --k"),
        ("--d 0 --k 1", "--d"),
        ("--d 3 --k 5 --target avx2", "--target goes with --emit"),
        ("--d 3 --k 5 warm", "Options go after `warm`"),
        ("warm --d 3", "Give both"),
        ("warm --d 9..3 --k 1", "must run upwards"),
        ("warm --d 3, --k 1", "neither a number nor a range"),
        ("warm --d 1..999999 --k 1", "more than 10,000"),
        ("warm --d 1..999 --k 1..999", "more than 10,000"),
    ],
)
def test_wrong_usage_is_refused(words, cause):
    done = gen(words)
    assert done.exit_code == 2 and cause in done.output


def test_a_build_says_where_and_the_cache_lists_and_clears_it(run, tmp_path, device):
    own = {"KNN_CACHE_DIR": tmp_path / "cache"}
    path = Path(run("knn-gen", "--d", 3, "--k", 5, "--kernel", "simd", env=own).stdout.strip())
    assert path.parent == tmp_path / "cache" and path.stat().st_size > 1000
    listing = run("knn-gen", "cache", "list", env=own).stdout
    assert "-d3-k5 " in listing and device.name in listing
    assert run("knn-gen", "cache", "clear", env=own).returncode == 0
    assert not list(path.parent.glob("*.bin"))


def test_after_warm_no_job_of_those_shapes_compiles(run, tmp_path):
    own = {"KNN_CACHE_DIR": str(tmp_path / "cache")}
    warm = "knn-gen", "warm", "--d", "2..3", "--k", "5"
    with lending_binaries(tmp_path / "cache"):
        assert run(*warm, env=own).returncode == 0
    assert "(0 new)" in run(*warm, env=own).stdout
    assert "tree-" in run("knn-gen", "--d", 3, "--k", 5, env=own).stdout

    rng = np.random.default_rng(0)
    for name, n, q, d in [("tiny", 9, 2, 3), ("tree", 9000, 9000, 3), ("few", 90000, 40, 3)]:
        with open(tmp_path / f"{name}.in", "w") as file:
            print(n, d, 1, q, 5, file=file)
            np.savetxt(file, np.column_stack([np.zeros(n), rng.random((n, d))]), "%g")
            np.savetxt(file, rng.random((q, d)), "%g")
    code = f"""
import glob, json
from tests.support.searching import classify_job
runs = []
for path in glob.glob("{tmp_path}/*.in"):
    classify_job(path, "/dev/null", stats=f"{{path}}.json")
    runs.append(json.load(open(f"{{path}}.json")))
print({{run["cache"] for run in runs}}, len({{run["kernel"] for run in runs}}) > 1)
"""
    assert python(code, **own, KNN_SPECIALISE="now") == "{'hit'} True\n"


def test_warm_fails_where_nothing_can_be_built(run):
    done = run("knn-gen", "warm", "--device", "0", env=BROKEN_COMPILERS)
    assert done.returncode == 1 and "cannot build" in done.stderr
    assert "Traceback" not in done.stderr


def test_a_first_run_builds_its_likely_kernel_beside_the_parser(tmp_path, device):
    n = 1_100_000
    (tmp_path / "in").write_text(f"{n} 3 1 90000 5\n" + "0 1 2 3\n" * n + "1 2 3\n" * 90000)
    code = f"""
from knn.runtime.cache import entries
from knn.tasks.search import Loader
from tests.support.searching import classify_job
Loader.points = lambda *_: print([entry.label for entry in entries("{tmp_path}/cache")]) or exit()
classify_job("{tmp_path}/in", "/dev/null")
"""
    built = python(code, KNN_CACHE_DIR=str(tmp_path / "cache"))
    assert "tree" in built and "parser" in built
