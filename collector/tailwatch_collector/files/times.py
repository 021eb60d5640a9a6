"""Columns of timestamps as Unix nanoseconds, with 0 for a blank."""

from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import cached_property
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailwatch.conventions import NS_PER_S
from tailwatch_collector.files import dates
from tailwatch_collector.files.cells import NO_TEXT, Cells, Sheet
from tailwatch_collector.files.layout import NS_PER
from tailwatch_collector.otlp.columns import concat

LAST_S = 2**63 // NS_PER_S - 2 * 86_400
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

_NUMERIC = r"^[\d.,\s\x{a0}\x{202f}']*\d(?:[eE]\+?\d+)?$"
# From 2001 to 2262 Unix time has 10 digits of seconds, so its length gives its unit.
_UNIX = r"^(?P<whole>[1-8]\d{9}(?:\d{3}){0,3})(?:[.,](?P<part>\d*))?$"
_EXPONENT = r"^\d(?:[.,]\d+)?[eE]\+?\d\d?$"
_WRITTEN = (
    r"(?i)^(?P<before>.*?)(?:^|[T\s:_])(?P<h>\d\d?):(?P<m>\d\d)(?::(?P<s>\d\d)(?:[.,:](?P<part>\d+))?)?"
    r"[\s\x{a0}\x{202f}]*(?:(?P<half>[ap])\.?m\b\.?)?(?P<after>.*)$"
)
_COMPACT = r"^((?:19|20)\d{6})[T ]?(\d\d)(\d\d)(\d\d)(\D|$)"


class Times:
    def __init__(self, sheet: Sheet) -> None:
        self._sheet = sheet
        self._options = sheet.source.options

    def unix_ns(self, cells: Cells, role: str) -> np.ndarray:
        raw = cells.raw(role)
        if pa.types.is_timestamp(raw.type):
            ticks, per_tick = _ints(raw), NS_PER[raw.type.unit]
            cells.refuse(role, (ticks < 0) | (ticks > LAST_S * NS_PER_S // per_tick), _RANGE)
            zone = 0 if raw.type.tz else self._default_zone(cells, role)
            return self._to_utc(cells, role, ticks * per_tick, zone)
        if pa.types.is_floating(raw.type):  # Arrow would print these with an exponent.
            values = raw.to_numpy(zero_copy_only=False)
            text = pa.array(np.char.mod("%.6f", values), pa.string(), mask=~(np.abs(values) > 0))
        else:
            text = self._text(cells, role)
        with suppress(pa.ArrowInvalid):
            ticks = _ints(text)
            for unit_ns in (1, 10**3, 10**6, 10**9):
                if np.all((ticks >= 10**18 // unit_ns) & (ticks < 9 * 10**18 // unit_ns)):
                    return np.asarray(ticks * unit_ns)
        with suppress(pa.ArrowInvalid):
            return _ints(text.cast(pa.timestamp("ns", "UTC")))  # ISO 8601 with a zone.
        text = pc.replace_substring_regex(text, _COMPACT, r"\1 \2:\3:\4\5")
        is_numeric = pc.match_substring_regex(text, _NUMERIC)
        unix_ns = self._numeric(cells, role, pc.if_else(is_numeric, text, NO_TEXT))
        return np.asarray(
            unix_ns + self._written(cells, role, pc.if_else(is_numeric, NO_TEXT, text))
        )

    def _text(self, cells: Cells, role: str) -> pa.Array:
        text = cells.text(role)
        if "date" not in cells:
            return text
        is_clock = pc.match_substring_regex(text, r"^\d\d?:\d\d")
        return pc.if_else(is_clock, concat(cells.text("date"), " ", text), text)

    def _numeric(self, cells: Cells, role: str, text: pa.Array) -> np.ndarray:
        text = pc.if_else(pc.equal(text, "0"), NO_TEXT, text)
        if text.null_count == len(text):
            return np.zeros(len(text), np.int64)
        has_exponent = pc.match_substring_regex(text, _EXPONENT)
        if not pc.any(pc.match_substring_regex(text, r"^\d[.,]\d{9,}[eE]")).as_py():
            cells.refuse(
                role,
                has_exponent,
                "has lost its last digits, as spreadsheets do to long numbers. "
                "Format the column as a number without decimals, and save it again.",
            )
        exact = cells.convert(role, pc.if_else(has_exponent, text, NO_TEXT), _in_full, pa.string())
        text = pc.coalesce(exact, text)
        for mark in ",.":
            grouped = pc.match_substring_regex(text, rf"^\d{{1,3}}(?:[{mark}]\d{{3}}){{3,}}")
            text = pc.if_else(grouped, pc.replace_substring(text, mark, ""), text)
        parts = pc.extract_regex(pc.replace_substring_regex(text, r"[^\d.,eE]", ""), _UNIX)
        cells.refuse(
            role,
            pc.and_(text.is_valid(), parts.is_null()),
            "is not Unix time in s, ms, µs or ns. Write it so, or as 2024-01-31 14:05:00.123.",
        )
        return _ints(_digits(concat(*parts.flatten()), 19))

    def _written(self, cells: Cells, role: str, text: pa.Array) -> np.ndarray:
        if text.null_count == len(text):
            return np.zeros(len(text), np.int64)
        parts = pc.extract_regex(text, _WRITTEN)
        cells.refuse(role, pc.and_(text.is_valid(), parts.is_null()), dates.NOT_A_TIME)
        before, hours, minutes, seconds, part, half, after = parts.flatten()
        hour, minute, second = (_ints(pc.utf8_lpad(n, 2, "0")) for n in (hours, minutes, seconds))
        twelve = _ints(pc.binary_length(half)) > 0
        cells.refuse(
            role, (hour > np.where(twelve, 12, 23)) | (minute > 59) | (second > 60), _CLOCK
        )
        hour = np.where(twelve, hour % 12 + 12 * _ints(pc.equal(pc.ascii_lower(half), "p")), hour)

        rest = concat(before, "|", after)
        day_s = _ints(cells.convert(role, rest, self._day_s, pa.int64()))
        local_ns = (day_s + hour * 3600 + minute * 60 + second) * NS_PER_S + _ints(_digits(part, 9))
        zones: dict[int | str | None, int] = {}
        default = self._default_zone(cells, role)

        def zone_code(text: str) -> int:
            return zones.setdefault(dates.zone_of(dates.split(text)[1], default), len(zones) + 1)

        codes = _ints(cells.convert(role, rest, zone_code, pa.int64()))
        unix_ns = np.zeros(len(text), np.int64)
        for zone, code in zones.items():
            unix_ns += self._to_utc(cells, role, np.where(codes == code, local_ns, 0), zone)
        return unix_ns

    def _default_zone(self, cells: Cells, role: str) -> str | None:
        return "UTC" if cells.layout.columns[role].zone else self._options.timezone

    def _to_utc(
        self, cells: Cells, role: str, local_ns: np.ndarray, zone: int | str | None
    ) -> np.ndarray:
        known = local_ns != 0
        if zone is None:
            self._sheet.source.note(
                "Times without a zone were read as UTC; --timezone sets another."
            )
        if not isinstance(zone, str):
            return np.where(known, local_ns - (zone or 0) * NS_PER_S, 0)

        def offset_s(quarter: int) -> int:  # Clocks change only at a quarter of an hour.
            moment = (EPOCH + timedelta(minutes=15 * quarter)).replace(tzinfo=ZoneInfo(zone))
            offset = moment.utcoffset()
            if offset is None or offset != moment.replace(fold=1).utcoffset():
                raise ValueError(
                    f"came twice or never in {zone}, as the clocks changed. "
                    "Write the times with their offset, or delete the rows of that hour."
                )
            return int(offset.total_seconds())

        quarters = pa.array(local_ns // (900 * NS_PER_S), mask=~known)
        offsets_s = _ints(cells.convert(role, quarters, offset_s, pa.int64()))
        return np.asarray(local_ns - offsets_s * NS_PER_S)

    def _day_s(self, text: str) -> int:
        days = dates.readings(dates.split(text)[0])
        if not days:
            raise ValueError(dates.NOT_A_TIME)
        if _depends_on_order(text):
            orders = {self._options.date_order} if self._options.date_order else self._orders
            if not orders & days.keys():
                raise ValueError(
                    f"is no date in the order {min(orders)}. Correct it, or set --date-order."
                )
            days = {order: day for order, day in days.items() if order in orders}
        if len(set(days.values())) > 1:
            raise ValueError(
                f"could be {' or '.join(sorted({f'{day:%d %B %Y}' for day in days.values()}))}. "
                f"Choose with --date-order {' or '.join(days)}."
            )
        day_s = (next(iter(days.values())) - date(1970, 1, 1)).days * 86_400
        if not 0 < day_s < LAST_S:
            raise ValueError(_RANGE)
        return day_s

    @cached_property
    def _orders(self) -> set[str]:
        """The orders of day, month and year that fit all of the file's dates."""
        orders = set(dates.ORDERS)
        for cells in self._sheet.read():
            for role in (role for role in ("start", "end") if role in cells):
                before, *_, after = pc.extract_regex(self._text(cells, role), _WRITTEN).flatten()
                for text in concat(before, "|", after).unique().drop_null().to_pylist():
                    if _depends_on_order(text):
                        orders = orders & dates.readings(dates.split(text)[0]).keys() or orders
            if len(orders) == 1:
                break
        return orders


_RANGE = "is not between 1970 and 2262. Correct it, or delete the row."
_CLOCK = "has no such time of day. Correct it, or delete the row."


def _depends_on_order(text: str) -> bool:
    """A date with the name of its month, or with four digits of its year first, does not."""
    day = dates.split(text)[0].lower()
    return not (any(month in day for month in dates.MONTHS) or day.strip(" [")[:4].isdigit())


def _in_full(text: str) -> str:
    return f"{Decimal(text.replace(',', '.')):f}"


def _digits(text: pa.Array, count: int) -> pa.Array:
    return pc.utf8_slice_codeunits(pc.utf8_rpad(text, count, "0"), 0, count)


def _ints(array: pa.Array) -> np.ndarray:
    return np.asarray(array.cast(pa.int64()).fill_null(0).to_numpy())
