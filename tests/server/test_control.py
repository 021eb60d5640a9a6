"""Live settings: patches, restarts, tokens, and registering with `tailwatch up`."""

import json

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tailwatch import api
from tailwatch.config import Serve, Target
from tailwatch.control import REGISTER_PATH, STATE_PATH
from tailwatch.errors import Conflict, UserError
from tailwatch.policy import Policy
from tailwatch_analyzer.remediation.registry import HELD_S, Registry
from tailwatch_server.catalog import catalog
from tailwatch_server.saved import LiveSettings, reconcile
from tests.server.support import lookup, serving
from tests.support.processes import TAILWATCH, free_port, running, wait_for
from tests.support.stack import started


def test_a_patch_changes_only_what_it_names(server):
    server.change({"batching": {"max_size": 8}, "max_queue": 9})
    state = server.change({"batching": {"max_wait_ms": 1}, "max_queue": None})
    assert state.policy == Policy(batching={"max_size": 8, "max_wait_ms": 1})
    assert server.change({"max_queue": 5}, dry_run=True).policy.max_queue == 5
    assert server.patch({"max_queue": 5}, revision=state.revision - 1).status_code == 409
    for change, cause in [
        ({"batching": {"size": 1}}, "policy.batching.size"),
        ({"fallback": {"enabled": True}}, "no fallback model"),
    ]:
        assert cause in server.patch(change).json()["error"]
    assert server.http.get(STATE_PATH, params={"model": "other"}).status_code == 404
    assert (server.state().revision, server.state().policy) == (state.revision, state.policy)


def test_changes_survive_a_kill_and_a_later_edit_wins(tmp_path, lookup_model):
    port, config = free_port(), tmp_path / "tailwatch.toml"
    config.write_text("[serve.policy]\nmax_queue = 10")
    flags = "--state-dir", tmp_path, "--config", config
    with serving(lookup_model, *flags, port=port) as server:
        before = server.change({"max_queue": 20, "deadline_ms": 500})
        server.process.kill()
    config.write_text("[serve.policy]\nmax_queue = 30")
    with serving(lookup_model, *flags, port=port) as server, serving(lookup_model, *flags) as other:
        state = server.state()
        assert (state.policy.max_queue, state.policy.deadline_ms) == (30, 500)
        assert state.revision == before.revision + 1
        assert (other.state().revision, other.state().policy.deadline_ms) == (1, 10_000)


def test_a_damaged_state_file_is_named(tmp_path, lookup_model):
    (entry,) = catalog(Serve(), lookup_model)
    LiveSettings(entry, tmp_path).path.write_text("{")
    with pytest.raises(UserError, match=r"lookup-.*json.*Delete that file"):
        LiveSettings(entry, tmp_path)


TREES = st.fixed_dictionaries(
    {"a": st.integers(0, 2), "b": st.fixed_dictionaries({"c": st.none() | st.integers(0, 2)})}
)


@settings(derandomize=True, deadline=None)
@given(TREES, TREES, TREES)
def test_reconciling_loses_no_change(then, now, live):
    assert reconcile(then, then, live) == live
    assert reconcile(then, now, then) == now
    assert reconcile(now, now, merged := reconcile(then, now, live)) == merged


def test_off_loopback_the_first_start_makes_tokens(tmp_path, lookup_model):
    port = free_port()
    (tmp_path / "tailwatch.toml").write_text("[serve]\nrequire_token = true")
    flags = "--host", "0.0.0.0", "--port", port, "--state-dir", tmp_path
    with (
        running(TAILWATCH, "serve", lookup_model, *flags, cwd=tmp_path),
        httpx.Client(base_url=f"http://127.0.0.1:{port}") as http,
    ):
        wait_for(lambda: http.get("/v2/health/ready").is_success, timeout_s=60)
        (file,) = tmp_path.glob("*/tokens.json")
        secrets = {token["role"]: token["secret"] for token in json.loads(file.read_text())}

        def statuses(role):
            headers = {"authorization": f"Bearer {secrets[role]}"} if role else {}
            infer = http.post("/v2/models/lookup/infer", content=lookup(), headers=headers)
            reads = [http.get(p, headers=headers) for p in ("/v2/models/lookup", STATE_PATH)]
            change = http.patch(STATE_PATH, json={"revision": 1}, headers=headers)
            return [reply.status_code for reply in (infer, *reads, change)]

        assert statuses(None) == [401, 401, 401, 401]
        assert statuses("ingest") == [200, 200, 403, 403]
        assert statuses("viewer") == [200, 200, 200, 403]
        assert statuses("operator") == [200, 200, 200, 200]


def test_a_server_registers_with_an_operators_token(tmp_path, lookup_model):
    def token(role, secret):
        return f'[[token]]\nname = "{role}"\nrole = "{role}"\nsecret = "{secret}"\n'

    viewer, operator, own = "v" * 16, "o" * 16, "s" * 16
    (config := tmp_path / "serve.toml").write_text(
        f'{token("viewer", own)}[serve]\nregister_token = "{operator}"'
    )
    tokens = token("viewer", viewer) + token("operator", operator)
    with started(tmp_path, tokens, token=operator) as stack:
        offer = {"service": "lookup", "url": stack.url}
        refused = httpx.put(stack.url + REGISTER_PATH, json=offer, auth=("", viewer))
        assert (refused.status_code, stack.client.status().targets) == (403, [])
        flags, headers = (
            ("--config", config, "--register", stack.url),
            {"authorization": f"Bearer {own}"},
        )
        with serving(lookup_model, *flags, headers=headers) as server:
            wait_for(lambda: stack.client.status().targets == ["lookup"])
            stack.client.act(api.ActionRequest(service="lookup", change={"max_queue": 7}))
            assert server.state().policy.max_queue == 7


def test_a_service_is_held_by_its_first_server_until_that_falls_silent():
    registry = Registry()
    first, second = (Target(service="fraud", url=f"http://127.0.0.1:{port}") for port in (1, 2))
    registry.add(first, 0)
    with pytest.raises(Conflict, match="already registered"):
        registry.add(second, HELD_S - 1)
    registry.add(second, HELD_S)
    assert registry.targets(HELD_S) == {"fraud": second}
