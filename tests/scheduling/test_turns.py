"""A driver that shares one core with its replica, and so reads requests in turns, late."""

import random
from collections import Counter, deque
from copy import deepcopy

import pytest

from tailwatch.conventions import NS_PER_MS, NS_PER_S
from tailwatch.policy import Policy
from tailwatch.scheduling import messages as m
from tailwatch.scheduling.scheduler import Scheduler

READ_NS, ADMIT_NS, REPLY_NS, REFUSE_NS = 7000, 5000, 9000, 7000
LARGE, SMALL = (2.0, 0.07), (0.1, 0.005)  # Fixed ms, and ms a row.
DEADLINE_MS = 19


class Turns:
    def __init__(self, model, per_s, stall_ratio=0.0, urgent_ratio=0.0, **settings):
        policy = Policy(deadline_ms=DEADLINE_MS, batching={"max_size": 128}, **settings)
        self.scheduler, self.model = Scheduler(policy, 1), model
        self.luck, self.stall_ratio = random.Random(0), stall_ratio
        self.requests, at_ns = [], 0
        while (at_ns := at_ns + round(self.luck.expovariate(per_s / NS_PER_S))) < NS_PER_S:
            priority = 1 if self.luck.random() < urgent_ratio else 0
            self.requests.append(m.Arrived(len(self.requests), priority=priority, since_ns=at_ns))
        self.now_ns, self.events, self.batch = 0, [m.ReplicaUp(0)], []
        self.outcomes, self.cutoffs = {}, {}
        self.tell()

    def run(self):
        unread = deque(self.requests)
        while unread or self.batch:
            if self.batch:
                self.finish()
            else:
                self.now_ns = max(self.now_ns, unread[0].since_ns)
            polled_ns, count = self.now_ns, 0
            while unread and unread[0].since_ns <= polled_ns:
                if not count % 32:
                    self.tell(more=True)
                count += 1
                self.read(unread.popleft())
            self.tell()
        counts = self.scheduler.counts
        assert len(self.outcomes) == len(self.requests) == counts.arrived
        assert counts.arrived == counts.served + sum(counts.shed.values())
        return Counter(self.outcomes.values())

    def finish(self):
        ms = (self.model[0] + self.model[1] * len(self.batch)) * self.luck.lognormvariate(0, 0.04)
        self.now_ns += round((ms + 4 * (self.luck.random() < self.stall_ratio)) * NS_PER_MS)
        self.events.append(m.BatchDone(0, (), self.now_ns))
        for number in self.batch:
            self.now_ns += REPLY_NS
            took_ms = (self.now_ns - self.requests[number].since_ns) / NS_PER_MS
            self.outcomes[number] = "in time" if took_ms <= DEADLINE_MS + 1 else "late"
        self.batch = []

    def read(self, request):
        self.now_ns += READ_NS
        cutoff_ns = self.cutoffs.get(((), 1, 1, None, request.priority), 0)
        if request.since_ns < cutoff_ns:
            self.now_ns += REFUSE_NS
            self.outcomes[request.request] = "turned away"
            self.events.append(m.TurnedAway(1, request.priority))
        else:
            self.now_ns += ADMIT_NS
            self.events.append(request)

    def tell(self, more=False):
        events, self.events = self.events, []
        commands = self.scheduler.handle_all(events, self.now_ns, more)
        self.cutoffs = self.scheduler.cutoffs(self.now_ns)
        for command in commands:
            if isinstance(command, m.RunBatch):
                assert not more
                self.batch = command.requests
            elif isinstance(command, m.Shed):
                self.now_ns += REPLY_NS
                self.outcomes[command.request] = "shed"


def test_nothing_is_refused_near_capacity():
    assert set(Turns(LARGE, 7000).run()) == {"in time"}


OVERLOADS = {  # A model, requests a second, the share of batches that stall, and the least in time.
    "three times capacity": (LARGE, 21_000, 0, 6500),
    "with a few stalls": (LARGE, 21_000, 0.1, 5900),
    "on a noisy machine": (LARGE, 21_000, 0.5, 3800),
    "more than the driver can serve": (SMALL, 45_000, 0, 23_000),
}


@pytest.mark.parametrize(("model", "per_s", "stalls", "least"), OVERLOADS.values(), ids=OVERLOADS)
def test_an_overload_is_refused_early_and_the_rest_answered_in_time(model, per_s, stalls, least):
    ends = Turns(model, per_s, stalls).run()
    assert ends["in time"] > least and ends["late"] < 0.05 * least
    assert ends["turned away"] > 1.5 * ends["shed"]


@pytest.mark.parametrize("urgent_ratio", [0.02, 0.2])
def test_a_high_priority_is_answered_under_overload(urgent_ratio):
    turns = Turns(LARGE, 21_000, urgent_ratio=urgent_ratio, queue_order="priority")
    assert turns.run()["in time"] > 5500
    urgent = [turns.outcomes[each.request] for each in turns.requests if each.priority]
    assert urgent.count("in time") > 0.97 * len(urgent)


@pytest.mark.parametrize("order", ["fifo", "priority", "earliest_deadline"])
def test_the_door_refuses_what_a_cutoff_does(order):
    turns, checked = Turns(LARGE, 21_000, 0.1, 0.1, queue_order=order), []

    def tell(more=False):
        Turns.tell(turns, more)
        if turns.luck.random() < 0.1:
            for (*_, priority), cutoff_ns in turns.cutoffs.items():
                late = m.Arrived(-1, priority=priority, since_ns=cutoff_ns - 1)
                commands = deepcopy(turns.scheduler).handle_all([late], turns.now_ns, more=True)
                checked.append(m.Shed(-1, m.ShedReason.OVERLOADED) in commands)

    turns.tell = tell
    turns.run()
    assert len(checked) > 30 and all(checked)


BYPASSED = [{"rate_limit": {"per_s": 1e6}}, {"fallback": {"cached_reply": True}}]


@pytest.mark.parametrize("settings", [*BYPASSED, {"dead_letters": {"keep_payloads": True}}])
def test_no_cutoff_bypasses_a_setting(settings):
    assert "turned away" not in Turns(LARGE, 12_000, **settings).run()
