"""The commands of `knn-gen` that make and judge jobs, and list kernels, devices and the cache."""

import re
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import click
import numpy as np

from codegen import kernels as table
from codegen.shape import ceil_div, clamp
from knn.cli import options
from knn.errors import DeviceError, file_error
from knn.formats.input import as_text, name_of, open_input
from knn.formats.job.file import open_job
from knn.formats.job.outline import HEADER_RANGES, Header
from knn.formats.output import open_output
from knn.limits import MAX_NUMBER_CHARACTERS
from knn.runtime import cache as binaries
from knn.runtime import health
from knn.runtime.devices import Selection
from knn.runtime.folders import cache_folders, own_folder
from knn.runtime.listing import all_devices
from knn.system.cores import cores
from knn.tasks import synthetic
from knn.tasks.judge import Judge, Wrong
from knn.tasks.progress import ProgressBar

RANGES = {name: click.IntRange(*ends) for name, ends in HEADER_RANGES.items()}
SHOWN = 10  # wrong lines
LABEL = re.compile(r"\s*\+?([0-9]{1,18})\s*")


@click.command()
@click.argument("out")
@click.option("--n", type=RANGES["n"], metavar="N", required=True, help="Training points.")
@click.option("--q", type=RANGES["q"], metavar="Q", required=True, help="Queries.")
@options.d(required=True, help="Dimensions.")
@options.k(required=True, help="Neighbours.")
@click.option("--labels", type=RANGES["l"], metavar="L", default=10, show_default=True)
@click.option(
    "--data", type=click.Choice(list(synthetic.KINDS)), default="uniform", show_default=True
)
@click.option("--seed", type=click.IntRange(0), metavar="S", default=0, show_default=True)
def job(out: str, n: int, q: int, d: int, k: int, labels: int, data: str, seed: int) -> None:
    """Write a job with random points and labels. OUT may be `-`."""
    if k > n:
        raise click.UsageError(f"--k is {k:,}, but there are only {n:,} points.")
    blocks = synthetic.blocks(data, np.random.default_rng(seed), n + q, d)
    rng = np.random.default_rng(seed + 1)
    header = Header(n, d, labels, q, k)
    texts = synthetic.job_text(header, blocks, lambda size: rng.integers(0, labels, size))
    with open_output(out) as output, ProgressBar(n + q + 1, "lines") as progress:
        for text in texts:
            output.write(text)
            progress.advance(text.count(b"\n"))


@click.command()
@click.argument("source", metavar="IN")
@click.argument("answer", metavar="OUT")
@click.pass_context
def check(context: click.Context, source: str, answer: str) -> None:
    """Judge any program's output for a job, in float64 and without the kernels.

    Any choice among neighbours that tie within rounding is right. The status is 0 if every
    label is right, and otherwise 1.
    """
    if source == answer == "-":
        raise click.UsageError("Only one of IN and OUT can be standard input.")
    file = open_job(source, Selection().without_devices())
    q, name = file.header.q, name_of(answer)
    given = np.array(_labels(answer, q), np.int64)
    judge, queries = Judge(*file.points(), file.header.k), file.queries()
    size = clamp(ceil_div(q, cores()), 1, judge.batch)
    order = queries[:, judge.axis].argsort()

    def batch(first: int) -> list[Wrong]:
        rows = order[first : first + size]
        found = judge.wrong(queries[rows], given[rows])
        progress.advance(size)
        return [each._replace(query=int(rows[each.query])) for each in found]

    with ProgressBar(q) as progress, ThreadPoolExecutor(cores()) as threads:
        wrong = [each for found in threads.map(batch, range(0, q, size)) for each in found]
    for query, right, has_ties in sorted(wrong)[:SHOWN]:
        ties = ", and no choice among the tied neighbours gives it" if has_ties else ""
        click.echo(f"{name}:{query + 1}: {given[query]} is wrong{ties}; the vote gives {right}")
    click.echo(f"{name}: {q - len(wrong):,} of {q:,} labels are right")
    context.exit(1 if wrong else 0)


def _labels(path: str, q: int) -> list[int]:
    """Reads q labels, one from each line. Blank lines may follow the last."""
    labels: list[int] = []
    with open_input(path) as source:
        text = as_text(source.stream, source.encoding())
        lines = iter(lambda: text.readline(MAX_NUMBER_CHARACTERS), "")
        for line in islice(lines, q):
            if match := LABEL.fullmatch(line):
                labels.append(int(match[1]))
            elif line.strip() or any(map(str.strip, lines)):
                cause = f"a line must hold one label, not {line.strip()[:40]!r}"
                raise file_error(source.name, len(labels) + 1, cause)
        if len(labels) < q:
            raise file_error(source.name, None, f"it ends after {len(labels):,} of {q:,} labels")
        if any(map(str.strip, lines)):
            raise file_error(source.name, q + 1, f"more lines than the job's {q:,} queries")
    return labels


@click.command()
def kernels() -> None:
    """List the search kernels.

    Each is written for one kind of device, but gives the same answer on any. A GPU's
    kernel does not run on `native`.
    """
    _table([(kernel.name, kernel.kind, kernel.summary) for kernel in table.kernels()])


@click.command()
def devices() -> None:
    """List the devices, best first, and try each."""
    faults = [health.fault(device) for device in all_devices()]
    for number, (device, fault) in enumerate(zip(all_devices(), faults, strict=True)):
        size = f"{device.cores} compute units, {device.memory / 2**30:.1f} GiB"
        described = f"{device.name}  ({size}, {device.platform} {device.driver})"
        click.echo(f"{number}  {device.target.kind}  {described}")
        if fault:
            click.echo(f"   unusable: {fault}\n   to do: {health.remedy(fault)}")
    for fault in health.driver_faults():
        click.echo(f"-  {fault}")
    if all(faults):
        raise DeviceError(Selection("auto").why_none)


@click.command()
@click.argument("action", type=click.Choice(["list", "clear"]), default="list")
def cache(action: str) -> None:
    """List the cached binaries, or clear the user's own."""
    if action == "clear":
        click.echo(f"removed {binaries.clear()} binaries from {own_folder()}")
        return
    capacity = binaries.CAPACITY_BYTES >> 20
    for folder in cache_folders():
        here = binaries.entries(folder)
        size = sum(len(entry.binary) for entry in here) / 2**20
        room = f"of {capacity} MiB" if folder == own_folder() else "MiB, read-only"
        click.echo(f"{folder}: {len(here)} binaries, {size:.1f} {room}")
        _table([(f"  {e.label}", f"{len(e.binary) >> 10:>5} KiB", e.device) for e in here])


def _table(rows: list[tuple[str, str, str]]) -> None:
    width = max((len(row[0]) for row in rows), default=0)
    for name, *rest in rows:
        click.echo("  ".join((name.ljust(width), *rest)))
