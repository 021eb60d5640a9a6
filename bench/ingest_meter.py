"""What a process and its descendants cost."""

import socket
import subprocess
import threading
import time
from contextlib import contextmanager, suppress

import httpx
import psutil


class Meter:
    def __init__(self, pid):
        self._root = psutil.Process(pid)
        self.peak_mb = 0

    def family(self):
        return [self._root, *self._root.children(recursive=True)]

    def cpu_s(self):
        total = 0
        for member in self.family():
            with suppress(psutil.NoSuchProcess):
                total += sum(member.cpu_times()[:4])  # With that of children that have ended.
        return total

    def cores(self, over_s):
        before_s = self.cpu_s()
        time.sleep(over_s)
        return (self.cpu_s() - before_s) / over_s

    @contextmanager
    def watching_memory(self):
        done, family = threading.Event(), self.family()

        def watch():
            while not done.wait(0.1):
                with suppress(psutil.NoSuchProcess):
                    size_bytes = sum(member.memory_info().rss for member in family)
                    self.peak_mb = max(self.peak_mb, size_bytes >> 20)

        watcher = threading.Thread(target=watch)
        watcher.start()
        try:
            yield
        finally:
            done.set()
            watcher.join()


@contextmanager
def metered(command, **options):
    """Run a command for the length of the block, then end it and all that it started."""
    process = subprocess.Popen([str(part) for part in command], **options)
    meter = Meter(process.pid)
    try:
        yield meter
    finally:
        family = meter.family()
        process.terminate()
        for member in psutil.wait_procs(family, timeout=15)[1]:
            with suppress(psutil.NoSuchProcess):
                member.kill()


def free_ports(count):
    probes = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [probe.getsockname()[1] for probe in probes]
    for probe in probes:
        probe.close()
    return ports


def wait_until(check, what, every_s=0.1, timeout_s=600):
    deadline_s = time.monotonic() + timeout_s
    while not check():
        if time.monotonic() > deadline_s:
            raise SystemExit(f"Gave up waiting for {what} after {timeout_s} s.")
        time.sleep(every_s)


def answers(url):
    with suppress(httpx.TransportError):
        return httpx.get(url, trust_env=False).is_success
    return False
