"""Rows and text from anyone, printed so that they stay text."""

import json
import re
import sys
from collections.abc import Sequence
from enum import StrEnum
from typing import Any

# What a spreadsheet would take for a formula. A number with a sign is not one.
_FORMULA = re.compile(
    r"[\t\r]|\s*[=@\uff1d\uff20\uff0b\uff0d]|\s*[+-](?!(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\Z)"
)

Rows = Sequence[Sequence[Any]]


class Format(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"


def printable(text: str) -> str:
    """Control characters, and those that reorder a line, become their escapes."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def print_table(columns: Sequence[str], rows: Rows) -> None:
    from rich.cells import cell_len

    lines = [[printable(_text(value, "NULL")) for value in row] for row in (columns, *rows)]
    widths = [max(map(cell_len, cells)) for cells in zip(*lines, strict=True)]
    numeric = [any(type(row[at]) in (int, float) for row in rows) for at in range(len(columns))]
    lines.insert(1, ["-" * width for width in widths])
    for line in lines:
        cells = []
        for cell, width, to_right in zip(line, widths, numeric, strict=True):
            gap = " " * (width - cell_len(cell))
            cells.append(gap + cell if to_right else cell + gap)
        print("  ".join(cells).rstrip())


def print_csv(columns: Sequence[str], rows: Rows) -> None:
    guard = printable if sys.stdout.isatty() else str
    for row in (columns, *rows):
        print(",".join(_csv_cell(guard(_text(value, ""))) for value in row) or '""')


def _csv_cell(text: str) -> str:
    """Quoted also at `;` and tabs, where some spreadsheets would start a new cell."""
    if _FORMULA.match(text):
        text = "'" + text
    return '"' + text.replace('"', '""') + '"' if re.search('[",;\t\r\n]', text) else text


def print_json(columns: Sequence[str], rows: Rows) -> None:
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
