"""Made-up telemetry, and an analyzer on a real data folder whose clock the test moves."""

import itertools
import json

import numpy as np
import pyarrow as pa

from tailwatch.config import Config
from tailwatch.conventions import Stage
from tailwatch_analyzer.alerting.journal import incident_message
from tailwatch_analyzer.analyzer import Analyzer
from tailwatch_analyzer.requests.adapters import with_built_in
from tailwatch_analyzer.requests.derive import derive
from tailwatch_store.control.database import Control
from tailwatch_store.control.models import Delivery
from tailwatch_store.folder import Folder
from tailwatch_store.schema import METRICS, SPANS

EPOCH_S = 1_700_000_000

_ids = itertools.count(1)


def span(name, at_ms, ms, parent=None, *, kind=None, attributes=None, **columns):
    """A row of `spans`. A child is in its parent's service unless it names another."""
    inherited = {key: parent[key] for key in ("service", "instance", "seq")} if parent else {}
    enters = parent is None or "service" in columns
    start_ns = EPOCH_S * 10**9 + round(at_ms * 1e6)
    return {
        "seq": 1,
        "trace_id": parent["trace_id"] if parent else f"{next(_ids):032x}",
        "span_id": f"{next(_ids):016x}",
        "parent_span_id": parent["span_id"] if parent else None,
        "environment": "",
        "namespace": "",
        "pod": "",
        "service": "fraud",
        "instance": "a",
        "host": "node",
        "name": name,
        "kind": kind or ("server" if enters else "internal"),
        "start_ns": start_ns,
        "end_ns": start_ns + round(ms * 1e6),
        "failed": False,
        "weight": 1.0,
        "attributes": json.dumps(attributes or {}),
        "resource": "{}",
        **inherited,
        **columns,
    }


def table(spans):
    return pa.Table.from_pylist(spans, SPANS.columns).sort_by("seq")


def derived(*spans, after=0, upto=9, adapters=()):
    """The rows of `requests` and of `links`."""
    found = derive(table(list(spans)), after, upto, with_built_in(adapters))
    return (rows.to_pylist() for rows in found)


def stages(request):
    return {stage: request[f"{stage}_ms"] for stage in Stage if request[f"{stage}_ms"]}


class Rig:
    def __init__(self, data, **settings):
        data.mkdir(exist_ok=True)
        Control(Folder(data)).migrate()
        self.config = Config(data=data, **settings)
        self.analyzer = Analyzer(self.config)
        self.random = np.random.default_rng(0)
        self.now_s = 0
        self._seq = itertools.count(self.analyzer.telemetry.spans.position() + 1)

    def restart(self, **settings):
        """As after `kill -9`: whatever was not stored is gone."""
        self.config = Config(**dict(self.config) | settings)
        self.analyzer = Analyzer(self.config)

    def jitter(self, ms):
        return ms * self.random.lognormal(0, 0.2)

    def play(self, seconds, trace, rate=20, gauges=None, delay_s=0):
        """`trace(at_ms)` gives one request's spans; `gauges` maps (name, instance) to a value."""
        start_ms, count = self.now_s * 1000, round(seconds * rate)
        times = np.sort(self.random.uniform(start_ms, start_ms + seconds * 1000, count))
        seq = next(self._seq)
        spans = [each | {"seq": seq} for at_ms in times for each in trace(at_ms)]
        readings = [
            {"seq": seq, "name": name, "time_ns": (EPOCH_S + second) * 10**9, "value": value}
            | {"environment": "", "service": "fraud", "instance": instance, "host": "node"}
            | {"attributes": "{}"}
            for (name, instance), value in (gauges or {}).items()
            for second in range(self.now_s, self.now_s + seconds)
        ]
        self.analyzer.telemetry.metrics.append(pa.Table.from_pylist(readings, METRICS.columns), seq)
        self.analyzer.telemetry.spans.append(table(spans), seq)
        self.now_s += seconds
        self.step(delay_s)

    def step(self, delay_s=0):
        self.analyzer.monitor.step(EPOCH_S + self.now_s + 1 + delay_s, last=True)

    def incidents(self):
        with self.analyzer.control.read() as records:
            return [incident_message(each) for each in reversed(records.incidents(None, 100))]

    def rows(self, model):
        with self.analyzer.control.read() as records:
            return list(reversed(records.newest(model)))

    def notices(self):
        return [(each.incident_id, each.notice) for each in self.rows(Delivery)]
