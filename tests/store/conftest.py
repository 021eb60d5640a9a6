import pytest

from tailwatch_store.folder import Folder
from tailwatch_store.queries import Telemetry


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "data").mkdir()
    return Folder(tmp_path / "data")


@pytest.fixture
def telemetry(folder):
    return Telemetry(folder)
