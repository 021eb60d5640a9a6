"""Made-up servers whose true service times are known, and the records that they would send."""

import base64
import json
import random
from collections import defaultdict

import numpy as np

from tailwatch import replay_record
from tailwatch.control import patched
from tailwatch.conventions import NS_PER_S
from tailwatch.policy import Policy
from tailwatch.replay_record import ARRIVALS, BATCHES, TEXTS, Chunk, Setting
from tailwatch.scheduling.messages import ShedReason
from tailwatch_analyzer.replay.record import record_of
from tests.scheduling.simulation import Simulation

EPOCH_S = 1_700_000_000
AS_IT_WAS = {"routing": "round_robin", "scaling": {"replicas": 3}}


def healthy(replica, rows, ms):
    return 4 + 0.5 * rows


def one_slow(replica, rows, ms):
    return healthy(replica, rows, ms) * (6 if replica == 1 else 1)


class Served(Simulation):
    """Poisson traffic. `later` maps a second to the version that serves from then on."""

    def __init__(self, change=None, service_ms=healthy, per_s=200, seconds=10, later=None):
        self.policy = Policy.model_validate(patched(AS_IT_WAS, change or {}))
        self.seconds, self.versions = seconds, {0: "1"} | (later or {})
        self.took_ms, luck = [], random.Random(1)

        def timed(*batch):
            self.took_ms.append(service_ms(*batch) * luck.lognormvariate(0, 0.1))
            return self.took_ms[-1]

        super().__init__(self.policy, self.policy.scaling.replicas, timed)
        self.steady(per_s, seconds).run()

    def figures(self):
        """p50 and p99 of the answered requests, and the share of the others."""
        outcomes = self.outcomes
        answered = [ms for each, ms in self.latency_ms.items() if type(outcomes[each]) is int]
        return *np.percentile(answered, [50, 99]), 1 - len(answered) / len(outcomes)

    def chunks(self, run="run", extra_us=0):
        """One for each second: its first and last `unix_us`, and its span's attributes."""
        arrivals, batches, epoch_us = defaultdict(list), defaultdict(list), EPOCH_S * 10**6
        for request, (_, at_ns, _) in self.arrivals.items():
            ended_ns, how = self.ends[request]
            latency_us = (ended_ns - at_ns) // 1000 + extra_us
            row = epoch_us + at_ns // 1000, 1, 1, 50, 0, 0, 0, 1, 1, latency_us
            arrivals[at_ns // NS_PER_S].append((*row, getattr(how, "reason", "answered")))
        for (ms, replica, requests), took_ms in zip(self.batches, self.took_ms, strict=True):
            row = epoch_us + int(ms * 1000), int(took_ms * 1000), len(requests), len(requests)
            batches[min(int(ms // 1000), self.seconds - 1)].append((*row, replica))

        found = []
        for second in range(self.seconds):
            version = self.versions[since := max(s for s in self.versions if s <= second)]
            set_us = epoch_us + since * 10**6
            ready = [
                f"{run}/replica-{n + 1}@{version}" for n in range(self.policy.scaling.replicas)
            ]
            names = ["answered", *map(str, ShedReason), version, *ready]
            policy = patched(self.policy.model_dump(), {"versions": {"weights": {version: 1}}})
            setting = Setting(Policy(**policy).model_dump_json(), tuple(ready))
            for *times_us, data in replay_record.write(
                Chunk(run, len(found), set_us, setting, names, b"", b""),
                _columns([(*row, version) for row in arrivals[second]], ARRIVALS, names),
                _columns(
                    [(*r[:-1], ready[r[-1]], version) for r in batches[second]], BATCHES, names
                ),
            ):
                found.append((*times_us, {replay_record.DATA: base64.b64encode(data).decode()}))
        return found


def window(chunks, from_s=0, to_s=10_000):
    recordings = replay_record.read(json.dumps(attributes) for *_, attributes in chunks)
    return record_of(recordings, *((EPOCH_S + s) * NS_PER_S for s in (from_s, to_s)))


def _columns(rows, columns, names):
    return {
        name: np.array([names.index(row[at]) if name in TEXTS else row[at] for row in rows], int)
        for at, name in enumerate(columns)
    }
