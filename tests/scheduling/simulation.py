"""Drives the scheduler on a made-up clock, and checks its invariants at every step."""

import heapq
import itertools

from tailwatch.conventions import NS_PER_MS
from tailwatch.scheduling import messages as m
from tailwatch.scheduling.scheduler import Scheduler


class Simulation:
    """`service_ms(replica, rows, now_ms)` is how long a batch takes."""

    def __init__(self, policy, replicas=1, service_ms=lambda *_: 1):
        self.scheduler = Scheduler(policy, replicas)
        self.service_ms = service_ms
        self.arrivals = {}  # Request: (event, arrived_ns, deadline_ns).
        self.outcomes = {}  # Request: the replica that served it, or why it was shed.
        self.latency_ms = {}
        self.batches = []  # (started_ms, replica, requests)
        self.running = {}
        self.up = set()
        self._cancelled = set()
        self._agenda = []
        self._order = itertools.count()
        self._timer = None
        for replica in range(replicas):
            self.at(0, m.ReplicaUp(replica))

    def at(self, ms, event):
        self._plan(round(ms * NS_PER_MS), event)

    def run(self):
        while self._agenda:
            now_ns, order, event = heapq.heappop(self._agenda)
            if self._happens(now_ns, order, event):
                waiting = self.scheduler.waiting
                for command in self.scheduler.handle(event, now_ns):
                    self._obey(now_ns, command)
                if isinstance(event, m.Arrived):
                    assert self.scheduler.waiting <= max(waiting, self.scheduler.policy.max_queue)
        assert self.outcomes.keys() == self.arrivals.keys()
        assert self.scheduler.waiting == self.scheduler.waiting_bytes == 0
        return self

    def _plan(self, at_ns, event):
        heapq.heappush(self._agenda, (at_ns, order := next(self._order), event))
        return order

    def _happens(self, now_ns, order, event):
        match event:
            case m.Arrived():
                timeout_ns = event.timeout_ns or int(self.scheduler.policy.deadline_ms * NS_PER_MS)
                self.arrivals[event.request] = event, now_ns, now_ns + timeout_ns
            case m.Cancelled(request) if request in self.arrivals:
                self._cancelled.add(request)
            case m.Woke():
                return order == self._timer
            case m.ReplicaUp(replica):
                self.up.add(replica)
            case m.ReplicaDown(replica):
                self.up.discard(replica)
                self.running.pop(replica, None)
            case m.BatchDone(replica):
                if self.running.get(replica, (None,))[0] != order:
                    return False
                for request in self.running.pop(replica)[1]:
                    self._end(now_ns, request, replica)
        return True

    def _obey(self, now_ns, command):
        match command:
            case m.WakeAt(at_ns):
                assert at_ns >= now_ns
                self._timer = self._plan(at_ns, m.Woke())
            case m.Shed(request, reason):
                if reason is m.ShedReason.EXPIRED:
                    assert now_ns >= self.arrivals[request][2]
                self._end(now_ns, request, reason)
            case m.RunBatch(replica, requests, rows):
                self._check_batch(now_ns, command)
                self.batches.append((now_ns / NS_PER_MS, replica, requests))
                took_ns = round(self.service_ms(replica, rows, now_ns / NS_PER_MS) * NS_PER_MS)
                self.running[replica] = self._plan(now_ns + took_ns, m.BatchDone(replica)), requests

    def _check_batch(self, now_ns, batch):
        events = [self.arrivals[request][0] for request in batch.requests]
        assert batch.replica in self.up and batch.replica not in self.running
        assert all(now_ns < self.arrivals[request][2] for request in batch.requests)
        assert self._cancelled.isdisjoint(batch.requests)
        assert batch.rows == sum(event.rows for event in events)
        if len(events) > 1:
            assert batch.rows <= self.scheduler.policy.batching.max_size
            (key,) = {event.batch_key for event in events}
            assert key is not None

    def _end(self, now_ns, request, outcome):
        assert request not in self.outcomes
        self.outcomes[request] = outcome
        self.latency_ms[request] = (now_ns - self.arrivals[request][1]) / NS_PER_MS
