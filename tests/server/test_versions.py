"""Several models and versions in one server."""

import os
import sys
from collections import Counter

import onnx
import psutil
import pytest

from tailwatch.config import Serve
from tailwatch.control import MODELS_PATH
from tailwatch.errors import UserError
from tailwatch_server.catalog import Source, catalog
from tests.server.support import lookup, serving, write_model
from tests.support.processes import wait_for


def put(folder, name="lookup"):
    folder.mkdir(parents=True, exist_ok=True)
    return write_model(folder, name).rename(folder / "model.onnx")


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    for version in ("2", "10"):
        put(root / "fraud" / version)
    write_model(root, "words")
    return root


@pytest.fixture(scope="module")
def server(repository):
    with serving(repository, name="fraud") as server:
        yield server


def only(version, *others):
    return {"versions": {"weights": {version: 1, **dict.fromkeys(others)}}}


def test_each_model_has_its_own_settings(server):
    assert server.infer(lookup()).json()["model_version"] == "10"
    wait_for(lambda: server.http.get("/v2/models/words/ready").is_success)
    server.change({"routing": "round_robin"})
    states = {each["model"]: each for each in server.http.get(MODELS_PATH).json()}
    assert states["fraud"]["policy"]["routing"] == "round_robin"
    assert states["words"]["policy"]["routing"] == "least_outstanding"
    server.set_policy()


@pytest.mark.parametrize("swaps", [1, pytest.param(20, marks=pytest.mark.slow)])
def test_a_swap_under_load_fails_no_request(server, swaps):
    with server.under_load(lookup()) as seen:
        for swap in range(swaps):
            new, old = ("2", "10") if swap % 2 == 0 else ("10", "2")
            leaving, before = server.state().replicas[0], seen[200, new]
            assert server.change(only(new, old)).loaded_versions == [new]
            wait_for(lambda new=new, before=before: seen[200, new] > before + 20)
            wait_for(lambda pid=leaving.pid: not psutil.pid_exists(pid))
    assert set(seen) == {(200, "2"), (200, "10")}


def test_split_shadow_and_unload(server):
    def versions(count):
        return Counter(server.infer(lookup()).json()["model_version"] for _ in range(count))

    def batches():
        lines = server.http.get("/metrics").text.splitlines()
        return next(float(x.split()[-1]) for x in lines if 'rows_count{model="fraud"}' in x)

    named = "/v2/models/fraud/versions/10/infer"
    server.set_policy(versions={"weights": {"2": 3, "10": 1}})
    assert versions(20) == {"2": 15, "10": 5}
    server.change({"versions": {"weights": {"10": 0}, "shadow": "10"}})
    before = batches()
    assert versions(20) == {"2": 20}
    wait_for(lambda: batches() > before + 20)
    assert server.http.post(named, content=lookup()).json()["model_version"] == "10"
    server.change({"versions": {"weights": {"10": None}, "shadow": None}})
    assert server.http.post(named, content=lookup()).status_code == 404


def test_a_version_that_cannot_serve_changes_nothing(server, repository):
    folder = repository / "fraud"
    put(folder / "other", "fixed")
    put(folder / "broken").write_text("not a model")
    (folder / "linked").symlink_to(put(repository / ".outside").parent)
    before = server.state()
    for version, cause in [
        ("other", "cannot take the requests"),
        ("broken", "Cannot load"),
        ("linked", "no version"),
        ("../.outside", "no version"),
    ]:
        reply = server.patch(only(version, *before.loaded_versions))
        assert (reply.status_code, cause in reply.json()["error"]) == (422, True), reply.text
    reply = server.patch(setup={"fallback_model": "../words.onnx"})
    assert "no file inside" in reply.json()["error"]
    wait_for(lambda: len(server.state().replicas) == 1)
    assert (server.state().revision, server.infer(lookup()).status_code) == (before.revision, 200)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux pins processes")
def test_new_resources_replace_the_replicas_under_load(server):
    core = max(os.sched_getaffinity(0))
    with server.under_load(lookup()) as seen:
        server.change(setup={"cpus": [core]})
        wait_for(lambda: len(server.state().replicas) == 1)
    assert {status for status, _ in seen} == {200}
    assert os.sched_getaffinity(server.state().replicas[0].pid) == {core}


def test_tables_take_what_they_leave_out_from_serve(repository):
    table = {"path": repository / "fraud", "name": "risk", "policy": {"max_queue": 7}}
    serve = Serve(threads=2, policy={"deadline_ms": 50}, model=[table])
    words, risk = catalog(serve, repository)
    assert (words.name, words.settings.policy.max_queue) == ("words", 4096)
    policy = risk.settings.policy
    assert (risk.name, risk.settings.threads) == ("risk", 2)
    assert (policy.max_queue, policy.deadline_ms) == (7, 50)
    with pytest.raises(UserError, match="Two models are called 'words'"):
        catalog(Serve(model=[table | {"name": "words"}]), repository)


def test_a_file_has_the_version_that_it_declares(tmp_path):
    model = onnx.load(file := put(tmp_path))
    model.model_version = 7
    onnx.save(model, file)
    put(tmp_path / "9")
    assert (Source(tmp_path).default_version, set(Source(tmp_path).versions())) == ("7", {"7", "9"})
