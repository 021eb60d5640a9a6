"""`tailwatch act` on a real `tailwatch up`, with a server that registers an https address."""

import json

import httpx
import pytest
import trustme
from typer.testing import CliRunner

from tailwatch import Client
from tailwatch.config import Target
from tailwatch.config.targets import Offer
from tailwatch.control import REGISTER_PATH
from tailwatch.errors import Unavailable, UserError
from tailwatch_analyzer.remediation.targets import Targets
from tailwatch_cli.main import app
from tests.server.support import write_model
from tests.support.processes import TAILWATCH, free_port, running, wait_for
from tests.support.stack import Stack


@pytest.fixture(scope="module")
def port():
    return free_port()


@pytest.fixture(scope="module")
def stack(tmp_path_factory, port):
    folder, authority = tmp_path_factory.mktemp("up"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "own")
    (folder / "serve.toml").write_text('[tls]\ncert = "own"\nkey = "own"')
    serve = "serve", write_model(folder, "lookup"), "--port", port, "--config", "serve.toml"
    stack = Stack(folder)
    (folder / "tailwatch.toml").touch()
    with (
        running(TAILWATCH, *serve, "--state-dir", "state", "--register", stack.url, cwd=folder),
        running(TAILWATCH, "up", *stack.flags, cwd=folder),
        Client(stack.url) as stack.client,
    ):
        wait_for(lambda: httpx.get(f"{stack.url}/readyz").is_success, timeout_s=90)
        wait_for(lambda: stack.client.status().targets, timeout_s=90)
        yield stack


@pytest.fixture
def act(stack):
    def run(*arguments):
        flags = ["--port", stack.port, "--config", stack.folder / "tailwatch.toml"]
        words = ["act", *map(str, [*arguments, *flags])]
        return CliRunner().invoke(app, words, catch_exceptions=False).output

    return run


def test_preview_apply_and_undo(act, stack):
    assert "batching.max_size" in act("lookup")
    change = "lookup", "batching.max_size=8", "routing=round_robin", "--expires", "2h"
    preview = act(*change)
    assert "routing: least_outstanding to round_robin; batching.max_size: 32 to 8" in preview
    assert (preview.endswith("--yes --revision 1.\n"), stack.client.actions()) == (True, [])
    for _ in range(2):
        action = json.loads(act(*change, "--yes", "--revision", 1, "--json"))
        assert (action["id"], action["status"]) == (1, "applied")
    assert "It expires at" in act("--show", 1)
    assert "batching.max_size: 8 to 32" in act("--undo", 1)
    assert "Cannot tell. The settings were changed again" in act("--show", 1, "--wait")
    assert "cannot tell, undone by 2" in act()


MISTAKES = {
    "Write KEY=VALUE": ["lookup", "routing"],
    "Write 90s": ["lookup", "max_queue=5", "--expires", "soon"],
    "cannot expire": ["lookup", "--restart", "replica-0", "--expires", "5m"],
    "only one of": ["lookup", "max_queue=5", "--undo", 1],
    "deadline_ms: Input should be a finite": ["lookup", "deadline_ms=NaN", "--yes"],
    "Out of range": ["lookup", "deadline_ms=1e999"],
    "cannot change 'other'": ["other", "max_queue=5"],
}


@pytest.mark.parametrize(("cure", "arguments"), MISTAKES.items())
def test_a_mistake_names_its_cure(act, cure, arguments):
    with pytest.raises(UserError, match=cure):
        act(*arguments)


def test_a_private_certificate_is_trusted_only_when_it_is_named(stack, port):
    where = {"service": "lookup", "url": f"https://127.0.0.1:{port}"}
    assert Targets([Target(**where, ca_file=stack.folder / "ca.pem")]).of("lookup").read().replicas
    with pytest.raises(Unavailable, match="Set ca_file"):
        Targets([Target(**where)]).of("lookup").read()
    with pytest.raises(UserError, match="Cannot use the ca_file"):
        Targets([Target(**where, ca_file=stack.folder / "serve.toml")])

    targets = Targets([])
    targets.register(Offer(**where, certificate=trustme.CA().cert_pem.bytes().decode()))
    with pytest.raises(Unavailable, match="CERTIFICATE_VERIFY_FAILED"):
        targets.of("lookup").read()
    for more, status in (({"ca_file": "ca.pem"}, 422), ({"certificate": "none"}, 400)):
        offer = where | {"service": "other"} | more
        assert httpx.put(stack.url + REGISTER_PATH, json=offer).status_code == status
