"""The promise, checked in float64 or better on the user's own values, and data that tries it."""

import math

import numpy as np

PROMISE = 1e-4


def true_distances(points, queries, metric="euclidean", p=None):
    """A row for each query. 64-bit integers are subtracted exactly."""
    points, queries = (np.asarray(rows).astype(np.longdouble) for rows in (points, queries))
    p = {"manhattan": 1, "chebyshev": math.inf}.get(metric, p or 2)
    if metric == "cosine":
        zero = ~queries.any(axis=1)[:, None] | ~points.any(axis=1)
        points, queries = (
            rows / np.maximum(_lengths(rows, 2), math.ulp(0))[:, None] for rows in (points, queries)
        )
    lengths = np.array([_lengths(points - query, p) for query in queries])
    return np.where(zero, 1, lengths**2 / 2) if metric == "cosine" else lengths


def _lengths(rows, p):
    sizes = np.abs(rows)
    largest = sizes.max(axis=1)
    if p == math.inf:
        return largest
    ratios = (sizes / np.where(largest > 0, largest, 1)[:, None]).astype(np.float64)
    return largest * (ratios**p).sum(axis=1) ** (1 / p)


def check(found, true, noise=0.0):
    """No neighbour is farther than promised, and each distance is its row's own."""
    distances, rows = found
    assert all(len(set(row)) == len(row) for row in rows.tolist())
    own, best = np.take_along_axis(true, rows, 1), np.sort(true)[:, : rows.shape[1]]
    wrong = (own > best * (1 + PROMISE) + noise).any(axis=1)
    assert not wrong.any(), f"{wrong.sum()} of {len(wrong)} queries have a wrong neighbour"
    with np.errstate(over="ignore", under="ignore"):
        np.testing.assert_allclose(distances, own.astype(np.float32), PROMISE, noise + 1e-44)


def awkward_rows(rng, count, d):
    """Groups of rows at their own offsets and scales, with copies and fill values, of any type."""
    dtype = rng.choice(["f8", "f8", "f8", "f4", "f4", "i8", "u8", "i4"])
    lowest, highest = {"f8": (-300, 30), "f4": (-40, 30), "i4": (0, 8)}.get(dtype, (0, 17))
    lowest = rng.choice([lowest, max(lowest, -8)])
    groups = rng.choice([1, 2, 3, 40])
    offsets = rng.normal(size=(groups, d)) * 10 ** rng.uniform(lowest, highest, (groups, 1))
    offsets *= rng.random((groups, d)) < rng.choice([0, 0.5, 1])
    sizes = np.abs(offsets).max(axis=1, keepdims=True) * 10 ** rng.uniform(-17, 0, (groups, 1))
    sizes = np.where(sizes > 0, sizes, 10 ** rng.uniform(lowest, highest, (groups, 1)))
    spread = rng.normal(size=(count, d)) if rng.random() < 0.7 else rng.integers(-2, 3, (count, d))
    group = rng.integers(0, groups, count)
    if dtype[0] == "f":
        rows = (offsets[group] + sizes[group] * spread).astype(dtype)
    else:
        rows = offsets[group].astype("i8") + (np.maximum(sizes, 9)[group] * spread).astype("i8")
        rows = (np.abs(rows) if dtype == "u8" else rows).astype(dtype)
    fills = [1e30, -3e38, -9999, 0] if dtype[0] == "f" else [np.iinfo(dtype).max, 0]
    rows[rng.random(rows.shape) < rng.choice([0, 0, 0.06, 0.5])] = fills[rng.integers(len(fills))]
    copies = rng.random(count) < rng.choice([0, 0.1, 0.9])
    rows[copies] = rows[rng.integers(0, rng.choice([2, count]), copies.sum())]
    return rows
