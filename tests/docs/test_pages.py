"""The pages agree with the tree and with the kept figures."""

import re

import pytest

from bench import report
from bench.jobs import JOBS
from tests.support.programs import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_the_files_that_are_named_exist(page):
    text = page.read_text(encoding="utf-8").partition("## Adding a metric")[0]
    for file, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", text):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]
    for path in re.findall(r"[\w/]+/[\w.]+\.(?:py|mako)\b", text):
        assert (ROOT / path).exists() or (ROOT / "knn" / path).exists(), path


def test_the_readme_repeats_the_kept_figures():
    search, program = report.load("search")["figures"]["jobs"], report.load("program")["figures"]
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    for name in ("d3", "d8", "d30", "d128", "fashion"):
        job = JOBS[name]
        ratios = [
            min(run["peers"].values()) / run["seconds"] for run in (search[name], program[name])
        ]
        (row,) = re.findall(rf"^\| {job.n:,} \| {job.q:,} \| {job.d} \|.*", readme, re.MULTILINE)
        assert row.endswith("| {:.1f}× | {:.1f}× |".format(*ratios))
