"""The front's side of a replica process."""

import logging
import time
from typing import TYPE_CHECKING

import msgspec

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
        self._driver = driver
        self._batch = RunBatch(index, [], 0)
        self._values = self._sent_ns = 0

    def run(self, batch: RunBatch, requests: list[Pending]) -> None:
        self._batch, self._sent_ns, self.is_busy = batch, time.monotonic_ns(), True
        self.send([request.checked.job for request in requests])
        self._values = sum([request.checked.values for request in requests])

    def on_message(self, body: bytearray) -> None:
        match _decode(body):
            case Done() as done:
                self.is_busy = False
                self._driver.finish(self._batch, self.instance, self._values, self._sent_ns, done)
            case Ready(signature):
                self.start_up_s = time.monotonic() - self.started_s
                if self._driver.welcome(self.index, signature):
                    self.mark_healthy()
                else:
                    log.error("%s now has other inputs or outputs. Make it a version.", self.name)
                    self.restart()
            case Broken(message):
                self._driver.cannot_load(message)

    def on_lost(self) -> None:
        self._driver.tell(ReplicaDown(self.index))
        if self._driver.signature is None:
            self._driver.cannot_load("A replica died while it loaded the model. Check its memory.")
