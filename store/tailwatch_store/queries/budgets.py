"""Good and bad requests for many objectives at once, in one pass over the record."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa

from tailwatch.conventions import NS_PER_S
from tailwatch_store.engine import FULL_NAME, run
from tailwatch_store.queries import Telemetry, Window
from tailwatch_store.rollups import (
    BIN_GROWTH,
    DURATION,
    HOUR_NS,
    MINUTE_NS,
    TOKEN_TIMES,
    as_bins,
    binned,
    union,
)

DAY_NS = 24 * HOUR_NS
LAST_NS = 2**63 - 1
EVERY_MEASURE = DURATION + TOKEN_TIMES
SELECTION_TYPES = {
    **{"id": "INT", "limit_ms": "DOUBLE", "failures": "BOOLEAN"},
    **dict.fromkeys(("environment", "namespace", "service", "route", "model", "measure"), "TEXT"),
}


class Selection(NamedTuple):
    """Some of a service's requests. A route or model of None matches all."""

    environment: str
    service: str
    route: str | None
    model: str | None
    measure: str
    limit_ms: float = 0
    # A failed request may have no token times. It counts on the routes that are known to have them.
    token_routes: frozenset[str] = frozenset()


class Record:
    """The requests and histograms that are stored at this moment, each counted once."""

    def __init__(self, telemetry: Telemetry, measures: Sequence[str] = EVERY_MEASURE) -> None:
        self._measures = measures
        self._rollups = [(rollup, rollup.snapshot()) for rollup in telemetry.rollups]
        self._sources = {each: each.snapshot() for each in telemetry.rolled_up}
        self.seqs = {table.spec.name: own.position for table, own in self._sources.items()}

    def history(self, from_ns: int, minutes_from_ns: int = LAST_NS) -> str:
        """SQL for bins by the hour, and then by the minute. Both times are on the hour."""
        tiers = {HOUR_NS: (from_ns, minutes_from_ns - 1), MINUTE_NS: (minutes_from_ns, LAST_NS)}
        return self._together(
            (rollup.source.spec.name, select, *tiers[rollup.period_ns])
            for rollup, own in self._rollups
            for select in rollup.bins(
                own, self._sources[rollup.source], *tiers[rollup.period_ns], self._measures
            )
        )

    def news(self, seqs: Mapping[str, int], window: Window) -> str:
        """SQL for bins by the minute, of what has come since an earlier record's `seqs`."""

        def selects() -> Iterator[tuple[str, str, int, int]]:
            for table, own in self._sources.items():
                name, seq = table.spec.name, seqs.get(table.spec.name, 0)
                if files := own.paths(seq, *window):
                    where = f"seq > {seq} AND end_ns BETWEEN {window.from_ns} AND {window.to_ns}"
                    yield (
                        name,
                        as_bins(table.spec, files, MINUTE_NS, where, self._measures),
                        0,
                        LAST_NS,
                    )

        return self._together(selects())

    @staticmethod
    def _together(parts: Iterator[tuple[str, str, int, int]]) -> str:
        selects = [
            f"SELECT *, {source == 'requests'} AS traced FROM ({select}) "
            f"WHERE time_ns BETWEEN {from_ns} AND {to_ns}"
            for source, select, from_ns, to_ns in parts
        ]
        return union(selects or [f"SELECT *, false AS traced FROM {union([])}"])


def sources(bins: str) -> list[tuple[str, str, str, str | None]]:
    """Each environment, service and measure in the bins, with the route of a token time."""
    found = run(f"""
        SELECT environment, {FULL_NAME}, measure, route FROM (
            SELECT DISTINCT environment, namespace, service, measure,
                CASE WHEN measure <> 'duration' THEN coalesce(route, '') END AS route
            FROM {bins}
        )
    """)
    return list(zip(*(column.to_pylist() for column in found.columns), strict=True))


def tallies(bins: str, selections: Sequence[Selection]) -> pa.Table:
    """`id` is the place of a selection. A request is bad if it failed or was over the limit."""
    over = "b.bin > s.bin OR (b.bin = s.bin AND b.above AND NOT s.above)"
    sums = f"""
        SELECT id, time_ns // {NS_PER_S} AS start_s,
            sum(weight) AS requests, sum(weight * bad) AS bad,
            sum(samples) AS samples, sum(samples * bad) AS bad_samples
        FROM (SELECT id, time_ns, weight, samples, (failed OR {over})::INT AS bad {_chosen(bins)})
        GROUP BY id, time_ns ORDER BY id, time_ns
    """
    return run(sums, selections=_as_json(selections))


def daily_histograms(bins: str, selections: Sequence[Selection]) -> pa.Table:
    """`upto_ms` is the end of a bin, and infinite for failed requests."""
    sums = f"""
        SELECT id, day, coalesce(pow({BIN_GROWTH}::DOUBLE, bin + 0.5), 'inf'::DOUBLE) AS upto_ms,
            weight, samples
        FROM (
            SELECT id, time_ns // {DAY_NS} AS day, CASE WHEN NOT failed THEN b.bin END AS bin,
                sum(weight) AS weight, sum(samples) AS samples
            {_chosen(bins)} GROUP BY 1, 2, 3
        )
        ORDER BY id, upto_ms
    """
    return run(sums, selections=_as_json(selections))


def _chosen(bins: str) -> str:
    return f"""
        FROM {bins} AS b JOIN (
            SELECT *, {binned("limit_ms")} FROM (
                SELECT unnest(
                    from_json($selections, '[{json.dumps(SELECTION_TYPES)}]'), recursive := true
                )
            )
        ) AS s USING (environment, namespace, service, measure)
        WHERE coalesce(s.route = coalesce(b.route, ''), true)
          AND coalesce(s.model = coalesce(b.model, ''), true)
          AND (s.failures IS NULL OR (s.failures = failed AND (traced OR NOT failed)))
    """


def _as_json(selections: Sequence[Selection]) -> str:
    rows = []
    for place, each in enumerate(selections):
        parts: list[dict[str, object]] = [{}]
        if each.measure in TOKEN_TIMES:
            routes = (route for route in each.token_routes if each.route in (None, route))
            parts = [{"failures": False}]
            parts += [{"failures": True, "measure": "duration", "route": one} for one in routes]
        # Joining on the stored columns is far cheaper than making each row's full name.
        names = [("", each.service)] + [
            (each.service[:at], each.service[at + 1 :])
            for at, letter in enumerate(each.service)
            if letter == "/" and at
        ]
        shared = each._asdict() | {"id": place, "token_routes": None}
        rows += [
            shared | {"namespace": namespace, "service": service} | part
            for namespace, service in names
            for part in parts
        ]
    return json.dumps(rows)
