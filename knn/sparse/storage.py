"""Keeps sparse points in the file of a saved index, with each array as a matrix of one column."""

from typing import Any

import numpy as np

from knn.errors import file_error
from knn.formats.index_file import SPARSE, read_fields, write_fields
from knn.formats.output import open_output
from knn.metrics.base import Metric
from knn.sparse.rows import SparseRows
from knn.stored import Stored


def write_sparse(path: str, rows: SparseRows, metric: Metric) -> None:
    indices = rows.indices.view(np.uint32) if rows.indices.dtype == np.int32 else rows.indices
    parts: dict[str, Any] = {"points": rows.data, "indptr": rows.indptr, "indices": indices}
    parts |= {"shape": np.array(rows.shape, np.int64), "remainders": rows.remainders}
    arrays = {name: part[:, None] for name, part in parts.items() if part is not None}
    with open_output(path) as output:
        write_fields(output, Stored(arrays["points"], metric), SPARSE + metric.name, arrays)


def read_sparse(path: str) -> tuple[SparseRows, str]:
    """Returns the points, which are mapped and not yet checked, and the name of the metric."""
    fields, _ = read_fields(path)
    if not fields["metric"].startswith(SPARSE):
        raise file_error(path, None, "this is a dense index, which knn.Index.load opens")
    try:
        indptr, indices = (fields[name].astype(np.int64).ravel() for name in ("indptr", "indices"))
        data = fields["points"].ravel()
        n, d = map(int, fields["shape"].ravel())
        remainders = fields.get("remainders")
        if remainders is not None:
            remainders = remainders.astype(np.float64).reshape(len(data))
    except (KeyError, ValueError, AttributeError, OverflowError) as error:
        raise file_error(path, None, "the saved index is damaged") from error
    rows = SparseRows(indptr, indices, data, (n, d), remainders)
    return rows, fields["metric"].removeprefix(SPARSE)
