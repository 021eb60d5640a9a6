"""Drives the scheduler on a made-up clock, as a model server drives it on the real one."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from heapq import heappop, heappush

from tailwatch.policy import Policy
from tailwatch.scheduling import messages as m
from tailwatch.scheduling.scheduler import Scheduler

Told = m.Event | list[m.Event]  # A list is one turn of the driver's loop.

WOKE = m.Woke()


class Simulator(ABC):
    """A subclass says how long things take. The first replicas are warm at time 0."""

    def __init__(
        self, policy: Policy, replicas: int, remote_slots: Sequence[int] = (), tick_ns: int = 1
    ) -> None:
        """A wait for the timer is rounded up to whole ticks."""
        self.scheduler = Scheduler(policy, replicas, remote_slots)
        # When each request ended, and the replica that answered it or how it was shed.
        self.ends: dict[int, tuple[int, int | m.Shed]] = {}
        self.exists = {status.replica for status in self.scheduler.replicas()}
        self.running: dict[int, list[int]] = {}
        self._tick_ns = tick_ns
        self._agenda: list[tuple[int, int, Told]] = []
        self._numbers = itertools.count()
        # The one entry of the agenda that still counts, for each replica and for the timer.
        self._awaited: dict[int, int] = {}
        self._timer = -1
        self.plan(0, [m.ReplicaUp(replica) for replica in sorted(self.exists)])

    @abstractmethod
    def run_batch(self, batch: m.RunBatch, now_ns: int) -> tuple[int, Sequence[int]]:
        """The nanoseconds that it takes, and the requests on which it fails."""

    @abstractmethod
    def start_up_ns(self, replica: int, now_ns: int) -> int:
        """How long a replica that starts now needs to be warm."""

    def plan(self, at_ns: int, told: Told) -> int:
        heappush(self._agenda, (at_ns, number := next(self._numbers), told))
        return number

    def advance(self, to_ns: float) -> None:
        """Everything that is planned up to then happens."""
        agenda, awaited = self._agenda, self._awaited
        while agenda and agenda[0][0] <= to_ns:
            now_ns, number, told = heappop(agenda)
            if type(told) is m.BatchDone:
                if awaited.get(told.replica) != number:
                    continue
                self._finish(told, now_ns)
            elif type(told) is m.Woke:
                if number != self._timer:
                    continue
            elif type(told) is m.ReplicaUp:
                if awaited.get(told.replica) != number:
                    continue
            elif type(told) is m.ReplicaDown:
                if told.replica not in self.exists:
                    continue
                self._start(told.replica, now_ns)
            self.tell(told, now_ns)

    def tell(self, told: Told, now_ns: int) -> None:
        """At once. Traffic that is in order is cheaper to `advance` to and tell than to plan."""
        if isinstance(told, list):
            commands = self.scheduler.handle_all(told, now_ns)
        else:
            commands = self.scheduler.handle(told, now_ns)
        for command in commands:
            self.obey(command, now_ns)

    def obey(self, command: m.Command, now_ns: int) -> None:
        if type(command) is m.RunBatch:
            took_ns, failed = self.run_batch(command, now_ns)
            replica = command.replica
            self.running[replica] = command.requests
            self._awaited[replica] = self.plan(now_ns + took_ns, m.BatchDone(replica, failed))
        elif type(command) is m.WakeAt:
            self._timer = self.plan(command.at_ns + (now_ns - command.at_ns) % self._tick_ns, WOKE)
        elif type(command) is m.Shed:
            self.ends[command.request] = now_ns, command
        elif type(command) is m.StopReplica:
            self.exists.remove(command.replica)
            self.running.pop(command.replica, None)
            self._awaited.pop(command.replica, None)
        elif isinstance(command, m.StartReplica | m.RestartReplica):
            self.exists.add(command.replica)
            self._start(command.replica, now_ns)

    def _finish(self, done: m.BatchDone, now_ns: int) -> None:
        ends, end, failed = self.ends, (now_ns, done.replica), done.failed
        for request in self.running.pop(done.replica):
            if request not in ends and request not in failed:
                ends[request] = end

    def _start(self, replica: int, now_ns: int) -> None:
        self.running.pop(replica, None)
        up_ns = now_ns + self.start_up_ns(replica, now_ns)
        self._awaited[replica] = self.plan(up_ns, m.ReplicaUp(replica))
