"""The examples of the README and the guide run as typed, in order, and print what is shown."""

import doctest
import re
import shlex
import shutil
import subprocess

import pytest

from tests.support.programs import ROOT, command_line

BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/guide.md",
        "docs/sparse.md",
        "docs/tables.md",
        "docs/precision.md",
        "docs/emit.md",
        "docs/course.md",
    ],
)
def test_the_examples(page, tmp_path, monkeypatch, device):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    blocks = BLOCK.findall((ROOT / page).read_text())
    assert blocks and {kind for kind, _ in blocks} <= {"pycon", "console"}
    names = {}
    for kind, text in blocks:
        if kind == "pycon":
            test = doctest.DocTestParser().get_doctest(text, names, page, None, 0)
            result = doctest.DocTestRunner().run(test, clear_globs=False)
            assert result.attempted and not result.failed
            names = test.globs
            continue
        for example in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
            line, _, expected = example.partition("\n")
            words = shlex.split(line.removeprefix("build/"))
            words = command_line(*words) if words[0].startswith("knn") else words
            done = subprocess.run(words, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr
            assert doctest.OutputChecker().check_output(expected, done.stdout, doctest.ELLIPSIS)
