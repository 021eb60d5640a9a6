"""Opens CSV and Parquet files as sheets."""

import csv
import itertools
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import TextIO

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tailwatch_collector.files.cells import Cells, Sheet
from tailwatch_collector.files.layout import UNITS, Layout, check, column_of, find_layout
from tailwatch_collector.files.source import BadFile, Source, shown
from tailwatch_collector.otlp.columns import to_mask

SEPARATORS = ",;\t|"
HEADER_WITHIN_LINES = 100
RUN_ROWS, RUN_BYTES = 16_384, 8 << 20
STEP_ROWS = 256
MAX_COLUMNS = 1000
MAX_CELL_CHARS = 16 << 20

_REMARK = r"(?i)^(?:#[ a-z]+(?:[ :]|$)|(?:(?:grand )?totals?|sum|average|mean):?$)"
_EMPTY = pa.array(["", "-"])
_STRICT = ("start", "date", "end", "trace_id", "span_id")
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n|$)")


def open_parquet(source: Source) -> Sheet:
    headers = pq.read_schema(source.path).names
    layout = find_layout(headers, source.options.columns)
    check(layout, headers, source.options.columns)
    return Sheet(source, layout, partial(_parquet_runs, source, layout))


def _parquet_runs(source: Source, layout: Layout) -> Iterator[Cells]:
    with pq.ParquetFile(source.path, buffer_size=1 << 20, pre_buffer=False) as file:
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        row_bytes = max((g.total_byte_size // max(g.num_rows, 1) for g in groups), default=0)
        done = 0
        size = min(RUN_BYTES // (row_bytes + 1) + 1, RUN_ROWS)
        for batch in file.iter_batches(size, use_threads=False):
            batch.validate(full=True)
            source.read_ratio = (done + len(batch)) / file.metadata.num_rows
            arrays = dict(enumerate(map(_plain, batch.columns)))
            yield Cells(layout, arrays, range(done + 1, done + len(batch) + 1))
            done += len(batch)


def _plain(array: pa.Array) -> pa.Array:
    if isinstance(array, pa.ExtensionArray):
        return array.storage
    if pa.types.is_nested(array.type):  # Attributes as a map or a struct.
        values = array.to_pylist(maps_as_pydicts="lossy")
        return pa.array([orjson.dumps(value, default=str) for value in values], pa.string())
    return array.dictionary_decode() if pa.types.is_dictionary(array.type) else array


def open_csv(source: Source) -> Sheet:
    csv.field_size_limit(MAX_CELL_CHARS)
    with source.open_text(track=False) as file:
        lines = _LINE.findall(file.read(1 << 18))[:HEADER_WITHIN_LINES]
    tries = []
    for (at, line), separator in itertools.product(enumerate(lines), SEPARATORS):
        with suppress(csv.Error):
            # A quoted header may have a line break in it.
            text = lines[at : at + 20] if '"' in line else [line]
            headers = next(csv.reader(text, delimiter=separator, skipinitialspace=True), [])
            layout = find_layout(headers[:MAX_COLUMNS], source.options.columns)
            score = (layout.is_usable, len(layout.columns), -at, len(headers))
            tries.append((score, at, separator, headers, layout))
            if layout.is_usable:
                break
    _, at, separator, headers, layout = max(tries, key=lambda each: each[0])
    below = "".join(lines[at + 1 : at + 2]).rstrip().split(separator)
    with_units = _with_units(headers, below)
    if with_units:
        layout = find_layout(with_units[:MAX_COLUMNS], source.options.columns)
    check(layout, headers, source.options.columns)
    read = partial(_csv_runs, source, layout, separator, at, 2 if with_units else 1)
    return Sheet(source, layout, read, commas_separate=separator == ",")


def _with_units(headers: Sequence[str], below: Sequence[str]) -> list[str] | None:
    """The headers with their units, if the row below them is one of units and not of data."""
    units = [cell.strip(' "()[]') for cell in below]
    if not any(unit in UNITS for unit in units) or re.search(r"\d\d", "".join(units)):
        return None
    return [
        f"{header} ({unit})" if unit in UNITS and not column_of(0, header).unit else header
        for header, unit in itertools.zip_longest(headers, units[: len(headers)])
    ]


def _csv_runs(
    source: Source, layout: Layout, separator: str, skip: int, header_rows: int
) -> Iterator[Cells]:
    """Rows are numbered as a spreadsheet numbers them."""
    with source.open_text() as file:
        lines = itertools.islice(iter(partial(_line, file), ""), skip, None)
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
        done = skip
        rows: list[list[str]] = []
        try:
            headers, *_ = itertools.islice(reader, header_rows)
            done += header_rows
            run: list[pa.Array] = []
            size_bytes = 0
            while True:
                rows = []
                rows.extend(itertools.islice(reader, STEP_ROWS))  # Keeps those before an error.
                run.append(pa.array(rows, pa.list_(pa.string())))
                done, size_bytes = done + len(rows), size_bytes + run[-1].nbytes
                if not rows or len(run) * STEP_ROWS >= RUN_ROWS or size_bytes >= RUN_BYTES:
                    if cells := _cells(layout, headers, pa.concat_arrays(run), done):
                        yield cells
                    run, size_bytes = [], 0
                if not rows:
                    return
        except csv.Error as error:
            raise BadFile(
                f"row {done + len(rows) + 1}: its quotes do not pair up ({shown(error)}). Close "
                'each quoted cell, and write a quote inside one as "".'
            ) from None


def _line(file: TextIO) -> str:
    line = file.readline(MAX_CELL_CHARS)
    if len(line) == MAX_CELL_CHARS:
        raise BadFile(f"a line is over {MAX_CELL_CHARS} characters. Delete its longest column.")
    return line


def _cells(layout: Layout, headers: Sequence[str], rows: pa.Array, last: int) -> Cells:
    numbers = np.arange(last - len(rows), last) + 1
    starts, widths = rows.offsets.to_numpy()[:-1], pc.list_value_length(rows).to_numpy()
    values = pc.utf8_trim(rows.values, " \t\0\xa0\ufeff")
    owners = pc.list_parent_indices(rows).to_numpy()
    filled = ~to_mask(pc.is_in(values, _EMPTY))

    def column(index: int, at: np.ndarray) -> pa.Array:
        # Spreadsheets leave out the empty cells at a row's end.
        return values.take(pa.array(starts[at] + index, mask=widths[at] <= index))

    at = np.flatnonzero(np.bincount(owners[filled], minlength=len(rows)))
    start = layout.columns["start"]
    # Files that were joined repeat their header.
    times = column(start.index, at).fill_null("")
    is_header = to_mask(pc.equal(times, headers[start.index].strip()))
    is_remark = to_mask(pc.match_substring_regex(column(0, at), _REMARK))
    # Only a service, a route or the like could really be called `total`, and would have a time.
    if not any(each.index == 0 for role, each in layout.columns.items() if role in _STRICT):
        is_remark = is_remark & to_mask(pc.equal(times, ""))
    at = at[~(is_header | is_remark)]

    beyond = owners[filled & (np.arange(len(values)) - starts[owners] >= len(headers))]
    if len(too_long := np.intersect1d(beyond, at)):
        row = too_long[0]
        raise BadFile(
            f"row {numbers[row]}: {shown(rows[row].as_py())} has {widths[row]} cells, and the "
            f"header has {len(headers)}. Put quotes around a value that holds the separator."
        )
    indexes = {each.index for each in (*layout.columns.values(), *layout.unused)}
    return Cells(layout, {index: column(index, at) for index in indexes}, numbers[at])
