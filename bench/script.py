"""`python script.py PEER IN OUT`: the job as a Python user would best write it."""

import sys

import numpy as np
import polars as pl
from peers import PEERS

peer, source, destination = sys.argv[1:]
with open(source) as file:
    n, d, labels, q, k = map(int, file.readline().split())

# One pass, in which a query's last column is null.
schema = {str(column): pl.Float32 for column in range(d + 1)}
rows = pl.read_csv(
    source, has_header=False, skip_lines=1, separator=" ", schema=schema, quote_char=None
)
known = rows[:n, 0].to_numpy().astype(np.int64)
points, queries = rows[:n, 1:].to_numpy(order="c"), rows[n:, :d].to_numpy(order="c")

_, nearest = PEERS[peer].search(points, queries, k)
cells = known[nearest.reshape(q, k)] + labels * np.arange(q)[:, None]
votes = np.bincount(cells.ravel(), minlength=q * labels).reshape(q, labels)
pl.DataFrame({"label": votes.argmax(axis=1)}).write_csv(destination, include_header=False)
