"""How much CPU each replica used, and how long it waited for a core."""

from pathlib import Path

from tailwatch.conventions import Metric


class ReplicaGauges:
    def __init__(self) -> None:
        self.read_ns = 0
        self._totals: dict[int, tuple[int, int]] = {}

    def read(self, pids: list[int | None], now_ns: int) -> dict[int, dict[Metric, float]]:
        """Rates since the last reading, by replica. One that cannot be read is left out."""
        before, elapsed_ns = self._totals, now_ns - self.read_ns
        self._totals = {pid: totals for pid in pids if pid and (totals := _schedstat(pid))}
        self.read_ns = now_ns
        readings = {}
        for replica, pid in enumerate(pids):
            if pid and pid in before and pid in self._totals:
                ran_ns, waited_ns = self._totals[pid]
                # A thread that ends takes its totals with it.
                readings[replica] = {
                    Metric.REPLICA_CPU: max(0, ran_ns - before[pid][0]) / elapsed_ns,
                    Metric.REPLICA_RUN_QUEUE: max(0, waited_ns - before[pid][1]) / elapsed_ns,
                }
        return readings


def _schedstat(pid: int) -> tuple[int, int] | None:
    """Nanoseconds run and waited, over all threads."""
    try:
        rows = [file.read_text().split() for file in Path(f"/proc/{pid}/task").glob("*/schedstat")]
    except OSError:
        return None
    ran_ns = sum(int(row[0]) for row in rows)
    # No files, or the zeros of a kernel that does not keep these figures.
    return (ran_ns, sum(int(row[1]) for row in rows)) if ran_ns else None
