"""Replicas that fork, freeze, hang, or are signalled behind the front's back."""

import os
import signal
import subprocess
import sys

import numpy as np
import psutil
import pytest

from tailwatch_server.protocol import ModelFailed
from tailwatch_server.python_model import PythonModel
from tests.server.echo import write_class
from tests.server.support import outputs, puppet, read_reply, serving, write_puppet
from tests.support.processes import has_ended, wait_for

FORKS = """
    import ctypes, multiprocessing, pathlib
    from concurrent.futures import ProcessPoolExecutor

    class Model:
        inputs = outputs = {"x": ("FP32", [-1, 1])}
        example = {"x": [[0.0]]}

        def __init__(self):
            self.pool = ProcessPoolExecutor(1, multiprocessing.get_context("fork"))

        def predict(self, inputs):
            if (inputs["x"] == 77).any():
                pathlib.Path(__file__).with_name("stuck").touch()
                ctypes.PyDLL(None).sleep(600)  # With the GIL.
            return self.pool.submit(dict, inputs).result()
"""
HANGS_ONCE = """
    import pathlib, time

    class Model:
        inputs = outputs = {"x": ("FP32", [-1, 1])}

        def __init__(self):
            if (flag := pathlib.Path(__file__).with_name("hang")).exists():
                flag.unlink()
                time.sleep(600)

        def predict(self, inputs):
            return inputs
"""


def family(pid):
    return psutil.Process(pid).children(recursive=True)


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux signals on a closed pipe.")
def test_what_a_model_forks_neither_hides_a_death_nor_outlives_one(tmp_path):
    with serving(folder := write_class(tmp_path / "forks", FORKS)) as server:
        (worker,) = family(pid := server.state().replicas[0].pid)
        os.kill(pid, signal.SIGKILL)
        wait_for(lambda: has_ended(worker))
        wait_for(lambda: (now := server.state().replicas[0]).ready and now.pid != pid)
        everyone = family(server.process.pid)
        with server.send(puppet(77)):
            wait_for((folder / "stuck").exists)
            server.process.kill()
            wait_for(lambda: all(map(has_ended, everyone)))


def test_a_replica_that_hangs_while_it_loads_is_replaced(tmp_path):
    folder = write_class(tmp_path / "hangs", HANGS_ONCE)
    (config := tmp_path / "tailwatch.toml").write_text("[serve]\nload_timeout_s = 3\n")
    (folder / "hang").touch()
    with serving(folder, "--config", config, stderr=subprocess.PIPE) as server:
        assert server.infer(puppet()).status_code == 200
        server.process.terminate()
        assert b"raise serve.load_timeout_s" in server.process.communicate(timeout=20)[1]


def test_a_frozen_replica_and_then_sigterm_for_every_process(tmp_path):
    with serving(folder := write_puppet(tmp_path / "puppet"), "--replicas", 2) as server:
        frozen, well = server.state().replicas
        os.kill(frozen.pid, signal.SIGSTOP)
        for _ in range(2):
            assert outputs(server.infer(puppet(0)).json())["pid"] == [well.pid]
        assert not server.state().replicas[0].ready
        os.kill(frozen.pid, signal.SIGCONT)
        wait_for(lambda: server.state().replicas[0].ready)

        server.set_policy(routing="round_robin", deadline_ms=60_000)
        (folder / "hold").touch()
        with server.send(puppet(1)) as short, server.send(puppet(60_000)) as endless:
            wait_for(lambda: len(list(folder.glob("ran-*"))) == 2)
            for process in [server.process, *family(server.process.pid)]:
                process.terminate()
            (folder / "hold").unlink()
            status, reply = read_reply(short)
            assert status == 200 and outputs(reply)["pid"][0] in (frozen.pid, well.pid)
            assert read_reply(endless)[0] == 503
        assert server.process.wait(20) == 0


def test_the_log_of_an_error_holds_nothing_of_the_request(tmp_path, caplog, monkeypatch):
    source = """
        class Model:
            inputs = outputs = {"x": ("INT64", [-1])}

            def predict(self, inputs):
                return {}[f"card-{inputs['x'][0]}"]
    """
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setitem(sys.modules, "model", None)
    model = PythonModel(write_class(tmp_path, source) / "model.py", None)
    with pytest.raises(ModelFailed):
        model.run([np.array([4111])])
    assert "KeyError" in caplog.text and "in predict" in caplog.text
    assert "card-4111" not in caplog.text
