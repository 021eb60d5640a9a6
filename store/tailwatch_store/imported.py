"""Remembers imported rows for longer than the tables do, since their rollups outlive them.

Each part of an import leaves a file of its rows' hashes, named after the times that they end at.
"""

import hashlib
import uuid

import numpy as np
import pyarrow as pa

from tailwatch_store.folder import Folder
from tailwatch_store.repeats import IDENTITY, SLACK_NS, fingerprints
from tailwatch_store.schema import TableSpec
from tailwatch_store.table_files import sync

MOST_BYTES = 256_000_000  # At 8 bytes a row. Past this, the oldest imports are forgotten.


def unseen(folder: Folder, spec: TableSpec, rows: pa.Table) -> pa.Table:
    """The rows that no earlier import brought."""
    if not len(rows):
        return rows
    keys, (from_ns, to_ns) = _keys(spec, rows), _extent(spec, rows)
    seen = np.zeros(len(rows), bool)
    for path in folder.imported.glob(f"{spec.name}_*.npy"):
        first_ns, last_ns = map(int, path.name.split("_")[1:3])
        if first_ns - SLACK_NS <= to_ns and last_ns + SLACK_NS >= from_ns:
            known = np.load(path)
            seen |= known.take(np.searchsorted(known, keys), mode="clip") == keys
    return rows.filter(~seen)


def remember(folder: Folder, spec: TableSpec, rows: pa.Table) -> None:
    """Call it once the rows are sealed."""
    if not len(rows):
        return
    folder.imported.mkdir(exist_ok=True)
    draft = folder.imported / "draft"
    with draft.open("wb") as file:
        np.save(file, np.unique(_keys(spec, rows)))
    sync(draft)
    first_ns, last_ns = _extent(spec, rows)
    sync(draft.rename(draft.with_name(f"{spec.name}_{first_ns}_{last_ns}_{uuid.uuid4().hex}.npy")))

    kept_bytes = 0
    for path in sorted(folder.imported.glob("*.npy"), key=lambda each: -each.stat().st_mtime):
        kept_bytes += path.stat().st_size
        if kept_bytes > MOST_BYTES:
            path.unlink()


def _keys(spec: TableSpec, rows: pa.Table) -> np.ndarray:
    return fingerprints(rows, IDENTITY[spec.name], _lasting_hash)


def _lasting_hash(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), signed=True)


def _extent(spec: TableSpec, rows: pa.Table) -> tuple[int, int]:
    times_ns = rows[spec.last_ns].to_numpy()
    return int(times_ns.min()), int(times_ns.max())
