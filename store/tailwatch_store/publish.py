"""The analysts' file: views over the tables' live files, and copies of the small tables.

It is written beside its place and renamed into it, so a reader never holds a lock on the writer
and never sees half a file.
"""

from collections.abc import Mapping
from functools import cache
from pathlib import Path

import duckdb
import pyarrow as pa

from tailwatch.analysts import DEFINITIONS, quote, view_statement
from tailwatch.errors import Unavailable
from tailwatch_store.folder import Folder
from tailwatch_store.queries import Telemetry
from tailwatch_store.views import view_queries


def publish(folder: Folder, telemetry: Telemetry, copies: Mapping[str, pa.Table]) -> None:
    """Replace the analysts' file. One caller at a time; on a fault the old file stays."""
    views = view_queries(telemetry)
    draft = folder.analysts.with_name(".publishing.duckdb")
    try:
        _discard(draft)
        with _engine().cursor() as db:
            db.execute(f"ATTACH {quote(str(draft))} AS draft (STORAGE_VERSION 'v1.0.0')")
            try:
                _fill(db, folder.root, views, copies)
            finally:
                db.execute("USE memory; DETACH draft")
        draft.replace(folder.analysts)
    except (OSError, duckdb.IOException, duckdb.TransactionException, duckdb.FatalException) as e:
        _engine.cache_clear()  # After a failed write, DuckDB refuses all further work.
        _discard(draft)
        raise Unavailable(f"Cannot write {folder.analysts}: {e}") from e


def _discard(draft: Path) -> None:
    for leftover in draft.parent.glob(f"{draft.name}*"):
        leftover.unlink()


@cache
def _engine() -> duckdb.DuckDBPyConnection:
    """Starting DuckDB costs more than writing the file does."""
    return duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})


def _fill(
    db: duckdb.DuckDBPyConnection,
    root: Path,
    views: Mapping[str, str],
    copies: Mapping[str, pa.Table],
) -> None:
    db.execute("USE draft; BEGIN; CREATE SCHEMA internal")
    try:
        definitions = pa.table(
            {"name": [*views, *copies], "query": [*views.values(), *[None] * len(copies)]}
        )
        for name, rows in {**copies, DEFINITIONS: definitions}.items():  # noqa: B007
            db.execute(f"CREATE TABLE {name} AS SELECT * FROM rows")  # DuckDB finds it by name.
        for name, query in views.items():
            db.execute(view_statement(name, query, root))
    except BaseException:
        db.rollback()
        raise
    db.execute("COMMIT; CHECKPOINT draft")
