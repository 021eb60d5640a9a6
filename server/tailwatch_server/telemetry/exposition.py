"""The `/metrics` page."""

from collections.abc import Iterable, Iterator, Mapping

from prometheus_client import Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from tailwatch_server.telemetry.recorder import Recorder
from tailwatch_server.telemetry.tally import COMPLIANCE_OVER_S, Histogram

PREFIX = "tailwatch_serve_"
BREAKER_STATES = ("closed", "open", "half_open")
FAMILIES = {
    "requests": ("counter", "Requests that have ended, by outcome."),
    "request_duration_seconds": ("histogram", "Latency of the requests that the model answered."),
    "sla_requests": ("counter", "Valid requests, by whether the model answered by the deadline."),
    "sla_compliance_ratio": ("gauge", f"The share that met it in the last {COMPLIANCE_OVER_S} s."),
    "queue_depth": ("gauge", "Requests that wait for a replica."),
    "queue_capacity": ("gauge", "The most that may wait."),
    "hedged_requests": ("counter", "Requests that were sent to a second replica."),
    "batch_rows": ("histogram", "Rows in a model call."),
    "batch_duration_seconds": ("histogram", "How long a batch held its replica."),
    "replica_ready": ("gauge", "1 while the replica takes traffic."),
    "replica_outstanding": ("gauge", "Requests queued for the replica or running on it."),
    "replica_breaker": ("gauge", "1 for the state that the replica's breaker is in."),
    "feature_lookups": ("counter", "Requests for features, by result."),
    "feature_fetches": ("counter", "Calls to the feature store, by result."),
    "feature_cache_entries": ("gauge", "Keys in the feature cache."),
    "feature_cache_bytes": ("gauge", "Their size."),
    "feature_breaker": ("gauge", "1 for the state that the feature store's breaker is in."),
    "traced_requests": ("counter", "Requests that were sampled as traces."),
    "unreported_requests": ("counter", "Requests left out because the exporter was behind."),
}

Sample = tuple[str, Mapping[str, str], float | Histogram]


class Page(Collector):
    def __init__(self, recorders: Iterable[Recorder], now_ns: int) -> None:
        self._recorders, self._now_ns = recorders, now_ns

    def collect(self) -> Iterable[Metric]:
        families = {
            name: Metric(PREFIX + name, meaning, kind) for name, (kind, meaning) in FAMILIES.items()
        }
        for recorder in self._recorders:
            for name, labels, value in _samples(recorder, self._now_ns):
                _add(families[name], {"model": recorder.model, **labels}, value)
        return [family for family in families.values() if family.samples]


def _samples(recorder: Recorder, now_ns: int) -> Iterator[Sample]:
    tally, status = recorder.tally, recorder.status()
    tally.expect({replica.version for replica in status.replicas})
    for (version, outcome), count in tally.outcomes.items():
        yield "requests", {"version": version, "outcome": outcome}, count
    for version, histogram in tally.latency.items():
        yield "request_duration_seconds", {"version": version}, histogram
    yield "sla_requests", {"result": "met"}, tally.met
    yield "sla_requests", {"result": "missed"}, tally.missed
    yield "sla_compliance_ratio", {}, tally.compliance(now_ns)
    yield "queue_depth", {}, status.waiting
    yield "queue_capacity", {}, status.policy.max_queue
    yield "hedged_requests", {}, tally.hedged
    yield "batch_rows", {}, tally.batch_rows
    yield "batch_duration_seconds", {}, tally.batch_seconds
    yield "traced_requests", {}, tally.traced
    yield "unreported_requests", {}, tally.unsent
    for replica in status.replicas:
        labels = {"replica": replica.instance, "version": replica.version}
        yield "replica_ready", labels, replica.ready
        yield "replica_outstanding", labels, replica.outstanding
        for state in BREAKER_STATES:
            yield "replica_breaker", {**labels, "state": state}, replica.breaker == state
    if cache := status.cache:
        for name, counts in (("lookups", cache.lookups), ("fetches", cache.fetches)):
            for result, count in counts.items():
                yield f"feature_{name}", {"result": result}, count
        yield "feature_cache_entries", {}, cache.entries
        yield "feature_cache_bytes", {}, cache.bytes
        for state in BREAKER_STATES:
            yield "feature_breaker", {"state": state}, cache.breaker == state


def _add(family: Metric, labels: dict[str, str], value: float | Histogram) -> None:
    if not isinstance(value, Histogram):
        family.add_sample(family.name + "_total" * (family.type == "counter"), labels, value)
        return
    counts = value.counts.cumsum().tolist()
    for bound, count in zip((*value.bounds, float("inf")), counts, strict=True):
        family.add_sample(f"{family.name}_bucket", {**labels, "le": floatToGoString(bound)}, count)
    family.add_sample(f"{family.name}_count", labels, counts[-1])
    family.add_sample(f"{family.name}_sum", labels, value.sum)
