"""Hands the detector a service's rows in order of time, across its replicas.

Each replica reports a whole interval at once, at its own moment. Judged as they come, a healthy
replica's minute would read as the recovery from a slow one's.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from tailwatch.conventions import NS_PER_S

OVERDUE_INTERVALS = 2  # A replica that has been silent for this long is not waited for.
LONGEST_WAIT_NS = 120 * NS_PER_S
# An interval does not say for how long it was slow: a pause of one second looks like a slow
# minute. So it counts as this many slow seconds, which is too few to page by itself.
SECONDS_OF_EVIDENCE = 3


def step_ns_for(span_ns: int) -> int:
    """The rows of an interval of this length are judged at the multiples of this."""
    return max(math.ceil(round(span_ns / NS_PER_S) / SECONDS_OF_EVIDENCE), 1) * NS_PER_S


class _Report(NamedTuple):
    to_ns: int
    next_row_ns: int  # The earliest time at which a row of its next report can be judged.
    overdue_ns: int


@dataclass
class Merger:
    held: list[pa.Table] = field(default_factory=list)
    _reports: dict[str, _Report] = field(default_factory=dict)  # The last, by replica.

    def heard(self, replica: str, from_ns: int, to_ns: int) -> None:
        step_ns = step_ns_for(to_ns - from_ns)
        wait_ns = min(OVERDUE_INTERVALS * (to_ns - from_ns), LONGEST_WAIT_NS)
        report = _Report(to_ns, to_ns // step_ns * step_ns, to_ns + wait_ns)
        self._reports[replica] = max(self._reports.get(replica, report), report)

    def release(self) -> pa.Table:
        newest_ns = max(self._reports.values()).to_ns
        self._reports = {k: v for k, v in self._reports.items() if v.overdue_ns >= newest_ns}
        rows, self.held = pa.concat_tables(self.held), []
        if len(self._reports) == 1:
            return rows
        ready = pc.field("end_ns") < min(report.next_row_ns for report in self._reports.values())
        if len(later := rows.filter(~ready)):
            self.held = [later]
        return rows.filter(ready)
