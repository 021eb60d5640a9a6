"""Each mistake ends in one line that names the cure."""

import socket

import pytest

from tailwatch_store.folder import Folder
from tests.support.processes import run_cli
from tests.support.stack import Stack


def complaint(folder, *arguments):
    done = run_cli(*arguments, cwd=folder)
    assert done.returncode == 1
    (line,) = done.stderr.splitlines()
    return line


@pytest.mark.parametrize("flag", ["--port", "--otlp-http-port", "--otlp-grpc-port"])
def test_a_busy_port(tmp_path, flag):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        line = complaint(tmp_path, "up", *Stack(tmp_path).flags, flag, taken.getsockname()[1])
    assert "the port is in use" in line
    assert line.endswith(f"choose another with {flag}.")


def test_a_bad_config_key(tmp_path):
    (tmp_path / "tailwatch.toml").write_text('[[slo]]\nservice = "fraud"\np99 = 20\n')
    assert "slo[0].p99 (did you mean p99_ms?)" in complaint(tmp_path, "up")


def test_a_data_folder_that_cannot_be_written(tmp_path):
    (tmp_path / "file").touch()
    line = complaint(tmp_path, "up", *Stack(tmp_path).flags, "--data", "file/data")
    assert "Cannot write to the data folder" in line
    assert "--data" in line


def test_a_data_folder_that_is_in_use(tmp_path):
    stack = Stack(tmp_path)
    with Folder(stack.data).claim():
        assert "Another tailwatch" in complaint(tmp_path, "up", *stack.flags)


def test_an_unknown_scenario(tmp_path):
    assert "cpu-contention" in complaint(tmp_path, "demo", "--scenario", "flood")
