"""Ids for the rows of a table, so that importing it again adds nothing."""

import binascii
import hashlib
import tempfile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailwatch_collector.files.cells import Cells
from tailwatch_collector.files.values import as_binary

# Odd, so that its multiples are all different, and large, so that they spread over the ids.
STRIDE = np.uint64(0x9E3779B97F4A7C15)


class RowIds:
    """A row's id comes from its content, and from how many equal rows came before it.

    Its place does not count, so a log that has grown, was sorted or overlaps another adds only
    its new rows. Equal rows have the same time, so only earlier runs of that time are looked at.
    """

    def __init__(self) -> None:
        self._hashes = tempfile.TemporaryFile()  # noqa: SIM115 (It lives as long as this object.)
        self._runs: list[tuple[int, int, int, int]] = []

    def close(self) -> None:
        self._hashes.close()

    def take(self, rows: pa.Array, start_ns: np.ndarray) -> np.ndarray:
        """Two 64-bit words for each row."""
        digests = b"".join([hashlib.blake2s(row).digest() for row in rows.to_pylist()])
        ids = np.frombuffer(digests, "<u8").reshape(-1, 4)[:, :2]
        order = np.argsort(ids[:, 0], kind="stable")
        ranked = ids[order, 0]
        before = np.arange(len(ranked)) - np.searchsorted(ranked, ranked)
        timed = start_ns[start_ns > 0]
        first_ns, last_ns = (timed.min(), timed.max()) if len(timed) else (0, 0)
        for from_ns, to_ns, offset, count in self._runs:
            if from_ns <= last_ns and to_ns >= first_ns:
                self._hashes.seek(offset)
                earlier = np.frombuffer(self._hashes.read(8 * count), "<u8")
                before += earlier.searchsorted(ranked, "right") - earlier.searchsorted(ranked)
        self._runs.append((first_ns, last_ns, self._hashes.seek(0, 2), len(ranked)))
        self._hashes.write(ranked.tobytes())
        repeats = np.empty(len(ranked), np.uint64)
        repeats[order] = before
        return np.asarray(ids + (repeats * STRIDE)[:, None])


def written_ids(cells: Cells, role: str, size_bytes: int, strict: bool) -> pa.Array:
    """A column of hex or binary ids, as bytes. What is no id is null, or with `strict` an error."""
    if role not in cells:
        return pa.nulls(len(cells), pa.binary())
    raw = cells.raw(role)
    if "binary" in str(raw.type):
        sizes = pc.binary_length(raw)
        if pc.all(pc.is_in(sizes.drop_null(), pa.array([0, size_bytes], sizes.type))).as_py():
            return pc.if_else(pc.equal(sizes, 0), None, raw.cast(pa.binary()))
    if pa.types.is_integer(raw.type):
        words = np.zeros((len(raw), size_bytes // 8), ">u8")
        words[:, -1] = raw.fill_null(0).to_numpy().astype(np.uint64)
        return pc.if_else(raw.is_valid(), as_binary(words), None)
    text = cells.text(role)
    digits = 2 * size_bytes
    fits = rf"^[0-9a-fA-F]{{1,{digits}}}$"
    if not pc.all(valid := pc.match_substring_regex(text, fits), min_count=0).as_py():
        text = pc.replace_substring_regex(text, "^0x|-", "")  # As Python's SDK and UUIDs have them.
        valid = pc.match_substring_regex(text, fits)
    if strict:
        cells.refuse(role, pc.invert(valid), f"is not an id of {digits} hex digits. Correct it.")
    valid = valid.fill_null(False)
    padded = pc.utf8_lpad(pc.if_else(valid, text, ""), digits, "0")
    data = binascii.unhexlify(padded.buffers()[2].to_pybytes()[: digits * len(padded)])
    ids = as_binary(np.frombuffer(data, np.uint8).reshape(-1, size_bytes))
    return pc.if_else(valid, ids, None)


def child_ids(parents: pa.Array, place: int) -> pa.Array:
    """Ids for the spans that are made of one stage's column."""
    words = np.frombuffer(parents.cast(pa.binary(8)).buffers()[1], "<u8")[: len(parents)]
    return as_binary(words * STRIDE + np.uint64(place + 1))
