"""Decides which files go, by their age and by the size of the data folder.

Age counts from arrival, not from the rows' own times, so an import of last year's traces stays as
long as today's do. What has not been analyzed goes only if the size cap cannot be met otherwise.
"""

import logging
from collections.abc import Iterable, Mapping, Sequence

from tailwatch.config.store import Store
from tailwatch.conventions import NS_PER_MS
from tailwatch_store.folder import Folder, Usage
from tailwatch_store.horizons import Horizon, Horizons, read_horizons, write_horizons
from tailwatch_store.queries import Telemetry
from tailwatch_store.rollups import HOUR_NS, MINUTE_NS, TIERS
from tailwatch_store.schema import BUCKETS, REQUESTS, TOKEN_BUCKETS
from tailwatch_store.table_files import FULL_BYTES, MS_PER_DAY, DataFile

FILL = 0.75  # Of the cap, for live data. Files that wait for vacuum may bring that up to CROWDED.
CROWDED = 0.85  # The rest is for merges, and for what arrives between two checks.
ROLLUP_SHARE = 0.25  # Of the room, the most that rollups keep when raw data wants it.
FILES_IN_CAP = 400
ROLLED_UP = (REQUESTS.name, BUCKETS.name, TOKEN_BUCKETS.name)

Placed = tuple[str, DataFile]  # With the name of its table.

log = logging.getLogger("tailwatch")


def retain(
    folder: Folder, telemetry: Telemetry, settings: Store, read_seq: Mapping[str, int], now_ms: int
) -> None:
    """Tell the tables what to drop. `read_seq` says how far their readers are, by table name."""
    read_seq = dict(read_seq)
    for rollup in telemetry.rollups:
        name, position = rollup.source.spec.name, rollup.position()
        read_seq[name] = min(position, read_seq.get(name, position))
    files = {name: table.snapshot().files for name, table in telemetry.tables.items()}
    restored_ms = folder.restored.stat().st_mtime_ns // NS_PER_MS if folder.restored.exists() else 0
    horizons = plan(files, read_seq, settings, folder.usage(), now_ms, restored_ms)
    if horizons != read_horizons(folder) or not folder.horizons.exists():
        write_horizons(folder, horizons)


def plan(
    files: Mapping[str, Sequence[DataFile]],
    read_seq: Mapping[str, int],
    settings: Store,
    usage: Usage,
    now_ms: int,
    restored_ms: int = 0,
) -> Horizons:
    tier_days = {
        TIERS[MINUTE_NS]: settings.keep_minutes_days,
        TIERS[HOUR_NS]: settings.keep_hours_days,
    }

    def days(name: str) -> float:
        return tier_days.get(_tier(name), settings.keep_days)

    def unread(name: str, file: DataFile) -> bool:
        return file.last_seq > read_seq.get(name, file.last_seq)

    doomed: list[Placed] = []
    raw: list[Placed] = []
    rolled: list[Placed] = []
    for name, own in files.items():
        for file in own:
            age_ms = now_ms - max(file.arrived_ms, restored_ms)
            if name in ROLLED_UP and unread(name, file):
                continue  # It is about to be rolled up, which is worth a moment over the cap.
            expired = age_ms > days(name) * MS_PER_DAY and not unread(name, file)
            kept = rolled if _tier(name) in tier_days else raw
            (doomed if expired else kept).append((name, file))

    cap_bytes = settings.max_gb * 1e9
    room_bytes = max(cap_bytes * FILL - usage.other_bytes, cap_bytes * FILL / 2)
    rolled.sort(key=lambda each: (days(each[0]), each[1].arrived_ms))
    raw.sort(key=lambda each: (unread(*each), each[1].arrived_ms))
    rolled_bytes = min(_size(rolled), max(room_bytes * ROLLUP_SHARE, room_bytes - _size(raw)))
    forced = _excess(rolled, rolled_bytes) + _excess(raw, room_bytes - rolled_bytes)
    if any(unread(*each) for each in forced):
        log.warning("Data is dropped before it is analyzed, to stay in store.max_gb. Raise it.")

    tables: dict[str, Horizon] = {}
    for name, file in doomed + forced:
        last = tables.get(name, Horizon())
        tables[name] = Horizon(
            arrived_ms=max(last.arrived_ms, file.arrived_ms), seq=max(last.seq, file.last_seq)
        )
    return Horizons(
        tables=tables,
        crowded=sum(usage) > cap_bytes * CROWDED,
        full_bytes=min(FULL_BYTES, int(cap_bytes / FILES_IN_CAP)),
    )


def _tier(table: str) -> str:
    return table.rpartition("_")[2]


def _size(files: Iterable[Placed]) -> int:
    return sum(file.size_bytes for _, file in files)


def _excess(files: Sequence[Placed], room_bytes: float) -> list[Placed]:
    """The first files, as many as must go for the rest to fit."""
    left_bytes = _size(files)
    for count, (_, file) in enumerate(files):
        if left_bytes <= room_bytes:
            return list(files[:count])
        left_bytes -= file.size_bytes
    return list(files)
