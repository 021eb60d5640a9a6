"""Real processes for tests."""

import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil

TAILWATCH = str(Path(sys.executable).with_name("tailwatch"))

_handed_out = set()


def free_port():
    while True:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        if port not in _handed_out:
            _handed_out.add(port)
            return port


def wait_for(check, timeout_s=30, every_s=0.1):
    """Return the first true result of `check`. A server that is not up yet counts as false."""
    deadline = time.monotonic() + timeout_s
    while True:
        with suppress(httpx.TransportError):
            if result := check():
                return result
        assert time.monotonic() < deadline, f"still false after {timeout_s} s: {check}"
        time.sleep(every_s)


@contextmanager
def running(*command, **options):
    """Run a command for the length of the block, then end it and all that it started."""
    process = subprocess.Popen([str(part) for part in command], **options)
    try:
        yield process
    finally:
        if process.poll() is None:
            family = psutil.Process(process.pid).children(recursive=True)
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(20)
            for member in [process, *family]:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
            process.wait()


def run_cli(*arguments, **options):
    command = [TAILWATCH, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, **options)


def has_ended(process):
    """An orphan stays a zombie where the machine's first process does not reap it."""
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
