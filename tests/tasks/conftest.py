import pytest

from tests.support.commands import Commands


@pytest.fixture
def commands(tmp_path, monkeypatch, device, capfd):
    monkeypatch.chdir(tmp_path)
    return Commands(capfd)
