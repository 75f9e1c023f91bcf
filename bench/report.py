"""Measures the ladder and its techniques, and renews the tables and the chart that show them."""

import json
import re
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click

from bench.timing import RESULTS

ROOT = Path(__file__).parent.parent
# A hand-in has it beside the source, and not within.
REPORT = (ROOT if (ROOT / "report.md").exists() else ROOT.parent) / "report.md"
GPU_PAGE = ROOT / "docs" / "gpu.md"
TABLE = re.compile(r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def load(name: str, results: Path = RESULTS) -> dict[str, Any] | None:
    """What `bench.timing.save` kept for a benchmark, if it has run."""
    path = results / f"{name}.json"
    return json.loads(path.read_text()) if path.exists() else None


def filled(document: str, results: Path = RESULTS) -> str:
    """A document in which each table is what `bench/NAME.py` makes of its record."""

    def fill(match: re.Match[str]) -> str:
        opening, name, closing = match.groups()
        if "<!-- table:" in match[0][len(opening) :]:
            raise click.ClickException(f"the table {name} has no <!-- end -->")
        if (record := load(name, results)) is None:
            return f"{opening}Not measured: run `python -m bench.{name}`.\n{closing}"
        table = import_module(f"bench.{name}").table(record).strip()
        if record["device"] not in table:
            table += f"\n\nMeasured on {record['device']}, {record['date']}."
        return f"{opening}{table}\n{closing}"

    return TABLE.sub(fill, document)


def refill(*paths: Path) -> None:
    for path in paths:
        old = path.read_text(encoding="utf-8")
        if (new := filled(old)) != old:
            path.write_text(new, encoding="utf-8")
            print(f"updated {path.name}")


def renew_report() -> None:
    refill(REPORT, GPU_PAGE)
    if not find_spec("matplotlib"):
        print("The chart is out of date: with matplotlib, run `make report ARGS=--kept`.")
    elif record := load("ladder"):
        import_module("bench.chart").draw(record, ROOT / "docs" / "ladder.png")


@click.command(help=__doc__)
@click.option(
    "--tables", is_flag=True, help="Only refill all pages' tables, from the figures kept."
)
@click.option("--kept", is_flag=True, help="Renew the report and its chart, without a run.")
def main(tables: bool, kept: bool) -> None:
    if tables:
        return refill(*sorted({REPORT, *ROOT.glob("*.md"), *ROOT.glob("docs/*.md")}))
    if not kept:
        import_module("bench.ladder").run()
        import_module("bench.techniques").run()
    renew_report()


if __name__ == "__main__":
    main()
