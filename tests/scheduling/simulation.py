"""The what-if simulator with made-up replicas. It checks the scheduler's contract at each step."""

import random
from collections import Counter
from typing import NamedTuple

import numpy as np

from tailwatch.conventions import NS_PER_MS
from tailwatch.scheduling import messages as m
from tailwatch.scheduling.messages import Phase, ShedReason
from tailwatch_analyzer.replay.simulator import Simulator

FOREVER_MS = 1e9


class Batch(NamedTuple):
    ms: float
    replica: int
    requests: list[int]


class Simulation(Simulator):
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
        super().__init__(policy, replicas, remote_slots)
        self.service_ms, self.fails, self.start_ms = service_ms, fails, start_ms
        self.arrivals = {}  # Request: (event, arrived_ns, deadline_ns).
        self.batches = []
        self.lifecycle = []  # (ms, command)
        self.up = set()
        self._runs, self._hedges = Counter(), Counter()
        self._cancelled = set()

    @property
    def outcomes(self):
        """By request: the replica that served it, or why it was shed."""
        return {request: getattr(how, "reason", how) for request, (_, how) in self.ends.items()}

    @property
    def latency_ms(self):
        return {
            request: (at_ns - self.arrivals[request][1]) / NS_PER_MS
            for request, (at_ns, _) in self.ends.items()
        }

    @property
    def fallbacks(self):
        return {each for each, (_, how) in self.ends.items() if getattr(how, "fallback", False)}

    def at(self, ms, event):
        self.plan(round(ms * NS_PER_MS), event)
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
        self.advance(ms * NS_PER_MS)
        return self

    def run(self):
        self.until(float("inf"))
        counts = self.scheduler.counts
        assert self.ends.keys() == self.arrivals.keys()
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
            for request, (at_ns, how) in sorted(self.ends.items())
            if not isinstance(how, m.Shed) and at_ns <= self.arrivals[request][2]
        ]

    def order(self):
        return [request for batch in self.batches for request in batch.requests]

    def phases(self):
        return [status.phase for status in self.scheduler.replicas()]

    def run_batch(self, batch, now_ns):
        self._check_batch(now_ns, batch)
        ms, replica = now_ns / NS_PER_MS, batch.replica
        self.batches.append(Batch(ms, replica, batch.requests))
        failed = [request for request in batch.requests if self.fails(replica, request, ms)]
        return round(self.service_ms(replica, batch.rows, ms) * NS_PER_MS), failed

    def start_up_ns(self, replica, now_ns):
        self.up.discard(replica)
        return round(self.start_ms * NS_PER_MS)

    def tell(self, told, now_ns):
        scheduler, waiting = self.scheduler, self.scheduler.waiting
        events = told if isinstance(told, list) else [told]
        for event in events:
            self._note(event, now_ns)
        super().tell(told, now_ns)
        if isinstance(events[0], m.Arrived):
            assert scheduler.waiting <= max(waiting, scheduler.policy.max_queue)
        elif not isinstance(events[0], m.BatchDone):
            statuses = scheduler.replicas()
            assert {status.replica for status in statuses} == self.exists
            assert all(s.replica in self.up for s in statuses if s.phase is Phase.SERVING)

    def obey(self, command, now_ns):
        match command:
            case m.WakeAt(at_ns):
                assert at_ns >= now_ns
            case m.Shed(request, reason):
                assert request not in self.ends
                if reason in (ShedReason.EXPIRED, ShedReason.TIMED_OUT):
                    assert now_ns >= self.arrivals[request][2]
            case m.StartReplica(replica) | m.RestartReplica(replica) | m.StopReplica(replica):
                assert (replica in self.exists) != isinstance(command, m.StartReplica)
                self.up.discard(replica)
                self.lifecycle.append((now_ns / NS_PER_MS, command))
        super().obey(command, now_ns)

    def _note(self, event, now_ns):
        match event:
            case m.Arrived():
                timeout_ns = event.timeout_ns or int(self.scheduler.policy.deadline_ms * NS_PER_MS)
                self.arrivals[event.request] = event, now_ns, now_ns + timeout_ns
            case m.Cancelled(request) if request in self.arrivals:
                self._cancelled.add(request)
            case m.ReplicaUp(replica):
                self.up.add(replica)

    def _check_batch(self, now_ns, batch):
        assert batch.replica in self.up and batch.replica not in self.running
        events, runs = [], self._hedges if batch.hedge else self._runs
        for request in batch.requests:
            event, _, deadline_ns = self.arrivals[request]
            events.append(event)
            assert now_ns < deadline_ns
            assert request not in self.ends and request not in self._cancelled
            runs[request] += 1
            assert runs[request] <= (not event.shadow) + (not batch.hedge)
        assert batch.rows == sum(event.rows for event in events)
        if len(events) > 1:
            assert batch.rows <= self.scheduler.policy.batching.max_size
            ((key, _),) = {(event.batch_key, event.shadow) for event in events}
            assert key is not None
