"""Holds a second's rows back until all of the service's replicas have reported that second.

Replicas export at different moments. Judged as it came, the export of one replica that is always
slower than the rest would look like a spike of the whole service.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailwatch.conventions import NS_PER_S

ARRIVED = "arrived_s"
ALL = 2**63 - 1
OVERDUE_GAPS = 2  # A replica that has missed this many of its own exports is not waited for.
GAP_KEPT = 0.9  # At each export, so that one long gap is soon forgotten.


class _Report(NamedTuple):
    end_ns: int  # Of its newest row.
    heard_s: float
    gap_s: float  # About the longest recent time between two of its exports.


class Gatherer:
    def __init__(self, service: str, instance: str, patience_s: float) -> None:
        """The first two name columns. No row waits for longer than `patience_s`."""
        self._service, self._instance, self._patience_s = service, instance, patience_s
        self._held: list[pa.Table] = []
        self._reported: dict[str, dict[str, _Report]] = defaultdict(dict)  # By service and replica.

    def complete(self, rows: pa.Table | None, now_s: float, everything: bool) -> pa.Table | None:
        """Take new rows, and return those that have nothing more to wait for."""
        if rows is not None and len(rows):
            self._note(rows, now_s)
            self._held.append(rows.append_column(ARRIVED, pa.repeat(float(now_s), len(rows))))
        if not self._held:
            return None
        held = pa.concat_tables(self._held).combine_chunks()
        keys = self._keys(held).chunk(0).dictionary_encode()
        marks_ns = [self._complete_until_ns(key, now_s) for key in keys.dictionary.to_pylist()]
        ready = held["end_ns"].to_numpy() < np.array(marks_ns)[keys.indices.to_numpy()]
        ready |= everything | (np.abs(now_s - held[ARRIVED].to_numpy()) >= self._patience_s)
        self._held = [] if ready.all() else [held.filter(~ready)]
        return held.filter(ready).drop_columns(ARRIVED) if ready.any() else None

    def _note(self, rows: pa.Table, now_s: float) -> None:
        ends = pa.table([self._keys(rows), rows[self._instance], rows["end_ns"]], ["k", "i", "end"])
        newest = ends.group_by(["k", "i"]).aggregate([("end", "max")]).to_pydict()
        for key, instance, end_ns in zip(newest["k"], newest["i"], newest["end_max"], strict=True):
            gap_s = self._patience_s
            if last := self._reported[key].get(instance):
                gap_s = min(max(now_s - last.heard_s, GAP_KEPT * last.gap_s), gap_s)
            self._reported[key][instance] = _Report(end_ns, now_s, gap_s)

    def _complete_until_ns(self, key: str, now_s: float) -> int:
        replicas = self._reported[key] = {
            instance: report
            for instance, report in self._reported[key].items()
            if abs(now_s - report.heard_s) <= OVERDUE_GAPS * report.gap_s
        }
        ends_ns = [report.end_ns for report in replicas.values()]
        if len(ends_ns) < 2:
            return ALL
        until_ns = max(min(ends_ns), max(ends_ns) - int(self._patience_s * NS_PER_S))
        return until_ns // NS_PER_S * NS_PER_S

    def _keys(self, rows: pa.Table) -> pa.ChunkedArray:
        return pc.binary_join_element_wise(rows["environment"], rows[self._service], "\0")
