"""Checks what the user says about the files, before any is read."""

import io
from collections.abc import Mapping, Sequence

from tailwatch.errors import UserError
from tailwatch_collector.files.dates import ORDERS, is_zone
from tailwatch_collector.files.layout import NS_PER, ROLES, UNITS
from tailwatch_collector.files.source import Options


def checked_options(
    fill: Mapping[str, str | None],
    columns: Sequence[str],
    duration_unit: str | None,
    decimal: str | None,
    date_order: str | None,
    timezone: str | None,
    encoding: str | None,
) -> Options:
    pairs = [column.partition("=") for column in columns]
    for role, equals, _ in pairs:
        if role not in ROLES or not equals:
            raise UserError(f"--column takes ROLE=HEADER, where ROLE is one of {', '.join(ROLES)}.")
    unit = duration_unit and UNITS.get(duration_unit.casefold(), duration_unit)
    for flag, given, allowed in (
        ("--duration-unit", unit, NS_PER),
        ("--decimal", decimal, (".", ",")),
        ("--date-order", date_order, ORDERS),
    ):
        if given is not None and given not in allowed:
            raise UserError(f"{flag} cannot be {given!r}. Use {' or '.join(map(repr, allowed))}.")
    if timezone is not None and not is_zone(timezone):
        raise UserError(f"There is no time zone {timezone!r}. Name one such as Europe/Berlin.")
    try:
        io.TextIOWrapper(io.BytesIO(), "utf-8" if encoding is None else encoding)
    except LookupError:
        raise UserError(f"There is no encoding {encoding!r}. Name one such as cp1252.") from None
    given_fill = {role: value for role, value in fill.items() if value}
    if not all(value.isprintable() for value in given_fill.values()):
        raise UserError("A name among the options is not printable text. Correct it.")
    headers = {role: header for role, _, header in pairs}
    return Options(given_fill, headers, unit, decimal, date_order, timezone, encoding)
