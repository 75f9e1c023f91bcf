"""The command `knn-gen check`, which judges a program's output for a job file."""

import re
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import click
import numpy as np

from codegen.shape import ceil_div, clamp
from knn.errors import file_error
from knn.formats.input import as_text, name_of, open_input
from knn.formats.job.file import open_job
from knn.limits import MAX_NUMBER_CHARACTERS
from knn.runtime.devices import Selection
from knn.system.cores import cores
from knn.tasks.judge import Judge, Wrong
from knn.tasks.progress import ProgressBar

SHOWN = 10  # wrong lines
LABEL = re.compile(r"\s*\+?([0-9]{1,18})\s*")


@click.command("check")
@click.argument("source", metavar="IN")
@click.argument("answer", metavar="OUT")
@click.pass_context
def command(context: click.Context, source: str, answer: str) -> None:
    """Judge any program's output for a job, in float64 and without the kernels.

    Any choice among neighbours that tie within rounding is right. The status is 0 if every
    label is right, and otherwise 1.
    """
    if source == answer == "-":
        raise click.UsageError("Only one of IN and OUT can be standard input.")
    job = open_job(source, Selection().without_devices())
    q, name = job.header.q, name_of(answer)
    given = np.array(_labels(answer, q), np.int64)
    judge, queries = Judge(*job.points(), job.header.k), job.queries()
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
