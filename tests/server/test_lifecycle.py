"""Starting, guarding and stopping `tailwatch serve`."""

import shutil
import signal
import socket
import subprocess

import psutil
import pytest

from tailwatch.control import POLICY_PATH, STATE_PATH
from tests.server.support import lookup, read_reply, serving
from tests.support.processes import free_port, has_ended, run_cli, wait_for


def assert_one_line(result, *phrases):
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    assert all(phrase in line for phrase in phrases), line


def test_errors_name_the_cause_and_the_cure(tmp_path, lookup_model):
    assert_one_line(run_cli("serve", tmp_path, "--port", free_port()), "no file", "Name an ONNX")
    (tmp_path / "model.onnx").write_text("not a model")
    ports = "--port", free_port(), "--grpc-port", free_port()
    broken = run_cli("serve", tmp_path, *ports, "--replicas", 2)
    assert_one_line(broken, "Cannot load", "Export the model")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        busy = run_cli("serve", lookup_model, "--port", taken.getsockname()[1])
    assert_one_line(busy, "in use", "--port")


def test_a_folder_with_tokens(tmp_path, lookup_model):
    (folder := tmp_path / "fraud").mkdir()
    shutil.copy(lookup_model, folder / "model.onnx")
    (config := tmp_path / "tailwatch.toml").write_text(
        "".join(
            f'[[token]]\nname = "{role}"\nrole = "{role}"\nsecret = "{role * 3}"\n'
            for role in ("viewer", "operator")
        )
    )
    viewer, operator = ({"authorization": f"Bearer {role * 3}"} for role in ("viewer", "operator"))
    with serving(folder, "--config", config, headers=viewer) as server:
        assert server.infer(lookup()).json()["model_name"] == "fraud"
        assert server.http.get(STATE_PATH, headers={"authorization": ""}).status_code == 401
        update = {"revision": server.state().revision, "policy": {}}
        assert server.http.put(POLICY_PATH, json=update).status_code == 403
        assert server.http.put(POLICY_PATH, json=update, headers=operator).status_code == 200


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_nothing_outlives_the_front(lookup_model, number):
    flags = "--otlp", f"http://127.0.0.1:{free_port()}"
    with serving(lookup_model, *flags, stderr=subprocess.PIPE) as server:
        family = psutil.Process(server.process.pid).children(recursive=True)
        server.set_policy(batching={"max_wait_ms": 700})
        with server.send(lookup()) as connection:
            wait_for(lambda: server.state().waiting, every_s=0.01)
            server.process.send_signal(number)
            if number != signal.SIGKILL:
                assert read_reply(connection)[0] == 200
                assert server.process.wait(20) == 0
        assert b"Traceback" not in server.process.communicate(timeout=20)[1]
        wait_for(lambda: all(map(has_ended, family)))
