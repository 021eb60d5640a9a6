"""Drives the scheduler with real requests, replicas and time."""

import asyncio
import itertools
import logging
import math
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgspec

from tailwatch.config import Serve
from tailwatch.control import PolicyUpdate, ReplicaState, ServerState
from tailwatch.conventions import NS_PER_MS
from tailwatch.errors import Conflict, UserError
from tailwatch.scheduling import messages
from tailwatch.scheduling.messages import ShedReason
from tailwatch.scheduling.scheduler import Scheduler
from tailwatch_server import protocol
from tailwatch_server.checking import Checker
from tailwatch_server.protocol import BadRequest, Job, Reply, Served, Signature, error_reply, find
from tailwatch_server.replica import Broken, Done, Ready, ReplicaSpec, run_replica
from tailwatch_server.telemetry.records import BatchRecord, Identity, Record
from tailwatch_server.workers import Worker

CLIENT_GONE = 499  # nginx's code. It appears in telemetry only.
SHED_REPLIES = {
    ShedReason.QUEUE_FULL: (503, "The queue is full. Try again later."),
    ShedReason.EXPIRED: (504, "The deadline passed while the request was queued."),
    ShedReason.REPLICA_LOST: (500, "Two replicas died while they ran this request."),
    ShedReason.CANCELLED: (CLIENT_GONE, "The client hung up."),
}

log = logging.getLogger("tailwatch")
_decode = msgspec.msgpack.Decoder(Ready | Broken | Done).decode


@dataclass(slots=True)
class Call:
    exchange: protocol.Call
    job: Job
    queue_depth: int


class Driver:
    def __init__(self, identity: Identity, file: Path, settings: Serve) -> None:
        self.identity = identity
        self.signature: Signature | None = None
        self.checker: Checker | None = None
        # Ends with the first replica that is ready, or with the reason why none can be.
        self.loaded: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.replicas = [
            ReplicaWorker(self, index, file, settings.threads) for index in range(settings.replicas)
        ]
        # Finished requests, for telemetry to take. None while nobody does.
        self.records: list[Record] | None = None
        self._scheduler = Scheduler(settings.policy, settings.replicas)
        self._revision = 1
        self._calls: dict[int, Call] = {}
        self._ids = itertools.count()
        self._timer: asyncio.TimerHandle | None = None

    def is_ready(self) -> bool:
        return any(self._scheduler.is_up(replica.index) for replica in self.replicas)

    def served(self) -> list[Served]:
        version = self.signature.version if self.signature else ""
        return [Served(self.identity.model, version, self.signature, self.is_ready())]

    def state(self) -> ServerState:
        scheduler = self._scheduler
        return ServerState(
            model=self.identity.model,
            revision=self._revision,
            policy=scheduler.policy,
            waiting=scheduler.waiting,
            replicas=[
                ReplicaState(
                    instance=self.identity.instance(replica.index),
                    pid=replica.pid,
                    ready=scheduler.is_up(replica.index),
                    outstanding=scheduler.outstanding(replica.index),
                )
                for replica in self.replicas
            ],
        )

    def update(self, update: PolicyUpdate) -> None:
        if update.revision != self._revision:
            raise Conflict(
                f"The policy is at revision {self._revision}, not {update.revision}. "
                "Read it again before you change it."
            )
        self._revision += 1
        self.tell(messages.PolicyChanged(update.policy))

    def infer(self, exchange: protocol.Call, model: str, version: str) -> None:
        depth = self._scheduler.waiting
        try:
            if self.checker is None or model != self.identity.model or version:
                find(self, model, version)
            assert self.checker
            checked = exchange.check(self.checker)
        except BadRequest as error:
            failure = "loading" if error.status == 503 else None
            self._reply(exchange, depth, error_reply(error.status, str(error)), failure)
            return
        request = next(self._ids)
        self._calls[request] = Call(exchange, checked.job, depth)
        exchange.on_abandoned = partial(self._abandon, request)
        self.tell(
            messages.Arrived(
                request,
                checked.rows,
                checked.batch_key,
                checked.values,
                len(exchange.body),
                checked.timeout_ns,
            )
        )

    def tell(self, event: messages.Event) -> None:
        now_ns = time.monotonic_ns()
        for command in self._scheduler.handle(event, now_ns):
            match command:
                case messages.RunBatch(replica, requests):
                    self.replicas[replica].batch = command
                    self.replicas[replica].send([self._calls[each].job for each in requests])
                case messages.Shed(request, reason):
                    call = self._calls.pop(request)
                    status, text = SHED_REPLIES[reason]
                    self._reply(call.exchange, call.queue_depth, error_reply(status, text), reason)
                case messages.WakeAt(at_ns):
                    if self._timer:
                        self._timer.cancel()
                    # The loop rounds to milliseconds, and would spin if it rounded down.
                    wait_s = math.ceil((at_ns - now_ns) / NS_PER_MS) / 1000
                    loop = asyncio.get_running_loop()
                    self._timer = loop.call_later(wait_s, self.tell, messages.Woke())

    def finish(self, batch: messages.RunBatch, done: Done) -> None:
        # First, so that the replica runs its next batch while these replies are written.
        self.tell(messages.BatchDone(batch.replica))
        ran = BatchRecord(
            batch.replica, batch.rows, done.started_ns, done.decoded_ns, done.computed_ns
        )
        for request, reply in zip(batch.requests, done.replies, strict=True):
            call = self._calls.pop(request)
            failure = "model_failed" if reply.status >= 500 else None
            self._reply(call.exchange, call.queue_depth, reply, failure, ran)

    def _abandon(self, request: int) -> None:
        self.tell(messages.Cancelled(request))

    def _reply(
        self,
        exchange: protocol.Call,
        queue_depth: int,
        reply: Reply,
        failure: str | None = None,
        batch: BatchRecord | None = None,
    ) -> None:
        # Read before the write, which can hand this core to the client that it wakes.
        ended_ns = time.monotonic_ns()
        if reply.status == CLIENT_GONE:
            exchange.on_abandoned = None
        else:
            exchange.answer(reply)
        if self.records is not None:
            self.records.append(
                Record(
                    exchange.began_ns,
                    exchange.received_ns,
                    ended_ns,
                    reply.status,
                    failure,
                    queue_depth,
                    self._scheduler.policy.routing,
                    exchange.headers.get(b"traceparent"),
                    batch,
                )
            )


class ReplicaWorker(Worker):
    def __init__(self, driver: Driver, index: int, file: Path, threads: int) -> None:
        spec = ReplicaSpec(driver.identity.model, file, threads=threads)
        super().__init__(f"replica-{index + 1}", run_replica, spec)
        self.index = index
        self.batch = messages.RunBatch(index, [], 0)
        self._driver = driver

    def on_message(self, body: bytearray) -> None:
        driver = self._driver
        match _decode(body):
            case Done() as done:
                driver.finish(self.batch, done)
            case Ready(signature) if driver.signature in (None, signature):
                driver.signature, driver.checker = signature, Checker(signature)
                self.mark_healthy()
                driver.tell(messages.ReplicaUp(self.index))
                if not driver.loaded.done():
                    driver.loaded.set_result(None)
            case Ready():
                self._fail("The model file now has another signature. Restart the server.")
            case Broken(message):
                self._fail(message)

    def on_lost(self) -> None:
        self._driver.tell(messages.ReplicaDown(self.index))
        if not self._driver.loaded.done():
            self._fail("A replica died while it loaded the model. Check the memory that it has.")

    def _fail(self, message: str) -> None:
        if not self._driver.loaded.done():
            self._driver.loaded.set_exception(UserError(message))
        elif self._driver.signature:
            log.error("%s: %s", self.name, message)
