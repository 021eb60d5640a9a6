"""What the analyzer and the API ask of the stored telemetry. Services go by their full names."""

from typing import Any, NamedTuple

import pyarrow as pa

from tailwatch_store.engine import query
from tailwatch_store.folder import Folder
from tailwatch_store.rollups import HOUR_NS, MINUTE_NS, Rollup
from tailwatch_store.schema import BUCKETS, LINKS, METRICS, REQUESTS, SPANS, TOKEN_BUCKETS
from tailwatch_store.table import Snapshot, Table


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
        self.buckets = Table(folder, BUCKETS)
        self.token_buckets = Table(folder, TOKEN_BUCKETS)
        self.rolled_up = (self.requests, self.buckets, self.token_buckets)
        self.rollups = [
            Rollup(folder, source, period_ns)
            for period_ns in (MINUTE_NS, HOUR_NS)
            for source in self.rolled_up
        ]
        # Each comes after those that it is derived from.
        every = (self.spans, self.metrics, self.links, *self.rolled_up, *self.rollups)
        self.tables = {table.spec.name: table for table in every}

    def snapshots(self) -> dict[str, Snapshot]:
        """Of all tables, such that none is ahead of those that it is derived from."""
        return {name: table.snapshot() for name, table in reversed(self.tables.items())}


def within(table: Table, window: Window, sql: str, **parameters: Any) -> pa.Table:
    """Run `sql` on the files that overlap the window, which it gets as `$from_ns` and `$to_ns`."""
    bounds = window._asdict()
    return query(sql, table.spec, table.files(**bounds), full_names=True, **bounds, **parameters)
