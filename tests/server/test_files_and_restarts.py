"""Model files that change under a running server, and saved settings that no longer hold."""

import asyncio
import json

import pytest

from tailwatch.config import Serve
from tailwatch.control import Setup
from tailwatch.errors import UserError
from tailwatch.policy import Policy
from tailwatch_server.catalog import catalog
from tailwatch_server.saved import LiveSettings
from tests.server.support import outputs, serving, tensor, write_graph
from tests.support.processes import free_port, wait_for

ONES = json.dumps({"inputs": [tensor("x", "FP32", [[1, 1]])]}).encode()


def put(file, factor, width=2):
    file.parent.mkdir(parents=True, exist_ok=True)
    shapes = f"(float[N, {width}] x) => (float[N, {width}] y)"
    return write_graph(file, f"{shapes} <float k = {{{factor}}}> {{ y = Mul(x, k) }}")


def factor(server):
    return outputs(server.infer(ONES).raise_for_status().json())["y"][0]


def refusal(reply):
    assert reply.status_code == 422, reply.text
    return reply.json()["error"]


@pytest.fixture
def folder(tmp_path):
    return put(tmp_path / "fraud/1/model.onnx", 1).parents[1]


def restarted(folder, **config):
    (entry,) = catalog(Serve(**config), folder)
    return LiveSettings(entry, folder.parent / "state")


def change(settings, **policy):
    asyncio.run(settings.save(Policy(**policy), Setup()))


def test_files_change_under_a_server_and_it_restarts(folder, tmp_path):
    port, flags = free_port(), ("--state-dir", tmp_path / "state")
    (fallback := folder / "fallback.onnx").write_text("half a file")
    with serving(folder, *flags, port=port) as server:
        # A broken fallback refuses only the change that needs it.
        assert not server.change({"max_queue": 9}).has_fallback_model
        assert "Cannot load" in refusal(server.patch({"fallback": {"enabled": True}}))
        for each in (7, 8):
            put(fallback, each)
            server.change({"fallback": {"enabled": True, "always": True}})
            assert factor(server) == each
        for spoil in (lambda: put(fallback, 9, width=3), lambda: fallback.write_text("half")):
            spoil()
            server.change({"max_queue": 10})
            assert factor(server) == 8

        put(folder / "2/model.onnx", 2)
        assert "cannot be the shadow" in refusal(server.patch({"versions": {"shadow": "1"}}))
        server.change({"versions": {"shadow": "2"}})

    with serving(folder, *flags, port=port) as server:
        wait_for(lambda: not server.state().policy.fallback.enabled)
        policy = server.state().policy
        assert (factor(server), policy.versions.shadow, policy.max_queue) == (1, "2", 10)

        server.change({"versions": {"shadow": None}})
        put(folder / "1/model.onnx", 5, width=3)
        assert "has changed" in refusal(server.patch(setup={"threads": 2}))
        assert factor(server) == 1
        server.change(setup={"threads": 2}, force=True)
        assert server.infer(ONES).status_code == 400


def test_a_trial_never_promotes_a_version(folder):
    settings = restarted(folder)
    put(folder / "2/model.onnx", 2)
    change(settings, versions={"shadow": "2"})
    put(folder / "3/model.onnx", 3)
    settings = restarted(folder)
    assert settings.default_version == "1"
    change(settings)
    assert restarted(folder).default_version == "1"
    assert restarted(folder, policy={"versions": {"shadow": "3"}}).default_version == "2"


def test_other_changes_hold_no_version_back(folder):
    change(restarted(folder), max_queue=9)
    put(folder / "2/model.onnx", 2)
    assert restarted(folder).default_version == "2"


def test_a_live_shadow_that_is_the_last_version_serves(folder):
    settings = restarted(folder)
    change(settings, versions={"shadow": "2"})
    (folder / "1").rename(folder / "2")
    settings = restarted(folder)
    assert (settings.default_version, settings.policy.versions.shadow) == ("2", None)


def test_only_the_live_key_that_clashes_is_dropped(folder, caplog):
    scaling = {"replicas": 1, "max_replicas": 2, "spares": 1, "queue_per_replica": 9}
    change(restarted(folder), scaling=scaling)
    after = restarted(folder, replicas=3)
    assert after.policy == Policy(scaling=scaling | {"replicas": 3, "max_replicas": None})
    assert "drops its live policy.scaling.max_replicas" in caplog.text
    assert after.revision == restarted(folder, replicas=3).revision == 3


def test_a_clash_within_the_config_is_still_an_error(folder):
    with pytest.raises(UserError, match="max_replicas"):
        restarted(folder, replicas=3, policy={"scaling": {"max_replicas": 2}})
