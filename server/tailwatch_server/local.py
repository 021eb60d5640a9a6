"""The front's side of a replica process."""

import logging
import time
from typing import TYPE_CHECKING

import msgspec
import psutil

from tailwatch.scheduling.health import STALL_FLOOR_NS
from tailwatch.scheduling.messages import ReplicaDown, RunBatch
from tailwatch_server.pending import Pending
from tailwatch_server.replica import Broken, Done, Ready, ReplicaSpec, run_replica
from tailwatch_server.workers import Worker

if TYPE_CHECKING:
    from tailwatch_server.driver import Driver

log = logging.getLogger("tailwatch")
_decode = msgspec.msgpack.Decoder(Ready | Broken | Done).decode


class LocalReplica(Worker):
    def __init__(self, driver: "Driver", index: int, instance: str, spec: ReplicaSpec) -> None:
        super().__init__(f"{spec.name} {instance.rpartition('/')[2]}", run_replica, spec)
        self.index, self.instance = index, instance
        self.start_up_s: float | None = None
        self.is_busy = False
        self._has_loaded = self._load_timed_out = False
        self._driver = driver
        self._batch = RunBatch(index, [], 0)
        self._values = self._sent_ns = 0

    def run(self, batch: RunBatch, requests: list[Pending]) -> None:
        self._batch, self._sent_ns, self.is_busy = batch, time.monotonic_ns(), True
        self.send([request.checked.job for request in requests])
        self._values = sum([request.checked.values for request in requests])

    def is_frozen(self, now_ns: int) -> bool:
        """Whether it holds a batch while a signal or a debugger has stopped it."""
        if not (self.is_busy and self.pid and now_ns - self._sent_ns > STALL_FLOOR_NS):
            return False
        try:
            status = psutil.Process(self.pid).status()
        except (psutil.Error, OSError):
            return False
        return status in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)

    def limit_loading(self, timeout_s: float) -> None:
        loading = self._transport and not self._has_loaded
        if loading and time.monotonic() - self.started_s > timeout_s:
            advice = "If it needs longer, raise serve.load_timeout_s."
            log.error("%s has not loaded in %g s. %s", self.name, timeout_s, advice)
            self._load_timed_out = True
            self.restart()

    def on_message(self, body: bytearray) -> None:
        match _decode(body):
            case Done() as done:
                self.is_busy = False
                self._driver.finish(self._batch, self.instance, self._values, self._sent_ns, done)
            case Ready(signature):
                self._has_loaded = True
                self.start_up_s = time.monotonic() - self.started_s
                if self._driver.welcome(self.index, signature):
                    self.mark_healthy()
                else:
                    log.error("%s now has other inputs or outputs. Make it a version.", self.name)
                    self.restart()
            case Broken(message):
                self._driver.cannot_load(message)

    def on_lost(self) -> None:
        timed_out = self._load_timed_out
        self.is_busy = self._has_loaded = self._load_timed_out = False
        self._driver.tell(ReplicaDown(self.index))
        if self._driver.signature is None and not timed_out:
            self._driver.cannot_load("A replica died while it loaded the model. Check its memory.")
