"""The Parquet files of a Delta table: where rows go, how they are written, which to merge."""

import json
import os
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import accumulate, chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from deltalake.transaction import AddAction

from tailwatch.conventions import NS_PER_MS, NS_PER_S
from tailwatch_store.schema import SPANS, TableSpec

PARTITION = "day"
NS_PER_DAY = 86_400 * NS_PER_S
MS_PER_DAY = NS_PER_DAY // NS_PER_MS
# Rows dated outside these days share one partition, so a broken clock cannot make thousands.
DAYS_BACK, DAYS_AHEAD, OTHER_DAYS = 30, 1, "other"

ROW_GROUP_ROWS = 65_536
FAN_IN = 8  # A row is rewritten once for each power of this, from TINY_ROWS up to FULL_ROWS.
TINY_ROWS = 512
FULL_ROWS = 1_000_000
FULL_BYTES = 32 << 20
SETTLED_MS = 3_600_000

# Ids are random, and all of one length. Neighbouring spans share their trace, and their
# attributes begin alike.
ID_ENCODINGS = {
    "trace_id": "DELTA_BYTE_ARRAY",
    "span_id": "DELTA_LENGTH_BYTE_ARRAY",
    "parent_span_id": "DELTA_LENGTH_BYTE_ARRAY",
}
FINDABLE_ROWS = 4096  # From this size up, a Bloom filter lets a search for a trace skip a file.


@dataclass(frozen=True)
class DataFile:
    path: str  # Relative to the table.
    day: str
    rows: int
    size_bytes: int
    arrived_ms: int  # When its newest row was stored. A merge keeps it.
    last_seq: int
    first_ns: int
    last_ns: int

    @property
    def tier(self) -> int:
        tier = 0
        while self.rows >= TINY_ROWS * FAN_IN**tier:
            tier += 1
        return tier

    def action(self, spec: TableSpec, *, new_data: bool) -> AddAction:
        statistics = {
            "numRecords": self.rows,
            "minValues": {spec.first_ns: self.first_ns},
            "maxValues": {spec.last_ns: self.last_ns, "seq": self.last_seq},
        }
        partition = {PARTITION: self.day}
        return AddAction(
            self.path, self.size_bytes, partition, self.arrived_ms, new_data, json.dumps(statistics)
        )


def split_by_day(
    rows: pa.Table, column: str, now_ns: int, days_each: int = 1
) -> Iterator[tuple[str, pa.Table]]:
    today = now_ns // NS_PER_DAY
    days = pc.divide(rows[column], NS_PER_DAY)
    near = pc.and_(
        pc.greater_equal(days, today - DAYS_BACK), pc.less_equal(days, today + DAYS_AHEAD)
    )
    days = pc.if_else(near, pc.multiply(pc.divide(days, days_each), days_each), -1).fill_null(-1)
    distinct = days.unique().to_pylist()
    for day in distinct:
        name = OTHER_DAYS if day < 0 else str(date(1970, 1, 1) + timedelta(days=day))
        yield name, rows if len(distinct) == 1 else rows.filter(pc.equal(days, day))


def next_merge(
    files: Sequence[DataFile], now_ms: int, full_bytes: int = FULL_BYTES, days_each: int = 1
) -> list[DataFile]:
    """The files to merge now: a full tier with all that is smaller, or a day that has settled.

    Files that arrived on different days stay apart, since retention drops whole files.
    """
    days = defaultdict(list)
    for file in files:
        if file.rows < FULL_ROWS and file.size_bytes < full_bytes:
            days[file.day, file.arrived_ms // (days_each * MS_PER_DAY)].append(file)
    for day in days.values():
        tiers = [file.tier for file in day]
        if full := [tier for tier in set(tiers) if tiers.count(tier) >= FAN_IN]:
            return _at_most([file for file in day if file.tier <= max(full)], full_bytes)
        if len(day) > 1 and now_ms - max(file.arrived_ms for file in day) > SETTLED_MS:
            return _at_most(day, full_bytes)
    return []


def _at_most(files: list[DataFile], full_bytes: int) -> list[DataFile]:
    """A backlog is merged a part at a time, which bounds the disk that a merge needs."""
    totals = accumulate(file.size_bytes for file in files)
    return files[: sum(total <= FAN_IN * full_bytes for total in totals)]


def read_row_groups(paths: Iterable[Path]) -> Iterator[pa.Table]:
    """The rows of these files in pieces of about a row group, so that a merge needs no more."""
    held: list[pa.RecordBatch] = []
    for path in paths:
        with pq.ParquetFile(path) as file:
            for batch in file.iter_batches(ROW_GROUP_ROWS, use_threads=False):
                held.append(batch)
                if sum(map(len, held)) >= ROW_GROUP_ROWS:
                    yield pa.Table.from_batches(held)
                    held = []
    if held:
        yield pa.Table.from_batches(held)


def write_file(
    root: Path, spec: TableSpec, day: str, pieces: Iterable[pa.Table], arrived_ms: int
) -> DataFile:
    """Write one file and sync it, since the caller is about to forget these rows."""
    # The folder is not named `day=...`, or DuckDB would add a column of a guessed type.
    relative = f"{day}/{uuid.uuid4().hex}.parquet"
    path = root / relative
    path.parent.mkdir(parents=True, exist_ok=True)
    pieces = iter(pieces)
    first = next(pieces)
    seen = []
    try:
        with pq.ParquetWriter(path, spec.columns, **_layout(spec, len(first))) as writer:
            for piece in chain([first], pieces):
                writer.write_table(piece, row_group_size=2 * ROW_GROUP_ROWS)
                ends = (
                    pc.max(piece["seq"]),
                    pc.min(piece[spec.first_ns]),
                    pc.max(piece[spec.last_ns]),
                )
                seen.append((len(piece), *(end.as_py() for end in ends)))
        sync(path)
    except BaseException:
        path.unlink(missing_ok=True)
        raise
    rows, seqs, firsts_ns, lasts_ns = zip(*seen, strict=True)
    size_bytes = path.stat().st_size
    return DataFile(
        relative, day, sum(rows), size_bytes, arrived_ms, max(seqs), min(firsts_ns), max(lasts_ns)
    )


def _layout(spec: TableSpec, rows: int) -> dict[str, Any]:
    names = spec.columns.names
    pruning = sorted({"seq", spec.first_ns, spec.last_ns})
    encodings = {
        **dict.fromkeys(pruning, "DELTA_BINARY_PACKED"),
        **{name: "PLAIN" for name in names if name.endswith("_ms")},
        **{name: encoding for name, encoding in ID_ENCODINGS.items() if name in names},
        **({"attributes": "DELTA_BYTE_ARRAY"} if spec is SPANS else {}),
    }
    findable = "trace_id" in names and rows >= FINDABLE_ROWS
    bloom = {"trace_id": {"ndv": 2 * ROW_GROUP_ROWS, "fpp": 0.002}}  # It shrinks to fit.
    return {
        "compression": "zstd",
        "write_statistics": pruning,
        "use_dictionary": [name for name in names if name not in encodings],
        "column_encoding": encodings,
        "bloom_filter_options": bloom if findable else None,
        "store_schema": False,
    }


def sync(file: Path) -> None:
    """Make a new file, and its name, outlast a power cut."""
    for path in (file, file.parent):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
