"""Tables of gauges: a time, where it was read, and either a column for each or a name and value."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tailwatch.conventions import Metric
from tailwatch_collector.files.cells import NO_TEXT, Cells, Sheet
from tailwatch_collector.files.layout import ROLES, Column, Layout, column_of, find_layout
from tailwatch_collector.files.numbers import Numbers
from tailwatch_collector.files.sheets import HEADER_WITHIN_LINES, open_csv, open_parquet
from tailwatch_collector.files.source import BadFile, Source, shown
from tailwatch_collector.files.times import Times

PLACES = ("environment", "namespace", "service", "instance", "host", "pod")
# Percentages that explanations know, by their headers' letters.
PERCENTAGES = {
    "cpu": Metric.CONTAINER_CPU,
    "hostcpu": Metric.HOST_CPU,
    "nodecpu": Metric.HOST_CPU,
    "gpu": Metric.GPU,
}
_PERCENTAGE = re.compile(r"(.*?)(?:usage|use|util|utili[sz]ation)?(?:pct|percent|percentage|%)")
_NUMBER = r"^[-+]?[\d.,][\d.,\s\x{a0}\x{202f}'\x{2019}]*(?:[eE][-+]?\d+)?$"
_CELL = re.compile(r"[^,;\t|\r\n]+")


def read_gauges(source: Source) -> Iterator[pa.Table]:
    """Rows of `PLACES`, name, unit, time_ns and value. A place that is not given is null."""
    sheet = _open(source)
    times, layout = Times(sheet), sheet.layout
    others = {column.name: column for column in layout.unused}
    named = others.get("metric") or others.get("metricname") or others.get("name")
    columns = [others["value"]] if named and "value" in others else layout.unused
    numbers = {column: _Readings(sheet, column) for column in columns}
    for cells in sheet.read():
        time_ns = times.unix_ns(cells, "start")
        places = pa.table({role: cells.text(role) for role in PLACES})
        for column, reader in numbers.items():
            values = reader.read(cells)
            names = pa.repeat(column.header.strip(), len(cells))
            if named and column.name == "value":
                names = _as(cells, "name", named).text("name")
            for name in names.unique().drop_null().to_pylist():
                is_named = pc.equal(names, name).fill_null(False).to_numpy(False)
                at = np.flatnonzero(is_named & np.isfinite(values) & (time_ns > 0))
                metric, unit, scale = _meaning(name, "host" in cells)
                rows = {
                    "name": pa.repeat(metric, len(at)),
                    "unit": pa.repeat(unit, len(at)),
                    "time_ns": time_ns[at],
                    "value": values[at] * scale,
                }
                if len(at):
                    yield pa.table(rows | {role: places[role].take(at) for role in PLACES})


def _meaning(name: str, has_hosts: bool) -> tuple[str, str, float]:
    """The metric's name and unit, and what its values are multiplied by."""
    found = _PERCENTAGE.fullmatch(re.sub(r"[^a-z%]", "", name.lower()))
    if not found:
        return name, "", 1
    known = PERCENTAGES.get(found[1])
    if known is None or (known is Metric.HOST_CPU and not has_hosts):
        return name, "%", 1
    return known.value, "1", 0.01


def _open(source: Source) -> Sheet:
    """A sheet must have an end or a duration, so its time plays both parts."""
    if is_parquet := source.head().startswith(b"PAR1"):
        lines = [pq.read_schema(source.path).names]
    else:
        with source.open_text(track=False) as file:
            head = file.read(1 << 18).splitlines()[:HEADER_WITHIN_LINES]
        lines = [[cell.strip('" ') for cell in _CELL.findall(line)] for line in head]
    unwanted = dict.fromkeys({*ROLES} - {*PLACES, "start", "date"}, "")
    for headers in lines:
        found = find_layout(headers, unwanted).columns
        times = [
            each for each in map(column_of, range(len(headers)), headers) if each.name == "time"
        ]
        if len(headers) > 2 and (time := found.get("start") or next(iter(times), None)):
            chosen = unwanted | {"start": time.header, "end": time.header}
            timed = replace(source, options=replace(source.options, columns=chosen))
            return open_parquet(timed) if is_parquet else open_csv(timed)
    raise BadFile(
        "as a table of metrics, it needs a column named time or timestamp, one named service, "
        "instance or host, and one for each metric."
    )


def _as(cells: Cells, role: str, column: Column) -> Cells:
    return replace(cells, layout=Layout({role: column}, ()))


class _Readings(Numbers):
    """One column. The decimal mark is found as it is for durations."""

    def __init__(self, sheet: Sheet, column: Column) -> None:
        super().__init__(replace(sheet, read=lambda: map(self._bare, sheet.read())))
        self._column = column

    def read(self, cells: Cells) -> np.ndarray:
        """NaN where a cell is blank, and throughout if the column holds labels."""
        cells = self._bare(cells)
        raw = cells.raw("duration")
        if not pa.types.is_string(raw.type):
            return np.asarray(raw.to_numpy(zero_copy_only=False))
        is_number = pc.match_substring_regex(raw, _NUMBER)
        if (pc.mean(is_number).as_py() or 0) < 0.5:
            if raw.null_count < len(raw):
                self._sheet.source.note(f"Column {shown(self._column.header)} holds no metric.")
            return np.full(len(cells), np.nan)
        digits = pc.replace_substring_regex(raw, r"[\s\x{a0}\x{202f}'\x{2019}]", "")
        return self._values(
            cells, "duration", digits, "is not a number. Correct or empty the cell."
        )

    def _bare(self, cells: Cells) -> Cells:
        cells = _as(cells, "duration", self._column)
        kind = cells.raw("duration").type
        if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind):
            bare = cells.raw("duration").cast(pa.float64(), safe=False)
        else:
            bare = pc.replace_substring_regex(cells.text("duration"), r"[\s\x{a0}\x{202f}]*%$", "")
            bare = pc.if_else(pc.match_substring_regex(bare, r"(?i)^[-+]?inf"), NO_TEXT, bare)
        return replace(cells, arrays={self._column.index: bare})
