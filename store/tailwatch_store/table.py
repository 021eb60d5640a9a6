"""One Delta table: exactly-once appends, the list of live files, and upkeep.

A table has one writing process and any number of readers.
"""

import threading
import time
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
from deltalake import CommitProperties, DeltaTable, Transaction
from deltalake.transaction import AddAction, RemoveAction

from tailwatch.conventions import NS_PER_MS
from tailwatch_store.folder import Folder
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
GRACE_S = 3600  # How long a merged-away file stays, for analysts who hold an older list.
VACUUM_EVERY_S = 600


class Table:
    def __init__(self, folder: Folder, spec: TableSpec) -> None:
        self.spec = spec
        self.root = folder.tables / spec.name
        self._schema = spec.columns.append(pa.field(PARTITION, pa.string()))
        self._state = threading.RLock()  # Guards the Delta handle and what is cached from it.
        self._appending = threading.Lock()
        self._maintaining = threading.Lock()
        self._delta: DeltaTable | None = None
        self._position: int | None = 0
        self._files: list[DataFile] | None = []
        self._vacuum_at_s = 0.0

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
            added = [
                write_file(self.root, self.spec, day, [part], new_data=True)
                for day, part in split_by_day(rows, self.spec.first_ns, time.time_ns())
            ]
            self._commit(added, upto_seq)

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
        return [
            f"{self.root}/{file.path}"
            for file in self._live()
            if (after_seq is None or file.last_seq > after_seq)
            and (from_ns is None or file.last_ns >= from_ns)
            and (to_ns is None or file.first_ns <= to_ns)
        ]

    def maintain(self) -> None:
        """Merge small files and delete unused ones. Appends and reads go on meanwhile."""
        with self._maintaining:
            while small := next_merge(self._live(), time.time_ns() // NS_PER_MS):
                self._merge(small)
            if self._delta and time.monotonic() >= self._vacuum_at_s:
                self._vacuum_at_s = time.monotonic() + VACUUM_EVERY_S
                # A full vacuum also finds the files that a crash left uncommitted.
                DeltaTable(self.root).vacuum(dry_run=False, full=True)

    def _merge(self, small: Sequence[DataFile]) -> None:
        pieces = read_row_groups(self.root / file.path for file in small)
        merged = write_file(self.root, self.spec, small[0].day, pieces, new_data=False)
        removed = [
            RemoveAction(
                file.path,
                data_change=False,
                deletion_timestamp=merged.modification_time,
                size=file.size_bytes,
                partition_values={PARTITION: file.day},
            )
            for file in small
        ]
        self._commit([merged, *removed], upto_seq=None)

    def _commit(self, actions: Sequence[AddAction | RemoveAction], upto_seq: int | None) -> None:
        transactions = None if upto_seq is None else [Transaction(APPLICATION, upto_seq)]
        with self._state:
            delta = self._refresh() or self._create()
            position = upto_seq or self._position
            delta.create_write_transaction(
                list(actions),
                "append",
                self._schema,
                [PARTITION],
                commit_properties=CommitProperties(app_transactions=transactions),
            )
            delta.update_incremental()
            self._position, self._files = position, None
            sync(self._log_entry(delta.version()))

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
                "delta.deletedFileRetentionDuration": f"interval {GRACE_S} seconds",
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

    def _live(self) -> list[DataFile]:
        with self._state:
            delta = self._refresh()
            if delta and self._files is None:
                self._files = _list_files(delta, self.spec)
            return self._files or []

    def _log_entry(self, version: int) -> Path:
        return self.root / "_delta_log" / f"{version:020}.json"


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
