"""The guide's examples run, in order, and print what it shows."""

import doctest
import re
import shlex
import subprocess

from tests.support.programs import ROOT, command_line

BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def test_the_examples(tmp_path, monkeypatch, device):
    monkeypatch.chdir(tmp_path)
    blocks = BLOCK.findall((ROOT / "docs" / "guide.md").read_text())
    assert {kind for kind, _ in blocks} == {"pycon", "console"}
    names = {}
    for kind, text in blocks:
        if kind == "pycon":
            test = doctest.DocTestParser().get_doctest(text, names, "guide.md", None, 0)
            result = doctest.DocTestRunner().run(test, clear_globs=False)
            assert result.attempted and not result.failed
            names = test.globs
            continue
        for example in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
            line, _, expected = example.partition("\n")
            words = shlex.split(line)
            words = command_line(*words) if words[0].startswith("knn") else words
            done = subprocess.run(words, capture_output=True, text=True)
            assert (done.returncode, done.stdout) == (0, expected), done.stderr
