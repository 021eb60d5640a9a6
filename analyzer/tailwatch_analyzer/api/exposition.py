"""What /metrics tells Prometheus. A value that is not known has no series, and is never 0."""

import hashlib
import time
from collections.abc import Iterator
from itertools import chain

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from tailwatch import api
from tailwatch.conventions import NS_PER_S
from tailwatch.scraping import Health
from tailwatch_analyzer.analyzer import Analyzer
from tailwatch_analyzer.api.charts import services
from tailwatch_store.control.models import Delivery
from tailwatch_store.queries import Window
from tailwatch_store.queries.readings import scrape_health

MOST_SERVICES, MOST_TARGETS = 500, 2000  # Those in the most trouble come first.
MOST_LABEL_CHARS = 128
DISCOVERY_EVERY_S = 60  # At the least.

MEANINGS = {
    "service_state": "1 for the state that the service is in, and 0 for the others.",
    "service_latency_seconds": "Percentiles of the last minute.",
    "service_baseline_seconds": "Percentiles of the learned baseline.",
    "service_requests_per_second": "Over the last minute.",
    "service_errors_per_second": "Over the last minute.",
    "service_last_seen_timestamp_seconds": "The end of its newest request.",
    "slo_limit_seconds": "The limit of an SLO.",
    "slo_met": "Whether the last minute met the limit.",
    "slo_budget_left_ratio": "Of the period's error budget. Below 0 it is overspent.",
    "slo_burn_rate": "Over the window. At 1 the budget lasts exactly the period.",
    "slo_burn_threshold": "The burn rate from which the window alerts.",
    "services_omitted": f"Services past the first {MOST_SERVICES}, which have no series here.",
    "incidents_firing": "Incidents that are open.",
    "deliveries_pending": "Notices that no webhook has taken yet.",
    "deliveries_failing": "Notices that a webhook refused, and has taken no later one since.",
    "analyzed_timestamp_seconds": "The end of the analyzer's last pass.",
    "analyzer_lag_seconds": "Time since the analyzer's last pass.",
    "analyzer_behind": "1 while the analyzer works through a backlog.",
    "scrape_up": "Whether the target's last scrape worked.",
    "scrape_duration_seconds": "Of the target's last scrape.",
    "scrape_series": "Series read from the target.",
    "scrape_impossible_points_total": "Points dropped because no device can read them.",
    "scrape_discovery_up": "Whether all sources of the service's targets answered.",
}
SCRAPE_NAMES: dict[str, str] = {
    Health.UP: "scrape_up",
    Health.DURATION: "scrape_duration_seconds",
    Health.SERIES: "scrape_series",
    Health.IMPOSSIBLE: "scrape_impossible_points_total",
    Health.DISCOVERY_UP: "scrape_discovery_up",
}

Sample = tuple[str, dict[str, str], float | None]


class Exposition(Collector):
    def __init__(self, analyzer: Analyzer, status: api.Status) -> None:
        self._analyzer, self._status = analyzer, status

    def collect(self) -> Iterator[Metric]:
        families = {
            name: (CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily)(
                f"tailwatch_{name}", meaning
            )
            for name, meaning in MEANINGS.items()
        }
        for name, labels, value in chain(self._services(), self._own(), self._scrapes()):
            if value is not None:
                short = {key: _shortened(text) for key, text in labels.items()}
                families[name].add_sample(f"tailwatch_{name}", short, float(value))
        yield from families.values()

    def _services(self) -> Iterator[Sample]:
        found = services(self._analyzer)
        yield "services_omitted", {}, max(len(found) - MOST_SERVICES, 0)
        for service in found[:MOST_SERVICES]:
            yield from _of_service(service)

    def _own(self) -> Iterator[Sample]:
        with self._analyzer.control.read() as records:
            firing = len(records.incidents(True, None))
            pending = len(records.newest(Delivery, status="pending"))
        analyzed_s = self._analyzer.analyzed_s
        yield "incidents_firing", {}, firing
        yield "deliveries_pending", {}, pending
        yield "deliveries_failing", {}, self._status.failing_deliveries
        yield "analyzed_timestamp_seconds", {}, analyzed_s
        yield "analyzer_lag_seconds", {}, analyzed_s and max(time.time() - analyzed_s, 0)
        yield "analyzer_behind", {}, self._analyzer.monitor.behind

    def _scrapes(self) -> Iterator[Sample]:
        if not (jobs := self._analyzer.config.scrape):
            return
        # A target that discovery has dropped leaves once its next two scrapes are overdue.
        fresh_s = DISCOVERY_EVERY_S + max(2 * job.interval_s + job.timeout_s for job in jobs)
        now_ns = time.time_ns()
        window = Window(now_ns - int(fresh_s * NS_PER_S), now_ns + NS_PER_S)
        rows = scrape_health(self._analyzer.telemetry, window).to_pylist()
        targets = [(row["environment"], row["service"], row["instance"]) for row in rows]
        checked = (Health.UP, Health.DISCOVERY_UP)
        worst = [each for each, row in zip(targets, rows, strict=True) if row["name"] in checked]
        shown = set(worst[:MOST_TARGETS])
        for target, row in zip(targets, rows, strict=True):
            if target in shown:
                labels = dict(zip(("environment", "service", "target"), target, strict=True))
                yield SCRAPE_NAMES[row["name"]], labels, row["value"]


def _of_service(service: api.Service) -> Iterator[Sample]:
    labels = {"environment": service.environment, "service": service.name}
    recent = service.recent
    for state in api.ServiceState:
        yield "service_state", labels | {"state": state}, state is service.state
    yield "service_last_seen_timestamp_seconds", labels, service.last_seen.timestamp()
    yield "service_requests_per_second", labels, service.rate_per_s
    error_ratio = recent.errors / recent.requests if recent.requests else 0
    yield "service_errors_per_second", labels, service.rate_per_s * error_ratio
    for name, latency in (("latency", recent), ("baseline", service.usual)):
        for percentile in (50, 90, 99):
            ms = getattr(latency, f"p{percentile}_ms")
            yield (
                f"service_{name}_seconds",
                labels | {"percentile": f"p{percentile}"},
                ms and ms / 1000,
            )
    for objective in service.objectives:
        yield from _of_objective(objective, labels)


def _of_objective(objective: api.Objective, of_service: dict[str, str]) -> Iterator[Sample]:
    labels = of_service | {
        "slo": objective.slo,
        "route": objective.route or "",
        "model": objective.model or "",
        "measure": objective.measure,
        "percentile": f"p{objective.percentile:g}",
    }
    yield "slo_limit_seconds", labels, objective.limit_ms / 1000
    yield "slo_met", labels, objective.met
    yield "slo_budget_left_ratio", labels, objective.budget.left_ratio
    for burn in objective.budget.burns:
        of_window = labels | {"window": burn.window}
        yield "slo_burn_rate", of_window, burn.rate
        yield "slo_burn_threshold", of_window, burn.threshold


def _shortened(text: str) -> str:
    """One line, since `.*` matches no more in Prometheus 2. Names that differ stay apart."""
    if len(text) <= MOST_LABEL_CHARS and "\n" not in text:
        return text
    start = text[: MOST_LABEL_CHARS - 9].replace("\n", " ")
    return f"{start}~{hashlib.sha256(text.encode()).hexdigest()[:8]}"
