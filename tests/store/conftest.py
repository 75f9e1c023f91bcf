import pytest

import knn
from knn.store import folder


@pytest.fixture
def path(tmp_path):
    return tmp_path / "store"


@pytest.fixture(params=["in a folder", "in memory"])
def store(request, path):
    with knn.Store(path if request.param == "in a folder" else None) as store:
        yield store


@pytest.fixture
def often_rewritten(monkeypatch):
    """Makes every eighth changed record of a small store bring a rewrite."""
    monkeypatch.setattr(folder, "FEWEST_UNSAVED", 8)
    monkeypatch.setattr(folder, "REST_FACTOR", 0)
