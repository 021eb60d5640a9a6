import pytest
from fastapi.testclient import TestClient

from tailwatch import Client
from tailwatch_analyzer.api.app import create_app
from tests.analyzer.made_up import Rig
from tests.server.support import serving, write_model


@pytest.fixture(scope="session")
def fraud_server(tmp_path_factory):
    """Two replicas of version 2. Version 1 and a fallback are there to be loaded."""
    home = tmp_path_factory.mktemp("models") / "fraud"
    for version in ("1", "2"):
        (home / version).mkdir(parents=True)
        write_model(home / version, "lookup").rename(home / version / "model.onnx")
    write_model(home, "lookup").rename(home / "fallback.onnx")
    with serving(home, "--replicas", 2) as server:
        yield server


@pytest.fixture
def server(fraud_server):
    fraud_server.set_policy()
    fraud_server.wait_until_ready()
    return fraud_server


@pytest.fixture
def rig(tmp_path, server):
    return Rig(tmp_path, target=[{"service": "fraud", "url": f"http://127.0.0.1:{server.port}"}])


@pytest.fixture
def client(rig):
    return Client("http://127.0.0.1", http=TestClient(create_app(rig.analyzer, None)))
