"""Hands the detector a service's rows in order of time, across its replicas.

Each replica reports a whole interval at once, at its own moment. Judged as they come, a healthy
replica's minute would read as the recovery from a slow one's.
"""

from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from tailwatch.conventions import NS_PER_S

OVERDUE_INTERVALS = 2  # A replica that has been silent for this long is not waited for.
LONGEST_WAIT_NS = 120 * NS_PER_S


@dataclass
class Merger:
    held: list[pa.Table] = field(default_factory=list)
    _replicas: dict[str, tuple[int, int]] = field(default_factory=dict)  # Heard up to; overdue at.

    def heard(self, replica: str, from_ns: int, to_ns: int) -> None:
        wait_ns = min(OVERDUE_INTERVALS * (to_ns - from_ns), LONGEST_WAIT_NS)
        self._replicas[replica] = max(self._replicas.get(replica, (0, 0)), (to_ns, to_ns + wait_ns))

    def release(self) -> list[pa.Table]:
        newest_ns = max(to_ns for to_ns, _ in self._replicas.values())
        self._replicas = {name: ns for name, ns in self._replicas.items() if ns[1] >= newest_ns}
        if not self.held:
            return []
        rows = pa.concat_tables(self.held)
        ready = pc.field("end_ns") <= min(to_ns for to_ns, _ in self._replicas.values())
        self.held = [later] if len(later := rows.filter(~ready)) else []
        return [rows.filter(ready)]
