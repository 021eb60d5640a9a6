"""The Parquet files of a Delta table: where rows go, how they are written, which to merge."""

import json
import os
import time
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from deltalake.transaction import AddAction

from tailwatch.conventions import NS_PER_MS, NS_PER_S
from tailwatch_store.schema import TableSpec

PARTITION = "day"
NS_PER_DAY = 86_400 * NS_PER_S
# Rows dated outside these days share one partition, so a broken clock cannot make thousands.
DAYS_BACK, DAYS_AHEAD, OTHER_DAYS = 30, 1, "other"

ROW_GROUP_ROWS = 65_536
FAN_IN = 8  # A row is rewritten once for each power of this, from TINY_ROWS up to FULL_ROWS.
TINY_ROWS = 512
FULL_ROWS = 1_000_000
FULL_BYTES = 32 << 20
SETTLED_MS = 3_600_000


@dataclass(frozen=True)
class DataFile:
    path: str  # Relative to the table.
    day: str
    rows: int
    size_bytes: int
    written_ms: int
    last_seq: int
    first_ns: int
    last_ns: int

    @property
    def tier(self) -> int:
        tier = 0
        while self.rows >= TINY_ROWS * FAN_IN**tier:
            tier += 1
        return tier


def split_by_day(rows: pa.Table, column: str, now_ns: int) -> Iterator[tuple[str, pa.Table]]:
    today = now_ns // NS_PER_DAY
    days = pc.divide(rows[column], NS_PER_DAY)
    near = pc.and_(
        pc.greater_equal(days, today - DAYS_BACK), pc.less_equal(days, today + DAYS_AHEAD)
    )
    days = pc.if_else(near, days, -1).fill_null(-1)
    distinct = days.unique().to_pylist()
    for day in distinct:
        name = OTHER_DAYS if day < 0 else str(date(1970, 1, 1) + timedelta(days=day))
        yield name, rows if len(distinct) == 1 else rows.filter(pc.equal(days, day))


def next_merge(files: Sequence[DataFile], now_ms: int) -> list[DataFile]:
    """The files to merge now: a full tier with all that is smaller, or a day that has settled."""
    days = defaultdict(list)
    for file in files:
        if file.rows < FULL_ROWS and file.size_bytes < FULL_BYTES:
            days[file.day].append(file)
    for day in days.values():
        tiers = [file.tier for file in day]
        if full := [tier for tier in set(tiers) if tiers.count(tier) >= FAN_IN]:
            return [file for file in day if file.tier <= max(full)]
        if len(day) > 1 and now_ms - max(file.written_ms for file in day) > SETTLED_MS:
            return day
    return []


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
    root: Path, spec: TableSpec, day: str, pieces: Iterable[pa.Table], *, new_data: bool
) -> AddAction:
    """Write one file and sync it, since the caller is about to forget these rows."""
    # The folder is not named `day=...`, or DuckDB would add a column of a guessed type.
    relative = f"{day}/{uuid.uuid4().hex}.parquet"
    path = root / relative
    path.parent.mkdir(parents=True, exist_ok=True)
    pruning = sorted({"seq", spec.first_ns, spec.last_ns})
    distinct = {*pruning, "span_id"}
    bounds: dict[str, list[int]] = {name: [] for name in pruning}
    count = 0
    try:
        with pq.ParquetWriter(
            path,
            spec.columns,
            compression="zstd",
            write_statistics=pruning,
            use_dictionary=[name for name in spec.columns.names if name not in distinct],
            column_encoding=dict.fromkeys(pruning, "DELTA_BINARY_PACKED"),
            store_schema=False,
        ) as writer:
            for piece in pieces:
                writer.write_table(piece, row_group_size=2 * ROW_GROUP_ROWS)
                count += len(piece)
                for name in pruning:
                    bounds[name] += pc.min_max(piece[name]).as_py().values()
        sync(path)
    except BaseException:
        path.unlink(missing_ok=True)
        raise
    statistics = {
        "numRecords": count,
        "minValues": {name: min(seen) for name, seen in bounds.items()},
        "maxValues": {name: max(seen) for name, seen in bounds.items()},
    }
    return AddAction(
        relative,
        path.stat().st_size,
        {PARTITION: day},
        time.time_ns() // NS_PER_MS,
        new_data,
        json.dumps(statistics),
    )


def sync(file: Path) -> None:
    """Make a new file, and its name, outlast a power cut."""
    for path in (file, file.parent):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
