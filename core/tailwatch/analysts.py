"""`tailwatch.connect()`: the analysts' views, as a DuckDB connection."""

from contextlib import suppress
from os import PathLike
from pathlib import Path

import duckdb

from tailwatch.config import load_config
from tailwatch.errors import NotFound, UserError

FILE_NAME = "tailwatch.duckdb"
# The file lists its views here, in order, each with this mark in place of the data folder.
DEFINITIONS = "internal.definitions"
FOLDER_MARK = "{folder}"


def connect(data: str | PathLike[str] | None = None) -> duckdb.DuckDBPyConnection:
    """Open a snapshot of the data folder (default: the config's). `refresh` renews it.

    The connection's own database is in memory, so tables made in it change nothing on disk.
    """
    root = Path(load_config().data if data is None else data).expanduser().resolve()
    if not (root / FILE_NAME).is_file():
        raise NotFound(
            f"There is no tailwatch data in {root}. "
            "Name the data folder, or run `tailwatch up` on this one first."
        )
    # `duckdb.connect(path)` would give back a cached, older file for as long as one is open.
    db = duckdb.connect(config={"autoinstall_known_extensions": False})
    try:
        _attach(db, root)
    except UserError:
        db.close()
        raise
    return db


def refresh(db: duckdb.DuckDBPyConnection) -> None:
    """Move a connection from `connect()` to the newest data. Its own tables and views stay."""
    attached = "SELECT path FROM duckdb_databases() WHERE database_name = 'published'"
    if not (found := db.execute(attached).fetchall()):
        raise UserError("Only a connection from tailwatch.connect() can be refreshed. Use that.")
    db.execute("DETACH published")
    _attach(db, Path(found[0][0]).parent)


def _attach(db: duckdb.DuckDBPyConnection, root: Path) -> None:
    try:
        db.execute(f"ATTACH {quote(str(root / FILE_NAME))} AS published (READ_ONLY)")
        views = db.execute(f"SELECT name, query FROM published.{DEFINITIONS}").fetchall()
        # The file's own views name the folder as it was, and it may have been moved since.
        statements = (
            view_statement(name, query or f'FROM published."{name}"', root) for name, query in views
        )
        db.execute(f"BEGIN; {'; '.join(statements)}; COMMIT")
    except duckdb.Error as error:
        with suppress(duckdb.Error):
            db.rollback()  # All views are old or all are new.
        reason = str(error).partition("\n")[0]
        raise UserError(
            f"Cannot read {root / FILE_NAME}: {reason}. Run `tailwatch up` to write it anew."
        ) from None


def view_statement(name: str, query: str, root: Path) -> str:
    query = query.replace(FOLDER_MARK, quote(str(root))[1:-1])
    return f'CREATE OR REPLACE VIEW "{name}" AS {query}'


def quote(text: str) -> str:
    """Text as an SQL string literal, for the statements that take no parameters."""
    return "'" + text.replace("'", "''") + "'"
