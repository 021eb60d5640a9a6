"""Made-up requests straight into a detector."""

import json

import numpy as np
import pyarrow as pa

from tailwatch.config.slos import Slo
from tailwatch_analyzer.alerting.episodes import Episodes
from tailwatch_analyzer.detection.detector import Detector
from tailwatch_analyzer.detection.gatherer import Gatherer
from tailwatch_analyzer.detection.sampling import of_requests

EXPORT_EVERY_S = 5


def slos_of(service, limits_ms, **selectors):
    limits = {f"p{percentile}_ms": ms for percentile, ms in (limits_ms or {}).items()}
    return [Slo(service=service, **limits, **selectors)] if limits else []


class Feed:
    """Poisson traffic into a detector, exported every five seconds as the stock SDK does."""

    def __init__(self, slo=None, seed=0, **selectors):
        self.slos = slos_of("fraud", slo, **selectors)
        self.now_s = 10_000
        self.detector = Detector(self.slos, {}, self.now_s)
        self.episodes = Episodes(lambda service: self.detector.calls.connected(service))
        self.random = np.random.default_rng(seed)
        self.gatherer = Gatherer("service", "instance", 6)
        self.seen = {}

    @property
    def incidents(self):
        return ["resolved" if each.ended else "firing" for each in self.seen if each.alerts]

    @property
    def broken(self):
        return {alert.signal.measure for episode in self.seen for alert in episode.alerts}

    def restart(self):
        saved = json.loads(json.dumps(list(self.detector.take_changes(np.inf).items())))
        self.detector = Detector(self.slos, {tuple(key): v for key, v in saved}, self.now_s)
        return self

    def send(self, ends_s, ms, **columns):
        """A column may be a function of the number of rows."""
        usual = {"environment": "", "service": "fraud", "route": "/predict", "instance": ""}
        usual |= {"failed": False, "weight": 1.0, "duration_ms": ms, "own_time_ms": ms}
        rows = {
            name: np.broadcast_to(value(len(ends_s)) if callable(value) else value, len(ends_s))
            for name, value in (usual | columns).items()
        }
        requests = pa.table(rows | {"end_ns": (ends_s * 1e9).astype(np.int64)})
        requests = self.gatherer.complete(requests, self.now_s, everything=False)
        series = of_requests(requests, self.detector.promises) if requests else []
        self.seen |= dict.fromkeys(self.episodes.absorb(self.detector.observe(series, self.now_s)))

    def draw(self, from_s, to_s, ms, rate=20, sigma=0.3, slow_share=0, slow_ms=0):
        count = self.random.poisson(rate * (to_s - from_s))
        typical = np.where(self.random.random(count) < slow_share, slow_ms, ms)
        spread = self.random.lognormal(0, sigma, count)
        return self.random.uniform(from_s, to_s, count), typical * spread

    def run(self, seconds, ms, every_s=EXPORT_EVERY_S, columns=None, **shape):
        """`columns` maps the drawn times to further columns, which may replace `duration_ms`."""
        end_s = self.now_s + seconds
        while self.now_s < end_s:
            from_s, self.now_s = self.now_s, min(self.now_s + every_s, end_s)
            if ms is not None:
                ends_s, drawn = self.draw(from_s, self.now_s, ms, **shape)
                more = columns(drawn) if callable(columns) else columns or {}
                self.send(ends_s, more.get("duration_ms", drawn), **more)
        return self
