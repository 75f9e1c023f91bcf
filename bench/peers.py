"""The other exact searches, each at its best."""

import os
from collections.abc import Callable
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

CORES = len(os.sched_getaffinity(0))


def best_environment() -> dict[str, str]:
    """FAISS's OpenBLAS takes a recent AMD processor for an old one, unless it is told."""
    flags = ""
    with suppress(OSError):
        flags = Path("/proc/cpuinfo").read_text()
    core = "SkylakeX" if " avx512f " in flags else "Haswell" if " avx2 " in flags else ""
    environment = {name: value for name, value in os.environ.items() if name != "OPENBLAS_L2_SIZE"}
    return environment | ({"OPENBLAS_CORETYPE": core} if core else {})


def onedal(algorithm: str) -> Callable[..., Any]:
    def search(points: Any, queries: Any, k: int) -> Any:
        from sklearnex.neighbors import NearestNeighbors

        return NearestNeighbors(n_neighbors=k, algorithm=algorithm).fit(points).kneighbors(queries)

    return search


def scikit_learn(algorithm: str) -> Callable[..., Any]:
    def search(points: Any, queries: Any, k: int) -> Any:
        from sklearn.neighbors import NearestNeighbors

        index = NearestNeighbors(n_neighbors=k, algorithm=algorithm, n_jobs=CORES)
        return index.fit(points).kneighbors(queries)

    return search


def faiss_flat(points: Any, queries: Any, k: int) -> Any:
    import faiss

    return faiss.knn(queries, points, k)


def faiss_products(points: Any, queries: Any, k: int) -> Any:
    import faiss

    return faiss.knn(queries, points, k, faiss.METRIC_INNER_PRODUCT)


def pykdtree(points: Any, queries: Any, k: int) -> Any:
    from pykdtree.kdtree import KDTree

    return KDTree(points).query(queries, k)


def ckdtree(points: Any, queries: Any, k: int) -> Any:
    from scipy.spatial import cKDTree

    return cKDTree(points, balanced_tree=False).query(queries, k, workers=CORES)


class Peer(NamedTuple):
    package: str
    search: Callable[..., Any]  # (points, queries, k) -> (distances, rows)
    most_dimensions: int = 1 << 30
    needs_unit_vectors: bool = False


_ALL = {
    "oneDAL": Peer("sklearnex", onedal("brute")),
    "oneDAL tree": Peer("sklearnex", onedal("kd_tree"), 64),
    "FAISS": Peer("faiss", faiss_flat),
    "FAISS by products": Peer("faiss", faiss_products, needs_unit_vectors=True),
    "pykdtree": Peer("pykdtree", pykdtree, 127),
    "cKDTree": Peer("scipy", ckdtree, 256),
    "scikit-learn": Peer("sklearn", scikit_learn("brute")),
    "scikit-learn tree": Peer("sklearn", scikit_learn("kd_tree"), 64),
}
PEERS = {name: peer for name, peer in _ALL.items() if find_spec(peer.package)}
