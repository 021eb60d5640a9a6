"""`tailwatch.connect()`: the analysts' views, as a DuckDB connection."""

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
    """Open a snapshot of the data folder (default: the config's). Call again for newer data.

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
        db.execute(f"ATTACH {quote(str(root / FILE_NAME))} AS published (READ_ONLY)")
        views = db.execute(f"SELECT name, query FROM published.{DEFINITIONS}").fetchall()
        for name, query in views:
            # The file's own views name the folder as it was, and it may have been moved since.
            db.execute(view_statement(name, query or f'FROM published."{name}"', root))
    except duckdb.Error as error:
        db.close()
        reason = str(error).partition("\n")[0]
        raise UserError(
            f"Cannot read {root / FILE_NAME}: {reason}. Run `tailwatch up` to write it anew."
        ) from None
    return db


def view_statement(name: str, query: str, root: Path) -> str:
    return f'CREATE VIEW "{name}" AS {query.replace(FOLDER_MARK, quote(str(root))[1:-1])}'


def quote(text: str) -> str:
    """Text as an SQL string literal, for the statements that take no parameters."""
    return "'" + text.replace("'", "''") + "'"
