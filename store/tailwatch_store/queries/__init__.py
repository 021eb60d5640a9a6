"""What the analyzer and the API ask of the stored telemetry. Services go by their full names."""

from typing import Any, NamedTuple

import pyarrow as pa

from tailwatch_store.engine import query
from tailwatch_store.folder import Folder
from tailwatch_store.schema import BUCKETS, LINKS, METRICS, REQUESTS, SPANS
from tailwatch_store.table import Table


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
        every = (self.spans, self.metrics, self.requests, self.links, self.buckets)
        self.tables = {table.spec.name: table for table in every}


def within(table: Table, window: Window, sql: str, **parameters: Any) -> pa.Table:
    """Run `sql` on the files that overlap the window, which it gets as `$from_ns` and `$to_ns`."""
    bounds = window._asdict()
    return query(sql, table.spec, table.files(**bounds), full_names=True, **bounds, **parameters)
