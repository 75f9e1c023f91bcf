"""Whoever edits a template is told where the mistake is."""

import re
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

import knn
from codegen import program
from knn.cli.gen import command

NAIVE = ["--d", "3", "--k", "2", "--kernel", "naive"]


@pytest.fixture
def plant(tmp_path, monkeypatch):
    """plant(template, line) puts a line into a copy of the templates, and says where."""
    monkeypatch.setattr(program, "TEMPLATES", shutil.copytree(program.TEMPLATES, tmp_path / "t"))
    monkeypatch.setattr(program, "_lookup", program._lookup.__wrapped__)
    monkeypatch.setenv("KNN_CACHE_DIR", str(tmp_path / "cache"))

    def plant(template, line):
        path = Path(program.TEMPLATES, template)
        before, brace, after = path.read_text().partition("\n{\n")
        path.write_text(f"{before}{brace}{line}\n{after}")
        return f"{path}:{len(before.splitlines()) + 2}: "

    return plant


@pytest.mark.parametrize("template", ["gpu/naive.cl.mako", "common/topk.mako"])
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("${nonesuch}", "'nonesuch' is not defined"),
        ("${1 // 0}", "ZeroDivisionError"),
        ("${1 +}", "SyntaxError"),
        ("% endfor", "endfor"),
    ],
)
def test_a_mistake_in_a_template_has_its_file_and_line(plant, template, line, cause):
    place = plant(template, line)
    fault = CliRunner().invoke(command, [*NAIVE, "--emit", "--target", "gpu"]).exception
    assert isinstance(fault, knn.KnnError)
    assert str(fault).startswith(place) and cause in str(fault)


def test_a_search_names_it_too(plant, trio):
    place = plant("gpu/naive.cl.mako", "${p.nonesuch}")
    with pytest.raises(knn.DeviceError, match=re.escape(place)):
        knn.Index([[0.0]], device="alpha", kernel="naive").search([[0.0]], 1)


def test_a_failed_build_shows_the_log_and_keeps_the_source(plant, trio):
    plant("gpu/naive.cl.mako", "first_slip(); second_slip = 1;")
    done = CliRunner().invoke(command, [*NAIVE, "--device", "alpha"])
    source, line = re.search(r"\(in (.*\.cl):(\d+),", str(done.exception)).groups()
    assert "first_slip" in Path(source).read_text().splitlines()[int(line) - 1]
    assert "second_slip" in done.output
    assert done.output == Path(source).with_suffix(".log").read_text()
