"""The collector's own DuckDB file: rows are durable here until they are sealed into Delta.

One thread commits and another may seal. Unsealed rows are also kept in memory, so DuckDB is read
only when it is opened, which is how a crash and a storage fault are both recovered from.
"""

import threading
import time
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from tailwatch.errors import Unavailable, UserError
from tailwatch_store.folder import Folder
from tailwatch_store.schema import METRICS, SPANS
from tailwatch_store.table import Table

# An OpenTelemetry Collector gives up on a batch after five minutes.
RECEIPT_S = 900
MAX_RECEIPTS = 250_000
MAX_UNSEALED_BYTES = 256 << 20
RECEIPTS = pa.schema({"digest": pa.binary(), "received_s": pa.float64()})

SETTINGS: dict[str, str | bool | int | float | list[str]] = {
    "threads": 1,
    "checkpoint_threshold": "64MB",  # A checkpoint stalls acknowledgements.
    "autoinstall_known_extensions": False,
}


@dataclass(frozen=True)
class _Stream:
    """DuckDB scans a bare Arrow stream with less set-up than a pyarrow table."""

    rows: pa.Table

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.rows.__arrow_c_stream__(requested_schema)


class HotStore:
    def __init__(self, folder: Folder) -> None:
        self.tables = {spec.name: Table(folder, spec) for spec in (SPANS, METRICS)}
        self._path = folder.hot
        self._lock = threading.Lock()  # Guards `_unsealed`.
        self._unsealed: dict[str, list[pa.Table]] = {}
        self._sealed = {name: table.position() for name, table in self.tables.items()}
        self._trimmed: dict[str, int] = {}
        self._receipts: OrderedDict[bytes, float] = OrderedDict()
        self._receipts_trimmed_s = 0.0
        self._seq = max(self._sealed.values())
        self._db: duckdb.DuckDBPyConnection | None = None
        try:
            self._open()
        except duckdb.Error as error:
            raise UserError(
                f"Cannot open {self._path}: {_first_line(error)}. If no other program has it "
                "open, move it and its .wal file away; they hold only the last seconds of data."
            ) from None

    def has_received(self, digest: bytes) -> bool:
        """Whether a recent commit carried this digest."""
        try:
            self._open()  # A commit that reported a fault may have reached the disk anyway.
        except duckdb.Error as error:
            raise self._fault(error) from None
        return digest in self._receipts

    def commit(self, rows: Mapping[str, pa.Table], digests: Sequence[bytes]) -> None:
        """Store rows, by table name and without `seq`, and receipts for them: all or nothing."""
        with self._lock:
            waiting = [part for parts in self._unsealed.values() for part in parts]
        if sum(part.get_total_buffer_size() for part in waiting) > MAX_UNSEALED_BYTES:
            raise Unavailable("Too much data is waiting to be moved to the tables.")
        now_s = time.time()
        try:
            db = self._open()
            self._seq += 1
            numbered = {
                name: part.add_column(0, "seq", pa.repeat(self._seq, len(part)))
                for name, part in rows.items()
                if len(part)
            }
            receipts = pa.table([digests, [now_s] * len(digests)], schema=RECEIPTS)
            db.begin()
            self._trim(db, now_s)
            for name, part in {**numbered, "receipts": receipts}.items():
                incoming = _Stream(part)  # noqa: F841 (DuckDB finds it by its name.)
                db.execute(f"INSERT INTO {name} SELECT * FROM incoming")
            db.commit()
        except duckdb.Error as error:
            raise self._fault(error) from None
        with self._lock:
            for name, part in numbered.items():
                self._unsealed[name].append(part)
        self._receipts.update(dict.fromkeys(digests, now_s))
        while len(self._receipts) > MAX_RECEIPTS or self._oldest_receipt_s() < now_s - RECEIPT_S:
            self._receipts.popitem(last=False)

    def seal(self) -> None:
        """Move every committed row into its Delta table, exactly once."""
        for name, table in self.tables.items():
            with self._lock:
                parts = list(self._unsealed[name])
            if not parts:
                continue
            rows, position = pa.concat_tables(parts), table.position()
            upto_seq = _last_seq(rows)
            if rows["seq"][0].as_py() <= position:  # An earlier seal failed after its commit.
                rows = rows.filter(pc.greater(rows["seq"], position))
            table.append(rows, upto_seq)
            with self._lock:
                self._sealed[name] = upto_seq
                self._unsealed[name] = [
                    part for part in self._unsealed[name] if _last_seq(part) > upto_seq
                ]

    def close(self) -> None:
        if self._db:
            with suppress(duckdb.Error):  # The next start trims what this one could not.
                self._trim(self._db, time.time())
            self._disconnect()

    def _open(self) -> duckdb.DuckDBPyConnection:
        if self._db:
            return self._db
        db = duckdb.connect(self._path, config=SETTINGS)
        schemas = {name: table.spec.columns for name, table in self.tables.items()}
        for name, schema in {**schemas, "receipts": RECEIPTS}.items():
            incoming = _Stream(schema.empty_table())  # noqa: F841
            db.execute(f"CREATE TABLE IF NOT EXISTS {name} AS SELECT * FROM incoming")
        for name, schema in schemas.items():
            query = f"SELECT * FROM {name} WHERE seq > {self._sealed[name]} ORDER BY seq, rowid"
            rows = db.sql(query).to_arrow_table().cast(schema)
            self._seq = max(self._seq, _last_seq(rows) if len(rows) else 0)
            with self._lock:
                self._unsealed[name] = [rows] if len(rows) else []
        self._receipts = OrderedDict(
            db.execute("SELECT digest, received_s FROM receipts ORDER BY received_s").fetchall()
        )
        self._trimmed = {}
        self._db = db
        return db

    def _trim(self, db: duckdb.DuckDBPyConnection, now_s: float) -> None:
        for name, seq in list(self._sealed.items()):
            if self._trimmed.get(name) != seq:
                db.execute(f"DELETE FROM {name} WHERE seq <= {seq}")
                self._trimmed[name] = seq
        if self._receipts and now_s - self._receipts_trimmed_s > 60:
            db.execute(f"DELETE FROM receipts WHERE received_s < {self._oldest_receipt_s() - 1}")
            self._receipts_trimmed_s = now_s

    def _oldest_receipt_s(self) -> float:
        return next(iter(self._receipts.values()), float("inf"))

    def _fault(self, error: duckdb.Error) -> Unavailable:
        self._disconnect()  # After a failed write DuckDB refuses all work until it is reopened.
        return Unavailable(f"Cannot write to the data folder: {_first_line(error)}.")

    def _disconnect(self) -> None:
        db, self._db = self._db, None
        if db:
            with suppress(duckdb.Error):
                db.close()


def _last_seq(rows: pa.Table) -> int:
    return int(rows["seq"][-1].as_py())


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0].rstrip(".!")
