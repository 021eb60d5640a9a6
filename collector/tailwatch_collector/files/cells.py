"""A run of a table's rows, by role, with what is needed to say where a bad value is."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailwatch_collector.files.layout import Layout
from tailwatch_collector.files.source import BadFile, Source, shown
from tailwatch_collector.otlp.columns import to_mask

BLANKS = pa.array(
    ["", "-", "--", "\u2013", "\u2014", "\\N", "#N/A", "None", "NaN", "NaT", "<NA>", "Null"]
    + [case(word) for word in ("n/a", "nan", "null") for case in (str.lower, str.upper)]
)
NO_TEXT = pa.scalar(None, pa.string())


@dataclass(frozen=True)
class Cells:
    layout: Layout
    arrays: Mapping[int, pa.Array]  # By the column's index.
    row_numbers: Sequence[int] | np.ndarray

    def __len__(self) -> int:
        return len(self.row_numbers)

    def __contains__(self, role: str) -> bool:
        return role in self.layout.columns

    def raw(self, role: str) -> pa.Array:
        return self.arrays[self.layout.columns[role].index]

    def text(self, role: str) -> pa.Array:
        """Trimmed, and null where a cell is blank or the table has no such column."""
        if role not in self:
            return pa.nulls(len(self), pa.string())
        try:
            text = pc.utf8_trim_whitespace(self.raw(role).cast(pa.string()))
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            header = shown(self.layout.columns[role].header)
            kind = shown(self.raw(role).type)
            raise BadFile(f"column {header} holds {kind}, not text. {ignore(role)}") from None
        return pc.if_else(pc.is_in(text, BLANKS), NO_TEXT, text)

    def convert(
        self, role: str, values: pa.Array, function: Callable[[Any], Any], kind: pa.DataType
    ) -> pa.Array:
        """Call `function` once for each distinct value. Its ValueError says the rest."""
        encoded = values.dictionary_encode()
        results = []
        for code, value in enumerate(encoded.dictionary.to_pylist()):
            try:
                results.append(function(value))
            except ValueError as error:
                self.fail(role, pc.equal(encoded.indices, code), str(error))
        return pa.array(results, kind).take(encoded.indices)

    def refuse(self, role: str, flags: pa.Array | np.ndarray, problem: str) -> None:
        if pc.any(flags).as_py():
            self.fail(role, flags, problem)

    def fail(self, role: str, flags: pa.Array | np.ndarray, problem: str) -> NoReturn:
        at = int(np.argmax(to_mask(pa.array(flags).fill_null(False))))
        value = shown(self.raw(role).slice(at, 1).to_pylist()[0])
        header = shown(self.layout.columns[role].header)
        raise BadFile(f"row {self.row_numbers[at]}, column {header}: {value} {problem}")


@dataclass(frozen=True)
class Sheet:
    source: Source
    layout: Layout
    # Each call starts at the top: what one value leaves open, a later one may settle.
    read: Callable[[], Iterator[Cells]]
    commas_separate: bool = True


def ignore(role: str) -> str:
    return f"Correct it, or leave the column out with --column {role}=."
