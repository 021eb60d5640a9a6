"""Follows the collector's spans, and keeps the `requests` and `links` tables up with them."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from tailwatch.config.adapters import Adapter
from tailwatch_analyzer.requests.adapters import with_built_in
from tailwatch_analyzer.requests.derive import derive, full_names
from tailwatch_analyzer.settling import Settling
from tailwatch_store.queries import Telemetry
from tailwatch_store.queries.traces import next_traces

# A span's children are sent before it, but concurrent exports can overtake each other.
SETTLE_S = 1.0
MOST_SPANS = 100_000  # In one step, which bounds memory on a backlog.


class Follower:
    def __init__(self, telemetry: Telemetry, done_seq: int, adapters: Sequence[Adapter]) -> None:
        self._adapters = with_built_in(adapters)
        self.done_seq = done_seq
        self._telemetry = telemetry
        self._settled_seq = done_seq
        self._settling = Settling(telemetry.spans)
        self._settle_s = SETTLE_S

    @property
    def behind(self) -> bool:
        return self.done_seq < self._settled_seq

    def step(self, now_s: float, last: bool) -> tuple[pa.Table, pa.Table] | None:
        """Store the next requests and links, if any spans are ready, and return them."""
        self._settled_seq = self._settling.seq(now_s, 0 if last else self._settle_s)
        if not self.behind:
            return None
        spans, upto_seq = next_traces(self._telemetry, self.done_seq, self._settled_seq, MOST_SPANS)
        if not last and (wait_s := self._wait_s(spans)) > self._settle_s:
            self._settle_s = wait_s
            return self.step(now_s, last)
        requests, links = derive(spans, self.done_seq, upto_seq, self._adapters)
        for table, rows in ((self._telemetry.requests, requests), (self._telemetry.links, links)):
            # After a crash the detector starts from further back than the tables do.
            table.append(rows.filter(pc.field("seq") > table.position()), upto_seq)
        self.done_seq = upto_seq
        return under_full_names(requests), links

    def _wait_s(self, spans: pa.Table) -> float:
        """Some servers send one request's spans from several processes, each on its own timer."""
        patient = [each for each in self._adapters if each.wait_s > self._settle_s]
        names = spans["name"].unique().to_pylist() if patient else []

        def is_here(adapter: Adapter) -> bool:
            pattern = adapter.request and adapter.request.name
            return not pattern or any(map(pattern.search, names))

        return max((each.wait_s for each in patient if is_here(each)), default=0)


def under_full_names(rows: pa.Table) -> pa.Table:
    """As the detector knows services."""
    return rows.set_column(rows.column_names.index("service"), "service", full_names(rows))
