"""What a receiver counts about itself. Every series exists from the start, at zero."""

from prometheus_client import CollectorRegistry, Counter, Gauge, disable_created_metrics

from tailwatch_collector.otlp.errors import REASONS
from tailwatch_collector.otlp.signals import SIGNALS

disable_created_metrics()
REGISTRY = CollectorRegistry()


def _counter(name: str, meaning: str, *labels: str) -> Counter:
    return Counter(name, meaning, labels, namespace="tailwatch_collector", registry=REGISTRY)


def _gauge(name: str, meaning: str) -> Gauge:
    return Gauge(name, meaning, ["queue"], namespace="tailwatch_collector", registry=REGISTRY)


ACCEPTED = _counter("accepted_items", "Spans and points acknowledged, repeats included.", "signal")
REJECTED = _counter("rejected_items", "Items left out of a partial success.", "signal", "reason")
DUPLICATES = _counter("duplicate_items", "Items that were stored already.", "signal")
REFUSED = _counter("refused_exports", "Requests refused as a whole.", "reason")
QUEUE_BYTES = _gauge("queue_bytes", "Data waiting in a queue.")
QUEUE_CAPACITY_BYTES = _gauge("queue_capacity_bytes", "The size at which senders must retry.")

for _signal in SIGNALS:
    ACCEPTED.labels(_signal.name)
    DUPLICATES.labels(_signal.name)
    for _reason in ("invalid", "over_limit") if _signal.table else ("not_kept",):
        REJECTED.labels(_signal.name, _reason)
for _reason in REASONS.values():
    REFUSED.labels(_reason)
