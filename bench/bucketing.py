"""Batching up to a million pairs of lengths, beside the count of batches from a fixed grid."""

from functools import partial
from itertools import chain
from typing import Any

import click
import numpy as np

from bench.timing import interleaved, markdown, save
from knn.text import bucketed_batch_indices

SIZE, PADDING = 64, 3


def measure(count: int) -> dict[str, float]:
    random = np.random.default_rng(0)
    source = random.lognormal(3, 0.6, count)
    lengths = np.ceil([source, source * random.lognormal(0, 0.2, count)]).astype(int).T
    run = partial(bucketed_batch_indices, list(map(tuple, lengths.tolist())), SIZE, PADDING, 0)
    batches = run()
    assert sorted(chain.from_iterable(batches)) == list(range(count))
    assert all(len(b) <= SIZE and np.ptp(lengths[b], axis=0).max() <= PADDING for b in batches)
    _, cells = np.unique(lengths // (PADDING + 1), axis=0, return_counts=True)
    return {
        "pairs": count,
        "seconds": interleaved({"ours": run}, 3)["ours"],
        "batches": len(batches),
        "grid": int(np.ceil(cells / SIZE).sum()),
        "full": -(-count // SIZE),
    }


def table(record: dict[str, Any]) -> str:
    forms = "{pairs:,}", "{seconds:.3f}", "{batches:,}", "{grid:,}", "{full:,}"
    rows = [[form.format(**row) for form in forms] for row in record["figures"]]
    return markdown(["pairs", "seconds", "batches", "from a fixed grid", "if all were full"], rows)


@click.command(help=__doc__)
def main() -> None:
    figures = [measure(count) for count in (10_000, 100_000, 1_000_000)]
    save("bucketing", figures)
    print(table({"figures": figures}))


if __name__ == "__main__":
    main()
