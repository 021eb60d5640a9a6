"""Durations and counts as people write them: `12.5`, `1.234,5`, `450 µs`, `0:00:01.2`, `1m30s`."""

import re
import unicodedata
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailwatch_collector.files.cells import NO_TEXT, Cells, Sheet, ignore
from tailwatch_collector.files.layout import DURATIONS, NS_PER, UNITS

_GAP = r"[\s\x{a0}\x{202f}\x{2009}'\x{2019}]"
_QUANTITY = rf"^(?P<number>[-+]?[\d.,]+(?:{_GAP}\d[\d.,]*)*(?:[eE][-+]?\d+)?){_GAP}*(?P<unit>\pL*)$"
# 1.234 and 1,234 are a thousand in one country, and hardly more than one in the next.
_EITHER = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
_CLOCK = re.compile(r"(?:0 days )?(\d{1,3}):([0-5]\d):([0-5]\d(?:[.,]\d+)?)")
_GO = re.compile(r"(?:pt)?(?:(\d{1,4})h ?)?(?:(\d{1,4})m ?)?(\d{1,9}(?:\.\d+)?)s")
_NOT_A_DURATION = "is not a duration. Write it as 12.5, 12.5 ms or 0:00:01.2, or delete the row."


def _written_with(mark: str) -> str:
    """Matches the numbers in which `mark` can be the decimal mark."""
    group = "," if mark == "." else r"\."
    whole = rf"\d+|[1-9]\d{{0,2}}(?:{group}\d{{2,3}})*{group}\d{{3}}"
    return rf"^[-+]?(?:(?:{whole})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?$"


def _parts(text: pa.Array) -> tuple[pa.Array, pa.Array]:
    if _all(text, r"^[\d.,]+$"):  # The usual case, and several times quicker.
        return text, pa.nulls(len(text), pa.string())
    number, unit = pc.extract_regex(text, _QUANTITY).flatten()
    return pc.replace_substring_regex(number, _GAP, ""), unit


def _all(text: pa.Array, pattern: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(text, pattern), min_count=0).as_py())


def _is_number(array: pa.Array) -> bool:
    kind = array.type
    return bool(
        pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    )


class Numbers:
    def __init__(self, sheet: Sheet) -> None:
        self._sheet = sheet
        self._options = sheet.source.options

    def duration_ns(self, cells: Cells, role: str) -> np.ndarray:
        """NaN where a cell is blank."""
        raw = cells.raw(role)
        if pa.types.is_duration(raw.type):
            return np.asarray(_floats(raw.cast(pa.int64())) * NS_PER[raw.type.unit])
        spelled = unit_ns = np.full(len(cells), np.nan)
        if _is_number(raw):
            values = _floats(raw)
        else:
            text = cells.text(role)
            number, units = _parts(text)
            values = self._values(cells, role, number, _NOT_A_DURATION)
            unit_ns = _floats(cells.convert(role, units, _unit_ns, pa.float64()))
            others = pc.if_else(number.is_null(), text, NO_TEXT)
            spelled = _floats(cells.convert(role, others, _spelled_ns, pa.float64()))
        if unit := cells.layout.columns[role].unit or self._options.duration_unit:
            unit_ns = np.where(np.isnan(unit_ns), NS_PER[unit], unit_ns)
        cells.refuse(
            role,
            np.isnan(unit_ns) & (np.nan_to_num(values) != 0),
            "has no unit. Give it with --duration-unit, such as ms or s, or in the header.",
        )
        with np.errstate(over="ignore", invalid="ignore"):
            return np.where(np.isnan(spelled), values * np.nan_to_num(unit_ns), spelled)

    def plain(self, cells: Cells, role: str, whole: bool) -> pa.Array:
        problem = f"is not a {'whole' if whole else 'plain'} number. {ignore(role)}"
        if _is_number(cells.raw(role)):
            values = _floats(cells.raw(role))
        else:
            text = pc.replace_substring_regex(cells.text(role), _GAP, "")
            if whole:  # In a count, a mark before three digits can only be for thousands.
                grouped = pc.match_substring_regex(text, _EITHER)
                text = pc.if_else(grouped, pc.replace_substring_regex(text, "[.,]", ""), text)
            values = self._values(cells, role, text, problem)
        known = ~np.isnan(values)
        fraction = values != np.floor(values) if whole else False
        cells.refuse(role, known & (fraction | (values < 0) | (values >= 2**53)), problem)
        return pa.array(values, mask=~known).cast(pa.int64() if whole else pa.float64())

    def _values(self, cells: Cells, role: str, number: pa.Array, problem: str) -> np.ndarray:
        if _all(number, r"^\d+$"):
            return _floats(number)
        mark = self._options.decimal or self._mark
        if mark is None:
            cells.refuse(
                role,
                pc.match_substring_regex(number, _EITHER),
                "could have a decimal mark or a thousands mark, and no other value shows which. "
                "Name the decimal mark with --decimal . or --decimal ,",
            )
            mark = "." if _all(number, _written_with(".")) else ","
        if not _all(number, _written_with(mark)):
            fits = pc.match_substring_regex(number, _written_with(mark))
            cells.fail(role, pc.invert(fits), f"{problem} The decimal mark here is '{mark}'.")
        number = pc.replace_substring(number, "," if mark == "." else ".", "")
        return _floats(pc.replace_substring(number, ",", "."))

    @cached_property
    def _mark(self) -> str | None:
        """The file's decimal mark: that of the first duration which can be read one way only."""
        dots_only = self._sheet.commas_separate
        for cells in self._sheet.read():
            for role in (role for role in DURATIONS if role in cells):
                if _is_number(cells.raw(role)) or pa.types.is_duration(cells.raw(role).type):
                    continue
                number = _parts(cells.text(role))[0].drop_null()
                dot, comma = (pc.match_substring_regex(number, _written_with(m)) for m in ".,")
                if (at := pc.index(pc.xor(dot, comma), True).as_py()) >= 0:
                    return "." if dot[at].as_py() else ","
                dots_only &= _all(number, r"\.") or _all(number, r"^\d+$")
        # Where commas part the cells and a column has three digits after a dot in every value,
        # a program has printed it. With thousands marks, the values below 1000 would have none.
        return "." if dots_only else None


def _floats(array: pa.Array) -> np.ndarray:
    return np.asarray(array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))


def _unit_ns(text: str) -> float | None:
    unit = UNITS.get(unicodedata.normalize("NFKC", text).lower())
    if text and not unit:
        raise ValueError(f"has an unknown unit. Use one of {', '.join(NS_PER)}.")
    return float(NS_PER[unit]) if unit else None


def _spelled_ns(text: str) -> float:
    found = _CLOCK.fullmatch(text) or _GO.fullmatch(text.lower())
    if not found:
        raise ValueError(_NOT_A_DURATION)
    hours, minutes, seconds = (float(part.replace(",", ".")) for part in found.groups("0"))
    return (hours * 3600 + minutes * 60 + seconds) * NS_PER["s"]
