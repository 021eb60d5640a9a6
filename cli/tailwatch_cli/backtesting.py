"""Replays a file's series through the live detector."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from tailwatch.conventions import NS_PER_S
from tailwatch.errors import UserError
from tailwatch_analyzer.detection.series import Alert, SeriesWatch
from tailwatch_collector.files.series import LOG_ROLES, Series, read_series
from tailwatch_collector.files.source import BadFile, Options, Source, shown

COLUMNS = ("series", "timestamp", "kind", "onset", "ended", "level", "usual")
Row = tuple[str, str, str, str, str | None, float, float]


def read(path: Path, options: Options, columns: Sequence[str]) -> tuple[list[Series], list[str]]:
    """The series, and what the user should know of the reading."""
    pairs = [column.partition("=") for column in columns]
    if any(role not in LOG_ROLES or not equals for role, equals, _ in pairs):
        raise UserError(f"--column takes ROLE=HEADER, where ROLE is one of {', '.join(LOG_ROLES)}.")
    headers = {role: header for role, _, header in pairs}
    source = Source(path, replace(options, columns=headers), max_export_bytes=0)
    try:
        return read_series(source), source.notes
    except BadFile as error:
        raise UserError(f"Cannot read {shown(path.name)}: {error}") from None


def alerts(series: Series, both_directions: bool) -> Iterator[Row]:
    """Each with its kind and level as they stood when it ended."""
    watch = SeriesWatch(both_directions)
    last: Alert | None = None
    raised_ns = 0
    for time_ns, value in zip(series.times_ns.tolist(), series.values.tolist(), strict=True):
        watch.observe(time_ns // NS_PER_S, value)
        alert = watch.alert
        if (alert and alert.raised_s) != (last and last.raised_s):
            if last:
                yield _row(series.name, last, raised_ns, time_ns)
            raised_ns = time_ns
        last = alert
    if last:
        yield _row(series.name, last, raised_ns, None)


def _row(name: str, alert: Alert, raised_ns: int, ended_ns: int | None) -> Row:
    onset, ended = _iso(alert.onset_s * NS_PER_S), _iso(ended_ns) if ended_ns else None
    level, usual = (float(f"{value:.4g}") for value in (alert.level, alert.usual))
    return name, _iso(raised_ns), alert.kind.value, onset, ended, level, usual


def _iso(time_ns: int) -> str:
    """In full, so that it names the very point."""
    return f"{str(np.datetime64(time_ns, 'ns')).rstrip('0').rstrip('.')}Z"
