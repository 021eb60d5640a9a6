"""How other processes add spans and metric points: they leave them for the collector to adopt.

A file is deleted only once its rows are sealed. One that a crash leaves behind is adopted again,
and then all of its rows are repeats.
"""

import logging
import time
import uuid
from contextlib import closing, suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from tailwatch.errors import UserError
from tailwatch_store import imported
from tailwatch_store.folder import Folder
from tailwatch_store.hot import HotStore
from tailwatch_store.repeats import ID_DIGITS
from tailwatch_store.schema import TableSpec
from tailwatch_store.table_files import sync

ROWS, DRAFT, RECEIPT, DAMAGED = ".arrow", ".draft", ".receipt", ".damaged"
ABANDONED_S = 3600

log = logging.getLogger("tailwatch")


def put(folder: Folder, spec: TableSpec, rows: pa.Table) -> Path:
    """Leave rows of `SPANS` or `METRICS`, without `seq`. Columns that they lack are null."""
    columns = spec.columns.remove(0)
    given = rows.schema.names
    rows = pa.table(
        [rows[name] if name in given else pa.nulls(len(rows)) for name in columns.names],
        columns.names,
    ).cast(columns)
    _check(spec, rows)
    draft = _root(folder) / f"{time.time_ns()}-{uuid.uuid4().hex}.{spec.name}{DRAFT}"
    try:
        draft.parent.mkdir(parents=True, exist_ok=True)
        options = pa.ipc.IpcWriteOptions(compression="lz4")
        with pa.ipc.new_file(str(draft), columns, options=options) as file:
            file.write_table(rows)
        sync(draft)
        return draft.rename(draft.with_suffix(ROWS))
    except OSError as error:
        with suppress(OSError):
            draft.unlink()
        raise UserError(
            f"Cannot write to {draft.parent}: {error.strerror or error}. "
            "Free some space, or choose another folder with --data."
        ) from None


def new_rows(path: Path) -> int | None:
    """How many rows of a file from `put` were new; None while it waits. It answers once."""
    if path.exists():
        return None
    receipt = path.with_suffix(RECEIPT)
    try:
        count = int(receipt.read_text() or 0)
    except FileNotFoundError:
        raise UserError(f"{path} was not stored. The log of `tailwatch up` says why.") from None
    receipt.unlink()
    return count


def waiting(folder: Folder) -> list[Path]:
    """The files to adopt, oldest first."""
    return sorted(_root(folder).glob(f"*{ROWS}"))


def adopt(hot: HotStore, path: Path) -> int:
    """Store one file's rows and delete it. Returns how many were new."""
    try:
        with pa.OSFile(str(path)) as file:
            rows = pa.ipc.open_file(file).read_all()
    except pa.ArrowInvalid as error:
        log.error("%s is damaged, and is set aside: %s", path, error)
        path.rename(path.with_suffix(DAMAGED))
        return 0
    spec = hot.tables[path.suffixes[0].lstrip(".")].spec
    unseen = imported.unseen(hot.folder, spec, rows)
    count = hot.seal_table(spec.name, unseen)
    imported.remember(hot.folder, spec, unseen)
    hot.repeated[spec.name] += len(rows) - len(unseen)
    path.with_suffix(RECEIPT).write_text(str(count))
    path.unlink()
    return count


def adopt_all(folder: Folder) -> int:
    """Do the collector's part, for a caller that holds `Folder.claim()`. Returns the new rows."""
    with closing(HotStore(folder)) as hot:
        hot.seal()
        count = sum(adopt(hot, path) for path in waiting(folder))
        for table in hot.tables.values():
            table.maintain()
    sweep(folder)
    return count


def sweep(folder: Folder) -> None:
    """Delete what an importer that was interrupted has left."""
    for path in _root(folder).glob("*"):
        with suppress(FileNotFoundError):
            if path.suffix in (DRAFT, RECEIPT) and time.time() - path.stat().st_mtime > ABANDONED_S:
                path.unlink()


def _root(folder: Folder) -> Path:
    return folder.root / "inbox"


def _check(spec: TableSpec, rows: pa.Table) -> None:
    """A row that cannot be sealed must fail here, where it holds up nothing else."""
    ids = {name: digits for name, digits in ID_DIGITS.items() if name in rows.schema.names}
    for name in (spec.first_ns, spec.last_ns, *ids):
        if rows[name].null_count:
            raise ValueError(f"Every row needs a {name}.")
    for name, digits in ids.items():
        if pc.any(pc.not_equal(pc.binary_length(rows[name]), digits)).as_py():
            raise ValueError(f"A {name} has {digits} hex digits.")
