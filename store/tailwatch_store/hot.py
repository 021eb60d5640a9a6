"""The collector's own DuckDB file: rows are durable here until they are sealed into Delta.

One thread commits and another may seal. Unsealed rows are also kept in memory, so DuckDB is read
only when it is opened, which is how a crash and a storage fault are both recovered from. Nothing
queries them, so each commit is one Arrow blob, which costs far less to insert than its rows.
"""

import threading
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress

import duckdb
import pyarrow as pa

from tailwatch.errors import Unavailable, UserError
from tailwatch_store.folder import Folder
from tailwatch_store.repeats import Repeats
from tailwatch_store.schema import METRICS, SPANS
from tailwatch_store.table import Table

MAX_UNSEALED_BYTES = 256 << 20

SETTINGS: dict[str, str | bool | int | float | list[str]] = {
    "threads": 1,
    "checkpoint_threshold": "16MB",  # Deleted commits stay in memory until a checkpoint.
    "force_compression": "uncompressed",  # The blobs are about to be deleted.
    "autoinstall_known_extensions": False,
}


class HotStore:
    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.tables = {spec.name: Table(folder, spec) for spec in (SPANS, METRICS)}
        self.repeated = Counter[str]()  # Rows left out because they were stored already, by table.
        self.unsealed_bytes = 0
        self._path = folder.hot
        self._repeats = {name: Repeats(table) for name, table in self.tables.items()}
        self._committing = threading.Lock()  # Guards all below.
        self._unsealed: dict[str, dict[int, pa.Table]] = {}
        self._sealed = {name: table.position() for name, table in self.tables.items()}
        self._trimmed: dict[str, int] = {}
        self._seq = max(self._sealed.values())
        self._db: duckdb.DuckDBPyConnection | None = None
        try:
            self._open()
        except duckdb.Error as error:
            raise UserError(
                f"Cannot open {self._path}: {_first_line(error)}. If the disk has room and no "
                "other program has it open, move it and its .wal file away; they hold only the "
                "last seconds of data."
            ) from None

    def commit(self, rows: Mapping[str, pa.Table]) -> None:
        """Store rows, by table name and without `seq`: all or nothing."""
        if self.unsealed_bytes > MAX_UNSEALED_BYTES:
            raise Unavailable("Too much data is waiting to be moved to the tables.")
        blobs = {name: _pack(part) for name, part in rows.items() if len(part)}
        if not blobs:
            return
        with self._committing:
            try:
                db = self._open()
                self._seq += 1
                self._trim(db)
                db.execute(
                    f"INSERT INTO commits VALUES {', '.join(['(?, ?, ?)'] * len(blobs))}",
                    [value for name, blob in blobs.items() for value in (name, self._seq, blob)],
                )
            except duckdb.Error as error:
                self._disconnect()  # After a failed write DuckDB refuses all work until reopened.
                raise Unavailable(
                    f"Cannot write to the data folder: {_first_line(error)}."
                ) from None
            for name in blobs:
                self._unsealed[name][self._seq] = rows[name]
                self.unsealed_bytes += rows[name].get_total_buffer_size()

    def seal(self) -> None:
        """Move every committed row into its Delta table, unless the table has it already."""
        for name in self.tables:
            self.seal_table(name)

    def seal_table(self, name: str, extra: pa.Table | None = None) -> int:
        """Seal one table, along with `extra` rows that are durable elsewhere.

        Returns how many of those were new. Only one thread may seal.
        """
        with self._committing:
            parts = dict(self._unsealed[name])
            if extra is not None and len(extra):
                self._seq += 1
                parts[self._seq] = extra
        if not parts:
            return 0
        rows = pa.concat_tables(
            part.add_column(0, "seq", pa.repeat(seq, len(part))).cast(
                self.tables[name].spec.columns
            )
            for seq, part in parts.items()
        )
        new = self._repeats[name].are_new(rows)
        upto_seq = max(parts)
        self.tables[name].append(rows if new.all() else rows.filter(new), upto_seq)
        self.repeated[name] += len(rows) - int(new.sum())
        with self._committing:
            self._sealed[name] = upto_seq
            left = self._unsealed[name].items()
            self._unsealed[name] = {seq: part for seq, part in left if seq > upto_seq}
            self._measure()
        return 0 if extra is None else int(new[len(rows) - len(extra) :].sum())

    def close(self) -> None:
        if self._db:
            with suppress(duckdb.Error):  # The next start trims what this one could not.
                self._trim(self._db)
            self._disconnect()

    def _open(self) -> duckdb.DuckDBPyConnection:
        if self._db:
            return self._db
        db = duckdb.connect(self._path, config=SETTINGS)
        db.execute("CREATE TABLE IF NOT EXISTS commits (name TEXT, seq BIGINT, rows BLOB)")
        for name, sealed in self._sealed.items():
            query = "SELECT seq, rows FROM commits WHERE name = ? AND seq > ? ORDER BY seq"
            found = db.execute(query, (name, sealed)).fetchall()
            self._unsealed[name] = {seq: pa.ipc.open_stream(blob).read_all() for seq, blob in found}
        # A commit of nothing but repeats leaves no trace in the tables, yet its number is used.
        self._seq = max(self._seq, db.sql("SELECT max(seq) FROM commits").fetchall()[0][0] or 0)
        self._trimmed = {}
        self._measure()
        self._db = db
        return db

    def _measure(self) -> None:
        waiting = (part for parts in self._unsealed.values() for part in parts.values())
        self.unsealed_bytes = sum(part.get_total_buffer_size() for part in waiting)

    def _trim(self, db: duckdb.DuckDBPyConnection) -> None:
        for name, seq in self._sealed.items():
            if self._trimmed.get(name) != seq:
                db.execute("DELETE FROM commits WHERE name = ? AND seq <= ?", (name, seq))
                self._trimmed[name] = seq

    def _disconnect(self) -> None:
        db, self._db = self._db, None
        if db:
            with suppress(duckdb.Error):
                db.close()


def _pack(rows: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
    with pa.ipc.new_stream(sink, rows.schema, options=options) as stream:
        stream.write_table(rows)
    return bytes(sink.getvalue().to_pybytes())


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0].rstrip(".!")
