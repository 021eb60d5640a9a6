"""A rig whose only check finds what the test says."""

import time
from dataclasses import replace

from tailwatch.api import IncidentType, Severity, SilenceRequest
from tailwatch_analyzer.alerting.condition import Condition
from tailwatch_analyzer.alerting.silences import add_silence
from tailwatch_analyzer.moments import at_second
from tests.analyzer.made_up import EPOCH_S, Rig, span


def condition(service="fraud", type="drift", **others):
    usual = {
        "severity": Severity.CRITICAL,
        "environment": "",
        "since_s": EPOCH_S,
        "summary": f"{service} has a {type}.",
        "advice": "Look into it.",
    }
    return Condition(f"{type} {service}", IncidentType(type), service=service, **usual | others)


class Desk(Rig):
    def __init__(self, data, **settings):
        super().__init__(data, **settings)
        self.found, self.held = [], {}
        self.analyzer.checker.checks = {"made up": self._check}

    @property
    def clock_s(self):
        return EPOCH_S + self.now_s

    def restart(self, **settings):
        super().restart(**settings)
        self.analyzer.checker.checks = {"made up": self._check}

    def find(self, *conditions, after_s=2):
        self.found = list(conditions)
        self.now_s += after_s
        self.analyzer.check(self.clock_s)

    def send(self, later_s=0):
        """One round of each webhook's thread, at once and without its pauses."""
        for sender in self.analyzer.outbox.senders.values():
            sender.channel.format = replace(sender.channel.format, pause_s=0)
            sender.step(time.monotonic() + later_s)

    def acknowledge(self, incident_id=1):
        with self.analyzer.control.write() as records:
            self.analyzer.pager.acknowledge(records, incident_id, "ada", self.clock_s)

    def silence(self, duration_s=600, **scope):
        request = SilenceRequest(reason="Work.", duration_s=duration_s, **scope)
        with self.analyzer.control.write() as records:
            return add_silence(records, request, "ada", at_second(self.clock_s))

    def serve(self, seconds, ms):
        self.play(seconds, lambda at_ms: [span("GET /", at_ms, self.jitter(ms))])

    def _check(self, _now_s, held):
        self.held = held
        return self.found
