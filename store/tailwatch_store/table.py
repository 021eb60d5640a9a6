"""One Delta table: exactly-once appends, the list of live files, and upkeep.

A table has one writing process and any number of readers.
"""

import os
import shutil
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
from deltalake import CommitProperties, DeltaTable, Transaction
from deltalake.transaction import AddAction, RemoveAction

from tailwatch.conventions import NS_PER_MS
from tailwatch_store.folder import DELTA_LOG, Folder
from tailwatch_store.horizons import Horizon, read_horizons
from tailwatch_store.schema import TableSpec
from tailwatch_store.table_files import (
    PARTITION,
    DataFile,
    next_merge,
    read_row_groups,
    split_by_day,
    sync,
    write_file,
)

APPLICATION = "tailwatch"
GRACE_S = 3600  # How long an unused file stays, for analysts who hold an older list.
SHORT_GRACE_S = 10  # When space is short: enough for running queries and the next publishing.
VACUUM_EVERY_S = 120
LOW_DISK_BYTES = 512 << 20
COMMIT_BYTES = 1 << 20  # Ample for a log entry and a checkpoint.


@dataclass(frozen=True)
class Snapshot:
    """A table at one version: its files hold exactly the commits up to `position`."""

    root: Path
    position: int
    files: Sequence[DataFile]

    def paths(
        self, after_seq: int | None = None, from_ns: int | None = None, to_ns: int | None = None
    ) -> list[str]:
        return [
            f"{self.root}/{file.path}"
            for file in self.files
            if (after_seq is None or file.last_seq > after_seq)
            and (from_ns is None or file.last_ns >= from_ns)
            and (to_ns is None or file.first_ns <= to_ns)
        ]


class Table:
    days_each = 1  # In a partition.

    def __init__(self, folder: Folder, spec: TableSpec) -> None:
        self.spec = spec
        self._folder = folder
        self.root = folder.tables / spec.name
        self._schema = spec.columns.append(pa.field(PARTITION, pa.string()))
        self._state = threading.RLock()  # Guards the Delta handle and what is cached from it.
        self._appending = threading.Lock()
        self._maintaining = threading.Lock()
        self._delta: DeltaTable | None = None
        self._position: int | None = 0
        self._files: list[DataFile] | None = []
        self._vacuumed_s = -float("inf")

    def append(self, rows: pa.Table, upto_seq: int) -> None:
        """Commit the rows, unless the table already holds everything up to `upto_seq`.

        Columns that `rows` lacks are null, and those that the table lacks are left out.
        """
        with self._appending:
            if not len(rows) or upto_seq <= self.position():
                return
            columns = [
                rows[field.name].cast(field.type)
                if field.name in rows.schema.names
                else pa.nulls(len(rows), field.type)
                for field in self.spec.columns
            ]
            rows = pa.table(columns, schema=self.spec.columns)
            now_ns = time.time_ns()
            added = [
                write_file(self.root, self.spec, day, [part], now_ns // NS_PER_MS)
                for day, part in split_by_day(rows, self.spec.first_ns, now_ns, self.days_each)
            ]
            self.commit(added, upto_seq=upto_seq)

    def position(self) -> int:
        """The last `upto_seq` that was committed, by any process; 0 if none."""
        with self._state:
            delta = self._refresh()
            if delta and self._position is None:
                self._position = delta.transaction_version(APPLICATION)
            return self._position or 0

    def files(
        self,
        *,
        after_seq: int | None = None,
        from_ns: int | None = None,
        to_ns: int | None = None,
    ) -> list[str]:
        """The live files that may hold such rows, oldest first. They can hold other rows too."""
        return self.snapshot().paths(after_seq, from_ns, to_ns)

    def snapshot(self) -> Snapshot:
        with self._state:
            position = self.position()
            if self._delta and self._files is None:
                self._files = _list_files(self._delta, self.spec)
            return Snapshot(self.root, position, self._files or [])

    def maintain(self) -> None:
        """Delete unused files, drop expired ones and merge small ones. Others go on meanwhile."""
        with self._maintaining:
            if not self.position():
                return
            horizons = read_horizons(self._folder)
            disk = shutil.disk_usage(self.root)
            short = horizons.crowded or disk.free < min(LOW_DISK_BYTES, disk.total // 4)
            if time.monotonic() - self._vacuumed_s >= (0 if short else VACUUM_EVERY_S):
                self._vacuum(SHORT_GRACE_S if short else GRACE_S)
            self._drop(horizons.tables.get(self.spec.name, Horizon()))
            while small := next_merge(
                self.snapshot().files,
                time.time_ns() // NS_PER_MS,
                horizons.full_bytes,
                self.days_each,
            ):
                # A merge must not take the last of the disk from new data.
                if self._free_bytes() < 2 * sum(file.size_bytes for file in small) + COMMIT_BYTES:
                    break
                self._merge(small)

    def commit(
        self,
        added: Sequence[DataFile] = (),
        removed: Sequence[DataFile] = (),
        upto_seq: int | None = None,
    ) -> None:
        """Change the list of live files, all at once."""
        changed = not (added and removed)  # A merge changes no data.
        now_ms = time.time_ns() // NS_PER_MS
        for file in removed:
            with suppress(FileNotFoundError):
                os.utime(self.root / file.path)  # Its grace period begins.
        actions: list[AddAction | RemoveAction] = [
            *(file.action(self.spec, new_data=changed) for file in added),
            *(
                RemoveAction(file.path, changed, now_ms, file.size_bytes, {PARTITION: file.day})
                for file in removed
            ),
        ]
        transactions = None if upto_seq is None else [Transaction(APPLICATION, upto_seq)]
        with self._state:
            delta = self._refresh() or self._create()
            position = upto_seq or self._position
            delta.create_write_transaction(
                actions,
                "append",
                self._schema,
                [PARTITION],
                commit_properties=CommitProperties(app_transactions=transactions),
            )
            delta.update_incremental()
            self._position, self._files = position, None
            sync(self._log_entry(delta.version()))

    def _combine(self, paths: Sequence[Path]) -> Iterable[pa.Table]:
        return read_row_groups(paths)

    def _merge(self, small: Sequence[DataFile]) -> None:
        pieces = self._combine([self.root / file.path for file in small])
        arrived_ms = max(file.arrived_ms for file in small)
        self.commit([write_file(self.root, self.spec, small[0].day, pieces, arrived_ms)], small)

    def _drop(self, horizon: Horizon) -> None:
        expired = list(filter(horizon.covers, self.snapshot().files))
        if not expired:
            return
        if self._free_bytes() < COMMIT_BYTES:
            for file in expired:  # The commit itself needs room.
                (self.root / file.path).unlink(missing_ok=True)
        self.commit(removed=expired)

    def _vacuum(self, grace_s: float) -> None:
        """Delta's own vacuum counts in hours, and writes to the log, which needs room."""
        self._vacuumed_s = time.monotonic()
        with self._appending:  # So that no file is between being written and being committed.
            live = set(self.files())
            unused = [path for path in self.root.glob("*/*.parquet") if str(path) not in live]
        for path in unused:
            if path.parent.name != DELTA_LOG and time.time() - path.stat().st_mtime > grace_s:
                path.unlink()

    def _free_bytes(self) -> int:
        return shutil.disk_usage(self.root).free

    def _create(self) -> DeltaTable:
        self._delta = DeltaTable.create(
            self.root,
            self._schema,
            partition_by=[PARTITION],
            name=self.spec.name,
            configuration={
                # Commits come every second, and each refresh reads the log since a checkpoint.
                "delta.checkpointInterval": "20",
                "delta.logRetentionDuration": "interval 2 minutes",
                "delta.deletedFileRetentionDuration": "interval 2 minutes",
                "delta.dataSkippingStatsColumns": ",".join(
                    sorted({"seq", self.spec.first_ns, self.spec.last_ns})
                ),
            },
        )
        sync(self._log_entry(0))
        return self._delta

    def _refresh(self) -> DeltaTable | None:
        """The table at its newest version. When nothing has changed this costs two `stat`s."""
        if self._delta is None:
            if not any(self._log_entry(0).parent.glob("*.json")):
                return None
            self._delta = DeltaTable(self.root)
        elif not self._log_entry(self._delta.version()).exists():
            self._delta = DeltaTable(self.root)  # The log was cleaned up past our version.
        elif self._log_entry(self._delta.version() + 1).exists():
            self._delta.update_incremental()
        else:
            return self._delta
        self._position = self._files = None
        return self._delta

    def _log_entry(self, version: int) -> Path:
        return self.root / DELTA_LOG / f"{version:020}.json"


def _list_files(delta: DeltaTable, spec: TableSpec) -> list[DataFile]:
    actions = pa.table(delta.get_add_actions(flatten=True))
    if not len(actions):
        return []
    names = (
        "path",
        f"partition.{PARTITION}",
        "num_records",
        "size_bytes",
        "modification_time",
        "max.seq",
        f"min.{spec.first_ns}",
        f"max.{spec.last_ns}",
    )
    files = map(DataFile, *(actions[name].to_pylist() for name in names))
    return sorted(files, key=lambda file: (file.last_seq, file.path))
