"""Backups: a data folder of live files only, which `tailwatch sql` can read as it is.

The parts are copied from the most derived to the least, so the copy is what a crash could have
left: the next `tailwatch up` seals and analyzes the rest, and nothing is counted twice.
"""

import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from deltalake.exceptions import DeltaError

from tailwatch.errors import NotFound, UserError
from tailwatch_store import inbox
from tailwatch_store.control.copies import copies
from tailwatch_store.control.database import Control
from tailwatch_store.folder import Folder
from tailwatch_store.publish import publish
from tailwatch_store.queries import Telemetry
from tailwatch_store.table import Table
from tailwatch_store.table_files import sync

MARK = "backup.txt"  # Written last, so a backup that was cut short is not taken for one.
DRAFT = ".copying"
TRIES = 20
HARMLESS = {"lock", "lost+found", DRAFT}


def back_up(source: Folder, target: Folder, with_tokens: bool = False) -> None:
    if not source.control.is_file():
        raise NotFound(f"There is no tailwatch data in {source.root}. Name the folder with --data.")
    if target.root.is_relative_to(source.root):
        raise UserError("A backup inside the data folder would be lost with it. Put it elsewhere.")
    with _filling(target, source, with_tokens):
        (target.root / MARK).write_text(f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}\n")
        sync(target.root / MARK)


def restore(source: Folder, target: Folder) -> None:
    if not (source.root / MARK).is_file():
        raise NotFound(f"{source.root} is not a whole backup. Make one with `tailwatch backup`.")
    with _filling(target, source, with_tokens=True):
        target.restored.touch()


@contextmanager
def _filling(target: Folder, source: Folder, with_tokens: bool) -> Iterator[None]:
    """Copy into an empty folder, and keep it claimed for the block."""
    if target.root.is_file() or {path.name for path in target.root.glob("*")} - HARMLESS:
        raise UserError(f"{target.root} is not empty, and is left as it is. Name a new folder.")
    draft = Folder(target.root / DRAFT)
    with target.claim():
        try:
            shutil.rmtree(draft.root, ignore_errors=True)
            draft.root.mkdir()
            _copy_all(source, draft, with_tokens)
            for path in list(draft.root.iterdir()):
                path.rename(target.root / path.name)
            control = Control(target)
            control.migrate()
            with control.read() as records:
                publish(target, Telemetry(target), copies(records))
            yield
        except (OSError, sqlite3.Error, DeltaError) as error:
            reason = str(error).partition("\n")[0]
            raise UserError(
                f"Cannot copy {source.root} to {target.root}: {reason}. "
                "Check that the first is whole, and that the second has room."
            ) from None
        finally:
            shutil.rmtree(draft.root, ignore_errors=True)


def _copy_all(source: Folder, target: Folder, with_tokens: bool) -> None:
    with (
        closing(sqlite3.connect(f"{source.control.as_uri()}?mode=ro", uri=True)) as live,
        closing(sqlite3.connect(target.control)) as copy,
    ):
        live.backup(copy)
        copy.execute("PRAGMA journal_mode = DELETE")  # Else it is unreadable on read-only media.
    for path in source.imported.glob("*.npy"):  # First, so that it names no row that is left out.
        with suppress(FileNotFoundError):
            _copy(path, target.imported / path.name)
    ours, theirs = Telemetry(source), Telemetry(target)
    for name, table in reversed(ours.tables.items()):
        if table is ours.metrics:  # What leaves these two has reached the tables copied next.
            for path in inbox.waiting(source):
                with suppress(FileNotFoundError):
                    _copy(path, target.root / path.relative_to(source.root))
            _copy_hot(source, target)
        _copy_table(table, theirs.tables[name])
    for secret in (source.tokens, source.key):
        if with_tokens and secret.exists():
            (target.root / secret.name).touch(mode=0o600)
            _copy(secret, target.root / secret.name)


def _copy_table(source: Table, target: Table) -> None:
    """If a merge or retention takes a file away meanwhile, go on with the newer list."""
    copied: set[str] = set()
    for tries_left in reversed(range(TRIES)):
        snapshot = source.snapshot()
        try:
            for file in reversed(snapshot.files):  # The newest are the first to be merged away.
                if file.path not in copied:
                    _copy(source.root / file.path, target.root / file.path)
                    if (target.root / file.path).stat().st_size != file.size_bytes:
                        raise OSError(f"{source.root / file.path} is damaged")
                    copied.add(file.path)
            break
        except FileNotFoundError:
            if not tries_left:
                raise
    for path in copied - {file.path for file in snapshot.files}:
        (target.root / path).unlink()
    if snapshot.position:
        target.commit(snapshot.files, upto_seq=snapshot.position)


def _copy_hot(source: Folder, target: Folder) -> None:
    """DuckDB only appends to its log between checkpoints, so a copy that saw none is whole."""
    pattern = f"{source.hot.name}*"

    def state() -> set[tuple[Path, int]]:
        return {
            (path, path.stat().st_mtime_ns if path == source.hot else path.stat().st_ino)
            for path in source.root.glob(pattern)
        }

    for _ in range(TRIES):
        with suppress(FileNotFoundError):
            before = state()
            for path, _ in before:
                shutil.copyfile(path, target.root / path.name)
            if state() == before:
                for path, _ in before:
                    sync(target.root / path.name)
                return
        for path in target.root.glob(pattern):
            path.unlink()
    raise UserError(f"{source.hot} changes too fast to be copied. Try again under less load.")


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)
    sync(target)
