"""`tailwatch sql`."""

import json
import re
import sys
from collections.abc import Sequence
from enum import StrEnum
from typing import Annotated, Any

from typer import Argument, Option

from tailwatch.errors import UserError
from tailwatch_cli.options import ConfigFile, Data

# Control characters, and those that reorder a line: span names and attributes come from anyone.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")

# What a spreadsheet would take for a formula. A number with a sign is not one.
_FORMULA = re.compile(
    r"[\t\r]|\s*[=@\uff1d\uff20\uff0b\uff0d]|\s*[+-](?!(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\Z)"
)

Rows = Sequence[Sequence[Any]]


class Format(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"


def sql(
    query: Annotated[str, Argument(help="One SELECT. `SHOW TABLES` lists the views.")],
    data: Data = None,
    config: ConfigFile = None,
    output: Annotated[Format, Option("--format", help="How to print the rows.")] = Format.TABLE,
    max_rows: Annotated[int, Option(min=1, max=10**9, help="Most rows to print.")] = 100_000,
    timeout: Annotated[float, Option(min=0, help="Seconds that the query may take.")] = 60,
) -> None:
    """Run read-only SQL on the stored data, whether or not `tailwatch up` is running."""
    from tailwatch.config import load_config
    from tailwatch_store.folder import Folder
    from tailwatch_store.sql_runner import Limits, run_sql

    folder = Folder(load_config(config, data=data).data)
    try:
        result = run_sql(folder, query, Limits(rows=max_rows, timeout_s=timeout))
    except UserError as error:
        raise UserError(_printable(str(error))) from None
    printers = {Format.TABLE: _print_table, Format.CSV: _print_csv, Format.JSON: _print_json}
    printers[output](result.columns, result.rows)
    if result.truncated:
        sys.stdout.flush()
        raise UserError(f"Only the first {max_rows} rows were printed. Raise --max-rows for more.")


def _print_table(columns: Sequence[str], rows: Rows) -> None:
    from rich.cells import cell_len

    lines = [[_printable(_text(value, "NULL")) for value in row] for row in (columns, *rows)]
    widths = [max(map(cell_len, cells)) for cells in zip(*lines, strict=True)]
    numeric = [any(type(row[at]) in (int, float) for row in rows) for at in range(len(columns))]
    lines.insert(1, ["-" * width for width in widths])
    for line in lines:
        cells = []
        for cell, width, to_right in zip(line, widths, numeric, strict=True):
            gap = " " * (width - cell_len(cell))
            cells.append(gap + cell if to_right else cell + gap)
        print("  ".join(cells).rstrip())


def _print_csv(columns: Sequence[str], rows: Rows) -> None:
    guard = _printable if sys.stdout.isatty() else str
    for row in (columns, *rows):
        print(",".join(_csv_cell(guard(_text(value, ""))) for value in row) or '""')


def _csv_cell(text: str) -> str:
    """Quoted also at `;` and tabs, where some spreadsheets would start a new cell."""
    if _FORMULA.match(text):
        text = "'" + text
    return '"' + text.replace('"', '""') + '"' if re.search('[",;\t\r\n]', text) else text


def _print_json(columns: Sequence[str], rows: Rows) -> None:
    keys: list[str] = []
    for name in columns:
        while name in keys:  # An object would keep only one of two columns with the same name.
            name += "_"
        keys.append(name)
    print(json.dumps([dict(zip(keys, row, strict=True)) for row in rows], allow_nan=False))


def _text(value: Any, null: str) -> str:
    if value is None:
        return null
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _printable(text: str) -> str:
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)
