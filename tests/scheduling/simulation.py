"""Drives the scheduler on a made-up clock, and checks its contract at every step."""

import heapq
import itertools
import random
from collections import Counter
from typing import NamedTuple

import numpy as np

from tailwatch.conventions import NS_PER_MS
from tailwatch.scheduling import messages as m
from tailwatch.scheduling.messages import Phase, ShedReason
from tailwatch.scheduling.scheduler import Scheduler

FOREVER_MS = 1e9


class Batch(NamedTuple):
    ms: float
    replica: int
    requests: list[int]


class Simulation:
    """A batch takes `service_ms(replica, rows, now_ms)`, and fails for the requests where
    `fails(replica, request, now_ms)`. A list given to `at` is told in one `handle_all`."""

    def __init__(
        self,
        policy,
        replicas=1,
        service_ms=lambda *_: 1,
        fails=lambda *_: False,
        remote_slots=(),
        start_ms=100,
    ):
        self.scheduler = Scheduler(policy, replicas, remote_slots)
        self.service_ms, self.fails, self.start_ms = service_ms, fails, start_ms
        self.arrivals = {}  # Request: (event, arrived_ns, deadline_ns).
        self.outcomes = {}  # Request: the replica that served it, or why it was shed.
        self.latency_ms = {}
        self.fallbacks = set()
        self.batches = []
        self.lifecycle = []  # (ms, command)
        self.running = {}
        self.up = set()
        self.exists = {status.replica for status in self.scheduler.replicas()}
        self._starting = {}
        self._runs, self._hedges = Counter(), Counter()
        self._cancelled = set()
        self._agenda = []
        self._order = itertools.count()
        self._timer = None
        self.at(0, [m.ReplicaUp(replica) for replica in sorted(self.exists)])

    def at(self, ms, event):
        self._plan(round(ms * NS_PER_MS), event)
        return self

    def arrive(self, times_ms, first=0, **fields):
        for request, ms in enumerate(times_ms, first):
            self.at(ms, m.Arrived(request, **fields))
        return self

    def steady(self, rate_per_s, duration_s, from_s=0, **fields):
        luck, ms, times_ms = random.Random(0), from_s * 1000, []
        while (ms := ms + luck.expovariate(rate_per_s / 1000)) < (from_s + duration_s) * 1000:
            times_ms.append(ms)
        return self.arrive(times_ms, **fields)

    def until(self, ms):
        while self._agenda and self._agenda[0][0] <= ms * NS_PER_MS:
            self._step(*heapq.heappop(self._agenda))
        return self

    def run(self):
        self.until(float("inf"))
        counts = self.scheduler.counts
        assert self.outcomes.keys() == self.arrivals.keys()
        assert counts.arrived == counts.served + sum(counts.shed.values()) == len(self.arrivals)
        assert self.scheduler.waiting == self.scheduler.waiting_bytes == 0
        assert not any(status.outstanding for status in self.scheduler.replicas())
        return self

    def p99_ms(self):
        return np.percentile(list(self.latency_ms.values()), 99)

    def shed(self):
        return Counter(each for each in self.outcomes.values() if isinstance(each, ShedReason))

    def in_time(self):
        return [
            request
            for request, (_, arrived_ns, deadline_ns) in self.arrivals.items()
            if not isinstance(self.outcomes[request], ShedReason)
            and self.latency_ms[request] <= (deadline_ns - arrived_ns) / NS_PER_MS
        ]

    def order(self):
        return [request for batch in self.batches for request in batch.requests]

    def phases(self):
        return [status.phase for status in self.scheduler.replicas()]

    def _plan(self, at_ns, event):
        heapq.heappush(self._agenda, (at_ns, order := next(self._order), event))
        return order

    def _step(self, now_ns, order, planned):
        scheduler, waiting = self.scheduler, self.scheduler.waiting
        events = planned if isinstance(planned, list) else [planned]
        if not all(self._happens(now_ns, order, event) for event in events):
            return
        tell = scheduler.handle_all if planned is events else scheduler.handle
        for command in tell(planned, now_ns):
            self._obey(now_ns, command)
        if isinstance(events[0], m.Arrived):
            assert scheduler.waiting <= max(waiting, scheduler.policy.max_queue)
        elif not isinstance(events[0], m.BatchDone):
            statuses = scheduler.replicas()
            assert {status.replica for status in statuses} == self.exists
            assert all(s.replica in self.up for s in statuses if s.phase is Phase.SERVING)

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
                if now_ns and self._starting.get(replica) != order:
                    return False
                self.up.add(replica)
            case m.ReplicaDown(replica):
                if replica not in self.exists:
                    return False
                self._start(now_ns, replica)
            case m.BatchDone(replica, failed):
                if self.running.get(replica, (None,))[0] != order:
                    return False
                for request in self.running.pop(replica)[1]:
                    if request not in failed and request not in self.outcomes:
                        self._end(now_ns, request, replica)
        return True

    def _obey(self, now_ns, command):
        match command:
            case m.WakeAt(at_ns):
                assert at_ns >= now_ns
                self._timer = self._plan(at_ns, m.Woke())
                return
            case m.Shed(request, reason, fallback):
                if reason in (ShedReason.EXPIRED, ShedReason.TIMED_OUT):
                    assert now_ns >= self.arrivals[request][2]
                if fallback:
                    self.fallbacks.add(request)
                self._end(now_ns, request, reason)
                return
            case m.RunBatch():
                self._check_batch(now_ns, command)
                self._run_batch(now_ns, command)
                return
            case m.StartReplica(replica):
                assert replica not in self.exists
                self.exists.add(replica)
                self._start(now_ns, replica)
            case m.RestartReplica(replica):
                assert replica in self.exists
                self._start(now_ns, replica)
            case m.StopReplica(replica):
                self.exists.remove(replica)
                self._kill(replica)
        self.lifecycle.append((now_ns / NS_PER_MS, command))

    def _kill(self, replica):
        self.up.discard(replica)
        self.running.pop(replica, None)
        self._starting.pop(replica, None)

    def _start(self, now_ns, replica):
        self._kill(replica)
        up_ns = now_ns + round(self.start_ms * NS_PER_MS)
        self._starting[replica] = self._plan(up_ns, m.ReplicaUp(replica))

    def _run_batch(self, now_ns, batch):
        ms, replica = now_ns / NS_PER_MS, batch.replica
        self.batches.append(Batch(ms, replica, batch.requests))
        failed = [request for request in batch.requests if self.fails(replica, request, ms)]
        end_ns = now_ns + round(self.service_ms(replica, batch.rows, ms) * NS_PER_MS)
        self.running[replica] = self._plan(end_ns, m.BatchDone(replica, failed)), batch.requests

    def _check_batch(self, now_ns, batch):
        assert batch.replica in self.up and batch.replica not in self.running
        events, runs = [], self._hedges if batch.hedge else self._runs
        for request in batch.requests:
            event, _, deadline_ns = self.arrivals[request]
            events.append(event)
            assert now_ns < deadline_ns
            assert request not in self.outcomes and request not in self._cancelled
            runs[request] += 1
            assert runs[request] <= (not event.shadow) + (not batch.hedge)
        assert batch.rows == sum(event.rows for event in events)
        if len(events) > 1:
            assert batch.rows <= self.scheduler.policy.batching.max_size
            ((key, _),) = {(event.batch_key, event.shadow) for event in events}
            assert key is not None

    def _end(self, now_ns, request, outcome):
        assert request not in self.outcomes
        self.outcomes[request] = outcome
        self.latency_ms[request] = (now_ns - self.arrivals[request][1]) / NS_PER_MS
