import pytest

from tests.server.support import serving, write_model


@pytest.fixture(scope="session")
def lookup_model(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("model"), "lookup")


@pytest.fixture(scope="module")
def shared_server(lookup_model):
    with serving(lookup_model, "--replicas", 2) as server:
        yield server


@pytest.fixture
def server(shared_server):
    shared_server.wait_until_ready()
    shared_server.set_policy()
    return shared_server
