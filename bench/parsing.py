"""Times reading job files into float32 arrays, against Polars on the same files."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from bench import timing
from bench.jobs import FILES, JOBS, Job
from knn.errors import InputError
from knn.formats.job.file import open_job
from knn.runtime.devices import Selection

TARGET = 1.5
PLAIN = ("d3", "d16", "d128", "fashion")
STYLES = {  # of the job d16: number, separator and line end
    "%f, tabs, CRLF": ("%f", "\t", "\r\n"),
    "%.18e": ("%.18e", " ", "\n"),
    "repr, commas": ("%r", ",", "\n"),
}


def restyled(job: Job, style: str) -> Path:
    """The job in another style, with all the digits that a double has."""
    number, separator, end = STYLES[style]
    path = FILES / f"{job.name}-style{list(STYLES).index(style)}.in"
    if not path.exists():
        rng = np.random.default_rng(0)
        with open(draft := path.with_suffix(".draft"), "w", newline="") as file:
            file.write(f"{job.n} {job.d} 10 {job.q} {job.k}{end}")
            for row, values in enumerate(rng.normal(size=(job.n + job.q, job.d)).tolist()):
                label = [str(row % 10)] * (row < job.n)
                file.write(separator.join(label + [number % x for x in values]) + end)
        draft.replace(path)
    return path


def with_knn(path: Path) -> tuple[Any, Any, Any]:
    """The points, their labels and the queries."""
    job = open_job(str(path), Selection())
    return *job.points(), job.queries()


def with_polars(path: Path, job: Job, separator: str, kind: Any = pl.Float32) -> pl.DataFrame:
    """One pass, in which a query's last column is null. Making arrays is not charged to it."""
    schema = {str(column): kind for column in range(job.d + 1)}
    return pl.read_csv(
        path, has_header=False, skip_lines=1, separator=separator, schema=schema, quote_char=None
    )


def measure(path: Path, job: Job, separator: str) -> dict[str, float]:
    ours = with_knn(path)
    theirs = with_polars(path, job, separator, pl.Float64).cast(pl.Float32).to_numpy()
    np.testing.assert_array_equal(ours[1], theirs[: job.n, 0])
    np.testing.assert_array_equal(ours[0], theirs[: job.n, 1:])
    np.testing.assert_array_equal(ours[2], theirs[job.n :, :-1])
    del ours, theirs
    runs = {
        "knn": lambda: with_knn(path),
        "polars": lambda: with_polars(path, job, separator),
    }
    return {"bytes": path.stat().st_size, **timing.interleaved(runs, rounds=7)}


def late_fault(job: Job) -> dict[str, float]:
    """Seconds to refuse a letter on the last point's line, and to read the sound file."""
    sound, damaged = job.file(), FILES / "damaged.in"
    lines = sound.read_bytes().split(b"\n")
    lines[job.n] += b"x"
    damaged.write_bytes(b"\n".join(lines))

    def refuse() -> None:
        try:
            with_knn(damaged)
        except InputError as error:
            if f":{job.n + 1}: " in str(error):
                return
        sys.exit("the fault was not found on its line")

    runs = {"refused": refuse, "read": lambda: with_knn(sound)}
    seconds = timing.interleaved(runs, rounds=7)
    damaged.unlink()
    return {"line": job.n + 1, **seconds}


def files() -> Iterator[tuple[str, Path, Job, str]]:
    for name in PLAIN:
        yield name, JOBS[name].file(), JOBS[name], " "
    for style, (_, separator, _) in STYLES.items():
        yield f"d16 as {style}", restyled(JOBS["d16"], style), JOBS["d16"], separator


def table(record: dict[str, Any]) -> str:
    figures, rows = record["figures"], []
    for name, row in figures["files"].items():
        size, ours, theirs = row["bytes"], row["knn"], row["polars"]
        speeds = f"{ours * 1e3:.0f}", f"{size / ours / 1e9:.2f}", f"{theirs * 1e3:.0f}"
        rows.append((name, f"{size / 1e6:.0f}", *speeds, f"{theirs / ours:.1f}×"))
    head = "file", "MB", "knn, ms", "GB/s", "Polars, ms", "ratio"
    fault = figures["fault"]
    return (
        f"{timing.markdown(head, rows)}\n\n"
        f"A fault on line {fault['line']:,} of d3 is reported in {fault['refused'] * 1e3:.0f} ms, "
        f"where the sound file is read in {fault['read'] * 1e3:.0f} ms. "
        f"Polars {figures['polars']}; {record['device']}."
    )


def main() -> None:
    figures = {
        "files": {name: measure(*file) for name, *file in files()},
        "fault": late_fault(JOBS["d3"]),
        "polars": pl.__version__,
    }
    for name, row in figures["files"].items():
        timing.hold_to(TARGET, f"{name}'s ratio", row["polars"] / row["knn"])
    timing.save("parsing", figures)
    print(table({"figures": figures, "device": timing.machine()}))


if __name__ == "__main__":
    main()
