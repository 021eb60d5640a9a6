"""Carries out the scheduler's commands for one version of a model, with real replicas and time."""

import asyncio
import itertools
import logging
import math
import time
from collections import Counter
from collections.abc import Coroutine
from functools import partial
from typing import TYPE_CHECKING, Any

from tailwatch.conventions import NS_PER_MS
from tailwatch.errors import UserError
from tailwatch.policy import Policy
from tailwatch.scheduling import messages
from tailwatch.scheduling.limiter import RateLimiter
from tailwatch.scheduling.messages import FIRST_REMOTE, Arrived, Phase, RunBatch, Shed
from tailwatch.scheduling.scheduler import Scheduler
from tailwatch_server.checking import Checker
from tailwatch_server.cores import has_one_core
from tailwatch_server.local import LocalReplica
from tailwatch_server.outcomes import Outcomes, Unwanted
from tailwatch_server.pending import Pending
from tailwatch_server.plan import Plan, is_named
from tailwatch_server.protocol import Checked, Signature
from tailwatch_server.replica import Done
from tailwatch_server.telemetry.facts import BatchRecord

if TYPE_CHECKING:
    from tailwatch_server.remote import Slot

WALL_CLOCK_EVERY_S = 60
GIVE_WAY_S = 0.001

log = logging.getLogger("tailwatch")


class Driver:
    def __init__(self, plan: Plan, policy: Policy, limiter: RateLimiter, ends: Outcomes) -> None:
        self.plan, self.version = plan, plan.spec.version or ""
        self.signature: Signature | None = None
        self.checker: Checker | None = None
        self.loaded = asyncio.Event()  # A replica is warm, or `problem` says why none can be.
        self.problem: str | None = None
        self.is_warm = self.retired = False
        self.replicas: dict[int, LocalReplica | Slot] = {}
        slots = [plan.resources.remote_slots] * len(plan.resources.remotes)
        self.scheduler = Scheduler(policy, plan.replicas, tuple(slots), limiter)
        self._ends, self._policy, self._inherited = ends, policy, plan.inherited
        self._loop = asyncio.get_running_loop()
        self._pending: dict[int, Pending] = {}
        self._ids = itertools.count()
        self._events: list[messages.Event] = []
        self.cutoffs: dict[messages.Kind, int] = {}
        self._unwanted: list[Unwanted] = []
        self._turn_is_open = False
        self._timer: asyncio.TimerHandle | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._emptied = asyncio.Event()
        # No replica can run while the front does, so a batch is best begun last, with all there is.
        self._takes_turns = has_one_core() and not (plan.resources.cpus or plan.resources.remotes)

    async def run(self) -> None:
        """Until it has retired and drained, or is cancelled."""
        try:
            self._connect_remotes()
            for index in range(self.plan.replicas):
                self._start(index)
            self.change(self._policy)
            self._spawn(self._give_back())
            self._spawn(self._tell_the_time())
            await self._emptied.wait()
        finally:
            self.retired = True
            for replica in self.replicas.values():
                replica.stop()
            self.replicas.clear()
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
            if self._timer:
                self._timer.cancel()

    async def first_replica(self) -> None:
        await self.loaded.wait()
        if self.problem:
            raise UserError(self.problem)

    async def warm_up(self) -> None:
        """Wait until every local replica can take traffic."""
        await self.first_replica()
        while not self.problem and any(
            each.phase is Phase.STARTING and each.replica < FIRST_REMOTE
            for each in self.scheduler.replicas()
        ):
            await asyncio.sleep(0.02)
        await self.first_replica()
        self.is_warm = True

    def is_ready(self) -> bool:
        return any(map(self.scheduler.is_up, self.replicas))

    def serving(self) -> int:
        """How many local replicas take traffic."""
        statuses = self.scheduler.replicas()
        return sum(each.phase is Phase.SERVING and each.replica < FIRST_REMOTE for each in statuses)

    def change(self, policy: Policy) -> None:
        self._policy, scaling = policy, policy.scaling
        floor = min(self._inherited, scaling.max_replicas or 0)
        if floor > (scaling.replicas or self.plan.replicas):
            scaling = scaling.model_copy(update={"replicas": floor})
        self.post(messages.PolicyChanged(policy.model_copy(update={"scaling": scaling})))
        for index in self.replicas:
            self._isolate(index, policy)
        self.flush()

    def retire(self) -> None:
        self.retired = True
        self.tell(messages.Retire())

    def timeout_ns(self, checked: Checked) -> int:
        return checked.timeout_ns or int(self.scheduler.policy.deadline_ms * NS_PER_MS)

    def submit(self, request: Pending, since_ns: int | None) -> None:
        number, checked, call = next(self._ids), request.checked, request.call
        self._pending[number] = request
        request.arrived_ns, request.queue_depth = time.monotonic_ns(), self.scheduler.waiting
        if call:
            call.on_abandoned = partial(self._abandon, number)
        self.post(
            Arrived(
                number,
                checked.rows,
                checked.batch_key,
                checked.values,
                request.body_bytes,
                checked.timeout_ns,
                checked.priority,
                request.client,
                call is None,
                since_ns,
                request.lookup is not None,
            )
        )

    def turn_away(self, request: Unwanted) -> None:
        """For one that came before its kind's time in `cutoffs`."""
        if not self._turn_is_open:
            self._open_turn()
        self._unwanted.append(request)

    def post(self, event: messages.Event) -> None:
        """The scheduler hears of a whole turn of the loop at once, which costs far less."""
        if not self._turn_is_open:
            self._open_turn()
        self._events.append(event)

    def tell(self, event: messages.Event) -> None:
        self._events.append(event)
        self.flush()

    def flush(self, more: bool = False) -> None:
        if self._unwanted:
            unwanted, self._unwanted = self._unwanted, []
            self._ends.turn_away(unwanted, self.version, self.scheduler.waiting)
            counts = Counter([checked.priority for _, checked, _, _ in unwanted])
            self._events += [messages.TurnedAway(n, priority) for priority, n in counts.items()]
        events, self._events = self._events, []
        now_ns = time.monotonic_ns()
        commands = self.scheduler.handle_all(events, now_ns, more)
        self.cutoffs = self.scheduler.cutoffs(now_ns)
        for command in commands:
            if type(command) is RunBatch:
                requests = [self._pending[number] for number in command.requests]
                if command.hedge:
                    for request in requests:
                        request.hedged = True
                if replica := self.replicas.get(command.replica):
                    replica.run(command, requests)
            elif type(command) is Shed:
                assert self.signature
                request = self._pending.pop(command.request)
                self._ends.shed(request, self.signature, command.reason, command.fallback)
            else:
                self._obey(command, now_ns)

    def catch_up(self) -> None:
        """Collect finished batches and start new ones in the middle of a turn of the loop.

        A busy turn reads thousands of requests. With one batch a turn, replicas would stand idle
        just when they are needed most.
        """
        for replica in list(self.replicas.values()):
            if isinstance(replica, LocalReplica) and replica.is_busy:
                replica.poll()
        if self.cutoffs or (self._events and not self._takes_turns):
            self.flush(more=self._takes_turns)

    def _open_turn(self) -> None:
        self._turn_is_open = True
        self._loop.call_soon(self._end_turn)

    def _end_turn(self) -> None:
        self._turn_is_open, batches = False, self.scheduler.counts.batches
        self.flush()
        if self._takes_turns and self.scheduler.counts.batches > batches:
            # Else each turn would read the few requests that came during the last one.
            busy = [replica for replica in self._local() if replica.is_busy]
            if len(busy) == len(self.replicas) == 1:
                busy[0].give_way(GIVE_WAY_S)

    def finish(self, batch: RunBatch, instance: str, values: int, sent_ns: int, done: Done) -> None:
        pending, failed = self._pending, []
        done_ns = time.monotonic_ns()
        for number, reply in zip(batch.requests, done.replies, strict=True):
            if reply.status >= 500:
                failed.append(number)
                if number in pending:
                    pending[number].error = reply
        # An `Isolate` has the scheduler time out what is running, so it must be told before these
        # requests are answered.
        if self._takes_turns and messages.Isolate not in map(type, self._events):
            self.post(messages.BatchDone(batch.replica, failed, done_ns))
        else:  # First, so that the replica runs its next batch while these replies are written.
            self.tell(messages.BatchDone(batch.replica, failed))
        record = BatchRecord(
            instance,
            self.version,
            batch.rows,
            values,
            sent_ns,
            done.started_ns,
            done.decoded_ns + done.preprocess_ns,
            done.computed_ns - done.postprocess_ns,
            done.computed_ns,
            done_ns,
        )
        self._ends.recorder.batch(record)
        end, version = self._ends.end, self.version
        for number, reply in zip(batch.requests, done.replies, strict=True):
            if reply.status < 500 and (request := pending.pop(number, None)):
                end(request, reply, version, record)

    def welcome(self, index: int, signature: Signature) -> bool:
        """A replica is warm. False if its model is no longer the one that the others have."""
        if self.signature is None:
            self.signature, self.checker = signature, Checker(signature, self.plan.looked_up)
            self.loaded.set()
        if signature == self.signature:
            self.tell(messages.ReplicaUp(index))
        return signature == self.signature

    def cannot_load(self, message: str) -> None:
        if self.is_warm:
            log.error("%s: %s", self.plan.spec.name, message)
        elif not self.problem:
            self.problem = message
            for replica in self.replicas.values():
                replica.stop()
            self.loaded.set()

    def limit_loading(self, timeout_s: float) -> None:
        """Replace the replicas that have been loading for longer than this."""
        for replica in self._local():
            replica.limit_loading(timeout_s)

    def _local(self) -> list[LocalReplica]:
        return [each for each in self.replicas.values() if isinstance(each, LocalReplica)]

    def _wake(self) -> None:
        now_ns = time.monotonic_ns()
        self._events += [messages.Frozen(r.index) for r in self._local() if r.is_frozen(now_ns)]
        self.tell(messages.Woke())

    def _obey(self, command: messages.Command, now_ns: int) -> None:
        match command:
            case messages.WakeAt(at_ns):
                if self._timer:
                    self._timer.cancel()
                # The loop rounds to milliseconds, and would spin if it rounded down.
                wait_s = math.ceil((at_ns - now_ns) / NS_PER_MS) / 1000
                self._timer = self._loop.call_later(wait_s, self._wake)
            case messages.StartReplica(index):
                self._start(index)
                self._isolate(index, self.scheduler.policy)
            case messages.StopReplica(index) if index in self.replicas:
                self.replicas.pop(index).stop()
                if self.retired and not self.replicas:
                    self._emptied.set()
            case messages.RestartReplica(index, hung) if index in self.replicas:
                if hung:
                    log.warning("%s has hung; replacing it.", self.replicas[index].instance)
                self.replicas[index].restart()

    def _abandon(self, number: int) -> None:
        self.post(messages.Cancelled(number))

    def _isolate(self, index: int, policy: Policy) -> None:
        self.post(
            messages.Isolate(index, is_named(self.replicas[index].instance, *policy.isolated))
        )

    def _start(self, index: int) -> None:
        plan = self.plan
        replica = LocalReplica(
            self, index, plan.instance(f"replica-{index + 1}"), plan.placed(index)
        )
        self.replicas[index] = replica
        self._spawn(replica.keep_running())

    def _connect_remotes(self) -> None:
        slots = self.plan.resources.remote_slots
        for number, url in enumerate(self.plan.resources.remotes):
            from tailwatch_server.remote import RemoteNode  # Its HTTP client is slow to import.

            first = FIRST_REMOTE + number * slots
            instance = self.plan.instance(f"remote-{url.host}:{url.port}")
            node = RemoteNode(self, url, instance, range(first, first + slots))
            self.replicas |= {slot.index: slot for slot in node.slots}
            self._spawn(node.keep_running())

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _give_back(self) -> None:
        """A new scheduler knows no load yet, and would meet all of it with the fewest replicas."""
        await self.loaded.wait()
        while self._inherited > 1:
            await asyncio.sleep(max(self._policy.scaling.hold_down_s, 1))
            self._inherited -= 1
            self.change(self._policy)

    async def _tell_the_time(self) -> None:
        while True:
            self.tell(messages.WallClock(time.time_ns()))
            await asyncio.sleep(WALL_CLOCK_EVERY_S)
