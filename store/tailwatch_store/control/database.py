"""Opens `control.db`, brings it up to date, and hands out transactions."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Any

from sqlalchemy import URL, create_engine, event
from sqlalchemy.exc import DatabaseError
from sqlalchemy.orm import Session

from tailwatch.errors import UserError
from tailwatch_store.control.records import Records
from tailwatch_store.folder import Folder


class Control:
    def __init__(self, folder: Folder) -> None:
        self.changes = 0  # Counts this process's write transactions.
        self._folder = folder
        self._writing = threading.Lock()
        self._engine = create_engine(URL.create("sqlite", database=str(folder.control)))
        event.listen(self._engine, "connect", _configure)
        # The driver would begin only at the first write, and never for a migration's DDL.
        event.listen(self._engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))

    @contextmanager
    def read(self) -> Iterator[Records]:
        with Session(self._engine) as session:
            yield Records(session)

    @contextmanager
    def write(self) -> Iterator[Records]:
        """All of the block is stored, or none of it. Writers take turns."""
        with self._writing:
            with Session(self._engine, expire_on_commit=False) as session, session.begin():
                yield Records(session)
            self.changes += 1

    def migrate(self) -> None:
        """Alembic's revision is the version of the whole data folder."""
        from alembic import command, config, util

        settings = config.Config()
        settings.set_main_option("script_location", str(_migrations()).replace("%", "%%"))
        try:
            with self._engine.begin() as connection:
                settings.attributes["connection"] = connection
                command.upgrade(settings, "head")
        except util.CommandError:
            raise UserError(
                f"A newer tailwatch wrote the data folder {self._folder.root}. "
                "Upgrade tailwatch, or choose another folder with --data."
            ) from None
        except DatabaseError as error:
            raise UserError(
                f"Cannot open {self._folder.control}: {error.orig}. "
                "Restore it from a backup, or choose another folder with --data."
            ) from None
        finally:
            self._engine.dispose()


def _configure(connection: Any, _: object) -> None:
    connection.isolation_level = None
    for pragma in ("journal_mode = WAL", "foreign_keys = ON"):
        connection.execute(f"PRAGMA {pragma}")


def _migrations() -> Path:
    """The wheel has them inside this package; a checkout has them in `alembic/`."""
    package = Path(str(files("tailwatch_store")))
    packaged = package / "migrations"
    return packaged if packaged.is_dir() else package.parents[1] / "alembic"
