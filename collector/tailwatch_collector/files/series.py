"""A table of series, timestamp and value, read as forgivingly as a request log."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tailwatch_collector.files.cells import Cells, Sheet
from tailwatch_collector.files.formats import ARCHIVES
from tailwatch_collector.files.layout import NAMES, NS_PER, ROLES, column_of
from tailwatch_collector.files.numbers import Numbers
from tailwatch_collector.files.sheets import HEADER_WITHIN_LINES, SEPARATORS, open_csv, open_parquet
from tailwatch_collector.files.source import HEAD_BYTES, BadFile, Source, shown
from tailwatch_collector.files.times import Times

# The columns of a request log that are read in the same way.
LOG_ROLES = {"series": "name", "timestamp": "start", "value": "duration"}
SERIES_NAMES = ("series", "seriesname", "seriesid")
VALUE_NAMES = ("value", "values", "latency", "duration")
TIME_NAMES = {*NAMES["start"].split(), *NAMES["date"].split()}
PLAIN_UNIT = "ms"  # Of values without one. It matters only beside values that have one.
# The log reader's messages, in this table's terms.
_REWORDED = {
    "a duration. Write it as 12.5, 12.5 ms or 0:00:01.2": "a number. Write it as 12.5",
    "--column start=": "--column timestamp=",
    "could be the start": "could be the timestamp",
    "Correct it, or leave the column out with --column duration=.": "Make it a column of numbers.",
}


@dataclass(frozen=True)
class Series:
    """In order of time. A row that the file repeats is here once."""

    name: str
    times_ns: np.ndarray
    values: np.ndarray


def read_series(source: Source) -> list[Series]:
    """In order of name. `source.options.columns` may name the headers of LOG_ROLES' keys."""
    try:
        sheet = _open(source)
        times, numbers = Times(sheet), Numbers(sheet)
        runs = [_points(source, cells, times, numbers) for cells in sheet.read()]
    except (OSError, pa.ArrowException) as error:
        reason = getattr(error, "strerror", None) or shown(error)
        raise BadFile(f"{reason}. Check the path, and that the file is whole.") from None
    except BadFile as error:
        message = str(error)
        for theirs, ours in _REWORDED.items():
            message = message.replace(theirs, ours)
        raise BadFile(message) from None
    if not sum(map(len, runs)):
        raise BadFile("it has no row with a value. Check the export that made it.")
    return sorted(_split(pa.concat_tables(runs)), key=lambda series: series.name)


def _open(source: Source) -> Sheet:
    if source.path.exists() and not source.path.is_file():
        raise BadFile("it is a folder, a pipe or a device. Name a file.")
    head = source.head()
    if head.startswith(ARCHIVES):
        raise BadFile("it is a workbook or an archive. Save it as CSV, or unpack it.")
    is_parquet = head.startswith(b"PAR1")
    rows = [pq.read_schema(source.path).names] if is_parquet else _first_rows(source)
    chosen = dict.fromkeys(set(ROLES) - {"start", "date"}, "")
    chosen |= {LOG_ROLES[role]: header for role, header in _headers(source, rows).items()}
    options = replace(source.options, columns=chosen, duration_unit=PLAIN_UNIT)
    return (open_parquet if is_parquet else open_csv)(replace(source, options=options))


def _first_rows(source: Source) -> list[list[str]]:
    with source.open_text(track=False) as file:
        text = file.read(HEAD_BYTES)
    lines = [line for line in text.splitlines() if line.strip()][:HEADER_WITHIN_LINES]
    # A quoted cell may hold a separator, as in "Value (ms, p99)".
    cell = re.compile(rf'\s*"([^"]*)"|([^{SEPARATORS}]+)')
    return [[(quoted or bare).strip() for quoted, bare in cell.findall(line)] for line in lines]


def _headers(source: Source, rows: list[list[str]]) -> dict[str, str]:
    """By role, from the first row that names a column of values and, if any does, one of times."""
    given = source.options.columns
    found = []
    for row in rows:
        columns = [column_of(at, header) for at, header in enumerate(row)]
        headers = {}
        for role, names in (("series", SERIES_NAMES), ("value", VALUE_NAMES)):
            fits = [each.header for name in names for each in columns if each.name == name]
            if fits and role not in given:
                if fits.count(fits[0]) > 1:
                    raise BadFile(f"two columns are called {shown(fits[0])}. Rename one.")
                headers[role] = fits[0]
        if "value" in headers or given.get("value"):
            found.append((not any(each.name in TIME_NAMES for each in columns), headers))
    if not found:
        listed = ", ".join(map(shown, max(rows[:5], key=len, default=[])[:12])) or "none"
        raise BadFile(
            f"it has no column of values among {listed}. It needs the columns series, timestamp "
            "and value, or name yours with --column value=HEADER."
        )
    return {**min(found, key=lambda each: each[0])[1], **given}


def _points(source: Source, cells: Cells, times: Times, numbers: Numbers) -> pa.Table:
    unit = cells.layout.columns["duration"].unit or PLAIN_UNIT
    values = numbers.duration_ns(cells, "duration") / NS_PER[unit]
    cells.refuse("duration", np.isinf(values), "is too large. Correct it, or delete the row.")
    is_point = ~np.isnan(values)
    if not is_point.all():
        source.note("Rows without a value were taken as gaps.")
    times_ns = times.unix_ns(cells, "start")
    cells.refuse("start", is_point & (times_ns <= 0), "is no time. Fill it in, or delete the row.")
    if "name" in cells:
        # Not `text`, to which a series called None or NaN is a blank.
        names = pc.utf8_trim_whitespace(cells.raw("name").cast(pa.string())).fill_null("")
        is_blank = pc.and_(pc.equal(names, ""), is_point)
        cells.refuse("name", is_blank, "names no series. Fill it in, or delete the row.")
    else:
        names = pa.repeat(source.path.stem, len(cells))
    columns = {"name": names.dictionary_encode(), "time_ns": times_ns, "value": values}
    return pa.table(columns).filter(is_point)


def _split(table: pa.Table) -> Iterator[Series]:
    names = table["name"].combine_chunks()
    codes, times_ns = names.indices.to_numpy(), table["time_ns"].to_numpy()
    values = table["value"].to_numpy()
    order = np.lexsort((values, times_ns, codes))
    for rows in np.split(order, np.flatnonzero(np.diff(codes[order])) + 1):
        is_new = (np.diff(times_ns[rows]) != 0) | (np.diff(values[rows]) != 0)
        kept = rows[np.append(True, is_new)]
        yield Series(names[kept[0]].as_py(), times_ns[kept], values[kept])
