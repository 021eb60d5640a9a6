"""The replay record: every arrival and every batch of a model server, unsampled.

Weights restore counts and percentiles, but not the bursts that fill a queue. So the server also
sends these two tables, in chunks of a few bytes a row. A chunk is the attribute `DATA` of a span
named `SPAN_NAME`, whose times cover its rows. That span is internal and its parent is never sent,
so it is no request.

    rows = connection.execute(
        "SELECT attributes FROM spans WHERE name = ? AND service = ?", [SPAN_NAME, "fraud"]
    ).fetchall()
    recordings = read(attributes for (attributes,) in rows)
"""

import base64
import json
import math
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from tailwatch.errors import UserError

SPAN_NAME = "tailwatch.replay"
DATA = "tailwatch.replay.data"
# With these, even a chunk that does not compress is within the collector's 1 MiB for a span.
MAX_ROWS = 4096
MAX_INFLATED_BYTES = 4 << 20

# Columns are integers. The first is the time, and those in `TEXTS` stand for names.
ARRIVALS = (
    "unix_us",  # When it reached the scheduler.
    "rows",
    "values",
    "body_bytes",
    "priority",
    "waited_us",  # Before that, unread or for features: `Arrived.since_ns` is so much earlier.
    "timeout_us",  # 0 takes the policy's deadline.
    "batch_key",  # Requests may share a batch if theirs are equal. 0 always runs alone.
    "client",  # Equal for the same client, within one recording.
    "latency_us",  # What really happened: from its arrival to its end.
    "outcome",  # `answered`, `fallback`, `bad_request`, or why it failed.
    "version",
)
BATCHES = (
    "unix_us",  # When it was given to its replica.
    "service_us",  # Until the replica was free again.
    "rows",
    "values",
    "instance",
    "version",
)
TEXTS = frozenset({"outcome", "version", "instance"})

Columns = dict[str, NDArray[Any]]


class Setting(msgspec.Struct, frozen=True):
    policy: str  # A `Policy` as JSON.
    replicas: tuple[str, ...]  # The instances that were ready.


class Chunk(msgspec.Struct, array_like=True):
    run: str  # Names one model in one server process.
    sequence: int
    unix_us: int  # When `setting` was read.
    setting: Setting
    names: list[str]
    arrivals: bytes
    batches: bytes


@dataclass(frozen=True)
class Recording:
    """What one server process did for one model. Rows are in order of time."""

    run: str
    arrivals: Columns  # By the names in `ARRIVALS`.
    batches: Columns  # By the names in `BATCHES`.
    settings: list[tuple[int, Setting]]  # Each change, with the `unix_us` at which it was seen.
    # Chunks missing between the first and the last. Above 0, the load was higher than recorded.
    lost_chunks: int
    holes: list[tuple[int, int]]  # From and to which `unix_us` they may have had rows.


def write(
    first: Chunk, arrivals: Mapping[str, NDArray[Any]], batches: Mapping[str, NDArray[Any]]
) -> Iterator[tuple[int, int, bytes]]:
    """Chunks like `first`, numbered from it on: the first and last `unix_us`, and `DATA`."""
    tables = [_table(arrivals, ARRIVALS), _table(batches, BATCHES)]
    count = math.ceil(max(table.shape[1] for table in tables) / MAX_ROWS)
    for index in range(count):
        parts = [np.array_split(table, count, axis=1)[index] for table in tables]
        chunk = msgspec.structs.replace(
            first,
            sequence=first.sequence + index,
            arrivals=_pack(parts[0]),
            batches=_pack(parts[1]),
        )
        times_us = np.concatenate([part[0] for part in parts])
        data = zlib.compress(msgspec.msgpack.encode(chunk), 1)
        yield int(times_us.min()), int(times_us.max()), data


def read(attributes: Iterable[str]) -> list[Recording]:
    """Join the `attributes` of stored spans, in any order. One stored twice counts once."""
    runs: defaultdict[str, dict[int, Chunk]] = defaultdict(dict)
    try:
        for text in attributes:
            data = base64.b64decode(json.loads(text)[DATA])
            inflated = zlib.decompressobj().decompress(data, MAX_INFLATED_BYTES)
            chunk = msgspec.msgpack.decode(inflated, type=Chunk)
            runs[chunk.run][chunk.sequence] = chunk
        return [_join([chunks[key] for key in sorted(chunks)]) for chunks in runs.values()]
    except (ValueError, LookupError, TypeError, zlib.error, msgspec.DecodeError) as error:
        raise UserError(
            f"A {SPAN_NAME} span is damaged ({error}). Check that nothing between the server and "
            "the collector shortens attributes."
        ) from None


def _join(chunks: list[Chunk]) -> Recording:
    settings: list[tuple[int, Setting]] = []
    for chunk in chunks:
        if not settings or settings[-1][1] != chunk.setting:
            settings.append((chunk.unix_us, chunk.setting))
    arrivals = [_unpack(chunk.arrivals, ARRIVALS, chunk.names) for chunk in chunks]
    batches = [_unpack(chunk.batches, BATCHES, chunk.names) for chunk in chunks]

    def last_us(at: int) -> int:
        return max(int(each[at]["unix_us"].max(initial=0)) for each in (arrivals, batches))

    resumed = [
        at for at in range(1, len(chunks)) if chunks[at].sequence > chunks[at - 1].sequence + 1
    ]
    return Recording(
        chunks[0].run,
        _in_order(arrivals),
        _in_order(batches),
        settings,
        chunks[-1].sequence - chunks[0].sequence + 1 - len(chunks),
        [(last_us(at - 1), last_us(at)) for at in resumed],
    )


def _in_order(parts: list[Columns]) -> Columns:
    joined = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    order = np.argsort(joined["unix_us"], kind="stable")
    return {name: column[order] for name, column in joined.items()}


def _table(columns: Mapping[str, NDArray[Any]], names: tuple[str, ...]) -> NDArray[np.int64]:
    table = np.array([columns[name] for name in names], "<i8")
    return table[:, np.argsort(table[0], kind="stable")]


def _pack(table: NDArray[np.int64]) -> bytes:
    """Gaps in place of times, and bytes of equal rank together: most of it becomes runs of 0."""
    table = np.array(table, order="C")
    table[0] = np.diff(table[0], prepend=0)
    return table.view(np.uint8).reshape(*table.shape, 8).transpose(0, 2, 1).tobytes()


def _unpack(data: bytes, columns: tuple[str, ...], names: list[str]) -> Columns:
    planes = np.frombuffer(data, np.uint8).reshape(len(columns), 8, -1)
    table = planes.transpose(0, 2, 1).copy().view("<i8")[:, :, 0]
    table[0] = np.cumsum(table[0])
    texts = np.array(names, object)
    return {
        name: texts[column] if name in TEXTS else column
        for name, column in zip(columns, table, strict=True)
    }
