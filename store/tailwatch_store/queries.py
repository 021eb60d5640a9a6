"""What the analyzer and the API ask of the stored telemetry."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from tailwatch.conventions import NS_PER_S
from tailwatch_store.engine import query
from tailwatch_store.folder import Folder
from tailwatch_store.schema import LINKS, METRICS, REQUESTS, SPANS
from tailwatch_store.table import Table

CLOCK_SKEW_NS = 10 * NS_PER_S  # How far apart in time two ends of a link are looked for.
BIN_GROWTH = 1.02  # Percentiles from these bins are right within 1%.


class Window(NamedTuple):
    """Requests belong to the window in which they end."""

    from_ns: int
    to_ns: int


class Telemetry:
    def __init__(self, folder: Folder) -> None:
        self.spans = Table(folder, SPANS)
        self.metrics = Table(folder, METRICS)
        self.requests = Table(folder, REQUESTS)
        self.links = Table(folder, LINKS)
        every = (self.spans, self.metrics, self.requests, self.links)
        self.tables = {table.spec.name: table for table in every}

    def next_traces(self, after_seq: int, upto_seq: int, most_spans: int) -> tuple[pa.Table, int]:
        """All stored spans of the traces that have a span in the range, in order of arrival.

        A range with more than `most_spans` is cut short. Its real end is the second result.
        """
        seqs = {"after": after_seq, "upto": upto_seq}
        arrivals = query(
            """
            SELECT seq, min(start_ns) AS from_ns, max(end_ns) AS to_ns, count(*) AS spans
            FROM spans WHERE seq > $after AND seq <= $upto
            GROUP BY seq, start_ns // 600_000_000_000 ORDER BY seq
            """,
            SPANS,
            self.spans.files(after_seq=after_seq),
            **seqs,
        )
        windows: list[Window] = []
        for arrival in arrivals.to_pylist():
            if arrival["seq"] > seqs["upto"]:
                break
            from_ns, to_ns = arrival["from_ns"], arrival["to_ns"]
            windows.append(Window(from_ns - CLOCK_SKEW_NS, min(to_ns + CLOCK_SKEW_NS, 2**63 - 1)))
            most_spans -= arrival["spans"]
            if most_spans <= 0:
                seqs["upto"] = arrival["seq"]
        if not windows:
            return SPANS.columns.empty_table(), upto_seq
        # Old history beside live data must not pull in all the files between them.
        windows = _merged(windows)
        spans = query(
            """
            SELECT * EXCLUDE (scope, status_message, events, links) FROM spans
            WHERE end_ns >= $from_ns AND start_ns <= $to_ns
              AND trace_id IN (SELECT trace_id FROM spans WHERE seq > $after AND seq <= $upto)
            """,
            SPANS,
            _files(self.spans, windows),
            from_ns=windows[0].from_ns,
            to_ns=windows[-1].to_ns,
            **seqs,
        )
        return spans.sort_by("seq"), seqs["upto"]

    def sample(
        self,
        table: Table,
        environment: str,
        services: Collection[str],
        window: Window,
        without: Sequence[Window] = (),
        most_each: int = 20_000,
    ) -> pa.Table:
        """Requests of the services, or links into them: at most about `most_each` of each.

        Weights rise to match, so counts and percentiles still describe the whole window.
        """
        service = "callee" if table is self.links else "service"
        return self._within(
            table,
            window,
            f"""
            WITH wanted AS NOT MATERIALIZED (
                FROM {table.spec.name}
                WHERE end_ns BETWEEN $from_ns AND $to_ns AND environment = $environment
                  AND list_contains($services, {service})
                  AND NOT EXISTS (
                      FROM (SELECT unnest($without::BIGINT[][]) AS gap)
                      WHERE end_ns BETWEEN gap[1] AND gap[2])
            ),
            strides AS (
                SELECT {service}, ceil(count(*) / $most_each)::UBIGINT AS stride
                FROM wanted GROUP BY ALL
            )
            SELECT wanted.* REPLACE (weight * stride AS weight)
            FROM wanted JOIN strides USING ({service}) WHERE hash(trace_id, span_id) % stride = 0
            """,
            environment=environment,
            services=list(services),
            without=[list(gap) for gap in without],
            most_each=most_each,
        )

    def latency_bins(
        self,
        window: Window,
        step_ns: int | None = None,
        service: str | None = None,
        environment: str | None = None,
    ) -> pa.Table:
        """Histograms of duration for each service and step. Bins, unlike percentiles, add up."""
        return self._within(
            self.requests,
            window,
            """
            SELECT environment, service, (end_ns - $from_ns) // $step_ns AS step, failed,
                   pow($growth, round(ln(greatest(duration_ms, 0.001)) / ln($growth)))
                       AS duration_ms,
                   sum(weight) AS weight, count(*) AS samples,
                   min(end_ns) AS first_ns, max(end_ns) AS last_ns
            FROM requests
            WHERE end_ns BETWEEN $from_ns AND $to_ns
              AND ($service IS NULL OR service = $service)
              AND ($environment IS NULL OR environment = $environment)
            GROUP BY 1, 2, 3, 4, 5
            """,
            step_ns=step_ns or window.to_ns - window.from_ns + 1,
            growth=BIN_GROWTH,
            service=service,
            environment=environment,
        )

    def hosts(self, service: str, environment: str | None, window: Window) -> list[str]:
        rows = self._within(
            self.requests,
            window,
            """
            SELECT DISTINCT host FROM requests
            WHERE end_ns BETWEEN $from_ns AND $to_ns AND service = $service AND host <> ''
              AND ($environment IS NULL OR environment = $environment)
            """,
            service=service,
            environment=environment,
        )
        return list(rows["host"].to_pylist())

    def readings(
        self,
        window: Window,
        step_ns: int,
        environment: str | None,
        services: Collection[str],
        of_replicas: Collection[str],
        hosts: Collection[str],
        of_hosts: Collection[str],
    ) -> pa.Table:
        """Means of gauges for each step and source: a replica, a host or one of its GPUs."""
        return self._within(
            self.metrics,
            window,
            """
            WITH marked AS (
                SELECT *, list_contains($of_hosts, name) AS of_host FROM metrics
                WHERE time_ns BETWEEN $from_ns AND $to_ns AND isfinite(value)
            )
            SELECT name, if(of_host, '', service) AS service, if(of_host, host, instance) AS place,
                   coalesce(attributes ->> 'hw.id', '') AS device,
                   max(time_ns) AS time_ns, avg(value) AS value
            FROM marked
            WHERE CASE WHEN of_host
                -- A host's use that is split by state adds up to 1, so only the total will do.
                THEN list_contains($hosts::TEXT[], host) AND NOT contains(attributes, 'state"')
                     AND NOT contains(attributes, '"cpu.mode"')
                ELSE list_contains($of_replicas, name) AND list_contains($services, service)
                     AND ($environment IS NULL OR environment = $environment) END
            GROUP BY 1, 2, 3, 4, time_ns // $step_ns ORDER BY 5
            """,
            step_ns=step_ns,
            environment=environment,
            services=list(services),
            of_replicas=[str(name) for name in of_replicas],
            hosts=list(hosts),
            of_hosts=[str(name) for name in of_hosts],
        )

    def _within(self, table: Table, window: Window, sql: str, **parameters: Any) -> pa.Table:
        return query(sql, table.spec, _files(table, [window]), **window._asdict(), **parameters)


def _files(table: Table, windows: Sequence[Window]) -> list[str]:
    # A merge between two of these calls lists some spans twice, which derivation allows for.
    return sorted({path for window in windows for path in table.files(**window._asdict())})


def _merged(windows: list[Window]) -> list[Window]:
    merged: list[Window] = []
    for window in sorted(windows):
        if merged and window.from_ns <= merged[-1].to_ns:
            merged[-1] = Window(merged[-1].from_ns, max(merged[-1].to_ns, window.to_ns))
        else:
            merged.append(window)
    return merged
