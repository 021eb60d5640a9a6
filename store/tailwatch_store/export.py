"""One snapshot of the analysts' views, as files that need neither tailwatch nor its data folder."""

import tempfile
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

import duckdb

from tailwatch.analysts import DEFINITIONS, connect, quote
from tailwatch.errors import UserError
from tailwatch_store.folder import Folder

MEMORY_LIMIT = "1GB"  # Beyond it, DuckDB works on the disk beside the export.
# When a row begins and ends, by the first of these columns that its view has.
EXTENTS = {
    "time": ('"time"', '"time"'),
    "start_time": ("start_time", "start_time"),
    "minute": ('"minute"', '"minute" + INTERVAL 59999999 MICROSECOND'),
    "hour": ('"hour"', '"hour" + INTERVAL 3599999999 MICROSECOND'),
    "started_at": ("started_at", "coalesce(ended_at, 'infinity')"),
    "applied_at": ("applied_at", "applied_at"),
}
CURES = (
    (duckdb.DataError, "A stored value is the cause: leave its time out with --from and --to."),
    (duckdb.OutOfMemoryException, "Export less at once, with --from and --to."),
    (Exception, "Check that its folder exists and has room."),
)


def export(
    folder: Folder,
    out: Path,
    parquet: bool = False,
    start: datetime | None = None,
    end: datetime | None = None,
) -> dict[str, int]:
    """Write a DuckDB file, or a folder with a Parquet file a view. Returns the rows of each."""
    if out.exists():
        raise UserError(f"{out} exists, and is left as it is. Name a new one.")
    try:
        with (
            connect(folder.root) as db,
            tempfile.TemporaryDirectory(dir=out.parent, prefix=".exporting-") as scratch,
        ):
            draft = Path(scratch, "draft").resolve()
            db.execute(f"""
                SET TimeZone = 'UTC'; SET memory_limit = '{MEMORY_LIMIT}';
                SET temp_directory = {quote(f"{scratch}/spill")};
            """)
            if parquet:
                draft.mkdir()
            else:
                db.execute(f"ATTACH {quote(str(draft))} AS draft (STORAGE_VERSION 'v1.0.0')")
            counts = {}
            for name, rows in _selects(db, start, end):
                file = quote(f"{draft}/{name}.parquet")
                copy = f"COPY ({rows}) TO {file} (COMPRESSION zstd)"
                create = f'CREATE TABLE draft."{name}" AS {rows}'
                [(counts[name],)] = db.execute(copy if parquet else create).fetchall()
            if not parquet:
                db.execute("CHECKPOINT draft; DETACH draft")
            draft.rename(out)
    except (OSError, duckdb.Error) as error:
        cure = next(cure for kind, cure in CURES if isinstance(error, kind))
        reason = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise UserError(f"Cannot export to {out}: {reason}. {cure}") from None
    return counts


def _selects(
    db: duckdb.DuckDBPyConnection, start: datetime | None, end: datetime | None
) -> Iterator[tuple[str, str]]:
    for (name,) in db.execute(f"SELECT name FROM published.{DEFINITIONS}").fetchall():
        columns, tests = db.table(name).columns, ["true"]
        if extent := next((EXTENTS[column] for column in EXTENTS if column in columns), None):
            tests += [f"{extent[1]} >= '{start.isoformat()}'"] if start else []
            tests += [f"{extent[0]} < '{end.isoformat()}'"] if end else []
        yield name, f'SELECT * FROM "{name}" WHERE {" AND ".join(tests)}'
