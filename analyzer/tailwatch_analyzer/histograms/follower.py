"""Follows the collector's latency histograms, and keeps `buckets` and `token_buckets` up with them.

Incidents of these services are explained by `scenes.explained`.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from tailwatch.config.scrape import Histogram
from tailwatch.conventions import NS_PER_MS, NS_PER_S, full_name
from tailwatch_analyzer.detection.signals import DURATION, FIRST_TOKEN, PER_TOKEN, ServiceKey
from tailwatch_analyzer.histograms.coverage import Coverage
from tailwatch_analyzer.histograms.order import Merger, step_ns_for
from tailwatch_analyzer.histograms.series import LONGEST_GAP_NS, Interval, Series, counts_of
from tailwatch_analyzer.histograms.sources import MS_PER, read_labels, sources
from tailwatch_analyzer.histograms.spread import Cells, spread
from tailwatch_analyzer.requests.probes import is_probe
from tailwatch_store.queries import Telemetry, Window
from tailwatch_store.queries.histograms import last_points, next_points
from tailwatch_store.schema import ORIGIN, TOKEN_BUCKETS

MOST_POINTS = 2000  # In one step, which bounds memory on a backlog.
MOST_SERVICES, MOST_SERIES = 2000, 100_000  # Kept in memory. Others are read from the store again.

Point = dict[str, Any]
Found = tuple[dict[str, Any], Interval, Cells]
Piece = tuple[dict[str, Any], Cells, int]  # What its rows share; its cells; and `step_ns_for` it.


@dataclass
class _Service:
    series: dict[tuple[str, ...], Series] = field(default_factory=dict)
    seen_ns: dict[str, int] = field(default_factory=dict)  # By histogram.
    merger: Merger = field(default_factory=Merger)


class HistogramFollower:
    def __init__(
        self, telemetry: Telemetry, done_seq: int, configured: Sequence[Histogram] = ()
    ) -> None:
        """`configured` is `config.histogram`."""
        self.done_seq = done_seq
        self.coverage = Coverage()
        self._telemetry = telemetry
        self._sources = sources(configured)
        self._stored_seq = done_seq
        self._services: dict[ServiceKey, _Service] = {}

    @property
    def behind(self) -> bool:
        return self.done_seq < self._stored_seq

    def step(self, upto_seq: int) -> pa.Table | None:
        """Store the next rows, and return those that are ready to be judged.

        These have the columns and weights of the stored ones, but only the durations and the
        seconds that the histograms prove, and they wait until each replica has reported. The token
        times are among them: `measure` tells which each row is, and `streamed` whether both are.
        """
        self._stored_seq = upto_seq
        if not self.behind:
            return None
        found, upto_seq = next_points(
            self._telemetry, self._sources, self.done_seq, self._stored_seq, MOST_POINTS
        )
        points: dict[ServiceKey, list[Point]] = defaultdict(list)
        for point in found.to_pylist():
            points[_service_of(point)].append(point)
        self._recall(points)

        stored, judged = [], []
        for key, own in points.items():
            service = self._services[key]
            if pieces := list(self._untraced(key, list(self._intervals(service, own)))):
                rows, proven = _tables(pieces)
                stored.append(rows)
                streamed = self._has_token_times(service, own[-1]["time_ns"])
                proven = proven.append_column("streamed", pa.repeat(streamed, len(proven)))
                service.merger.held.append(proven)
            if service.merger.held:
                judged.append(service.merger.release())
        self._store(stored, upto_seq)
        self.done_seq = upto_seq
        return pa.concat_tables(judged) if any(map(len, judged)) else None

    def _recall(self, points: dict[ServiceKey, list[Point]]) -> None:
        """Make sure that these services are in memory, with the last point of each series."""
        in_memory = sum(len(service.series) for service in self._services.values())
        if len(self._services) > MOST_SERVICES or in_memory > MOST_SERIES:
            self._services.clear()
        new = {key: own for key, own in points.items() if key not in self._services}
        if not new:
            return
        self._services |= {key: _Service() for key in new}
        times_ns = [point["time_ns"] for own in new.values() for point in own]
        to_ns = min(max(times_ns) + LONGEST_GAP_NS, 2**63 - 1)
        window = Window(min(times_ns) - LONGEST_GAP_NS, to_ns)
        names = {own[0]["service"] for own in new.values()}
        last = last_points(self._telemetry, self._sources, names, self.done_seq, window)
        for point in last.to_pylist():
            if (key := _service_of(point)) in new:
                self._services[key].seen_ns[point["name"]] = point["time_ns"]
                self._advance(self._services[key], point)

    def _intervals(self, service: _Service, points: list[Point]) -> Iterator[Found]:
        first_ns = {point["name"]: point["time_ns"] for point in reversed(points)}
        service.seen_ns |= first_ns  # Before any is used, since they come in no order of merit.
        for point in points:
            service.seen_ns[point["name"]] = point["time_ns"]
            series, interval = self._advance(service, point)
            if interval is None or self._is_outranked(service, point):
                continue
            service.merger.heard(point["instance"], interval.from_ns, interval.to_ns)
            if not interval.counts.requests.any():
                continue
            labels = read_labels(orjson.loads(point["attributes"] or "{}"))
            if not (is_probe(labels.route) or is_probe(labels.target)):
                shared = {name: point[name] for name in ("seq", *ORIGIN)}
                shared |= {"route": labels.route, "model": labels.model, "failed": labels.failed}
                shared["measure"] = self._sources[point["name"]].measure
                yield shared, interval, spread(interval, series.levels_ms)

    def _untraced(self, key: ServiceKey, found: list[Found]) -> Iterator[Piece]:
        """The series that end in one second are weighed together."""

        def second(each: Found) -> int:
            return each[1].to_ns // NS_PER_S

        for _, group in groupby(sorted(found, key=second), second):
            together = list(group)
            for shared, interval, cells in together:
                requests = cells.weight.sum() if shared["measure"] == DURATION else 0
                self.coverage.note_counted(key, *_span(interval), requests)
            share = self.coverage.untraced(key, *_span(together[0][1]))
            for shared, interval, cells in together if share else ():
                step_ns = step_ns_for(interval.to_ns - interval.from_ns)
                yield shared, cells._replace(weight=cells.weight * share), step_ns

    def _advance(self, service: _Service, point: Point) -> tuple[Series, Interval | None]:
        # Not the whole resource: a label that is added to a target starts no new count.
        key = tuple(point[name] for name in ("name", "instance", "host", "scope", "attributes"))
        series = service.series.setdefault(key, Series())
        ms_per_unit = MS_PER.get(point["unit"]) or MS_PER[self._sources[point["name"]].unit]
        if (counts := counts_of(point, ms_per_unit)) is None:
            return series, None
        delta = point["temporality"] == "delta"
        return series, series.advance(point["start_ns"] or 0, point["time_ns"], counts, delta)

    def _is_outranked(self, service: _Service, point: Point) -> bool:
        protocols = self._sources[point["name"]].protocols
        for name, source in self._sources.items():
            if name == point["name"]:
                break
            live = abs(point["time_ns"] - service.seen_ns.get(name, 0)) <= LONGEST_GAP_NS
            if live and source.protocols & protocols:
                return True
        return False

    def _has_token_times(self, service: _Service, time_ns: int) -> bool:
        seen = service.seen_ns.items()
        live = (name for name, seen_ns in seen if abs(time_ns - seen_ns) <= LONGEST_GAP_NS)
        return {FIRST_TOKEN, PER_TOKEN} <= {self._sources[name].measure for name in live}

    def _store(self, parts: list[pa.Table], upto_seq: int) -> None:
        if not parts:
            return
        rows, whole = pa.concat_tables(parts), pc.field("measure") == DURATION
        for table, own in (
            (self._telemetry.buckets, rows.filter(whole).drop_columns("measure")),
            (self._telemetry.token_buckets, rows.filter(~whole)),
        ):
            # After a crash the detector starts from further back than the table does.
            if len(new := own.filter(pc.field("seq") > table.position())):
                table.append(new, upto_seq)


def _span(interval: Interval) -> tuple[int, int]:
    return interval.from_ns, interval.to_ns


def _service_of(point: Point) -> ServiceKey:
    return point["environment"], full_name(point["namespace"], point["service"])


def _tables(pieces: list[Piece]) -> tuple[pa.Table, pa.Table]:
    """The rows to store, and the rows to judge."""
    shared, parts, steps_ns = zip(*pieces, strict=True)
    piece = np.repeat(np.arange(len(parts)), [len(part.weight) for part in parts])
    cells = Cells(*map(np.concatenate, zip(*parts, strict=True)))
    common = pa.Table.from_pylist(list(shared)).take(piece)

    def table(end_ns: Any, duration_ms: Any) -> pa.Table:
        columns = {
            **dict(zip(common.column_names, common.columns, strict=True)),
            "start_ns": np.maximum(end_ns - (duration_ms * NS_PER_MS).astype(np.int64), 0),
            "end_ns": end_ns,
            "duration_ms": duration_ms,
            "weight": cells.weight,
        }
        return pa.table(columns, schema=TOKEN_BUCKETS.columns)

    step_ns = np.array(steps_ns)[piece]
    return (
        table(cells.end_ns, cells.duration_ms),
        table(cells.end_ns // step_ns * step_ns, cells.level_ms),
    )
