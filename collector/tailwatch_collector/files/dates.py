"""The written date and zone of a timestamp. A log has few distinct ones, so this is plain code."""

import re
from contextlib import suppress
from datetime import date
from zoneinfo import ZoneInfo

ORDERS = ("dmy", "mdy", "ymd")
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
# Abbreviations that mean one offset only. CST, IST and BST each mean several.
ZONES = {
    **dict.fromkeys(("z", "utc", "gmt", "wet"), 0),
    **{"west": 1, "cet": 1, "cest": 2, "eet": 2, "eest": 3, "sgt": 8, "hkt": 8, "jst": 9, "kst": 9},
    **{"edt": -4, "est": -5, "mdt": -6, "mst": -7, "pdt": -7, "pst": -8, "aest": 10, "aedt": 11},
}
NOT_A_TIME = (
    "is not a date and time. Write it as 2024-01-31 14:05:00.123 or as Unix time, "
    "or delete the row."
)

_YEAR = re.compile(r"(?:^|\s)(\d{4})(?=\s|$)")
_OFFSET = re.compile(r"(?:utc|gmt)?\s*([-+\u2212])(\d\d?)(?::?([0-5]\d))?(?:\s*[\[(a-z].*)?")
_FILLERS = re.compile(r"\b(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*|\bat\b|(?<=\d)(?:st|nd|rd|th)\b")


def split(text: str) -> tuple[str, str]:
    """The date and the zone, from what stands before and after the time of day, parted by |."""
    before, _, after = text.partition("|")
    if year := _YEAR.search(after):  # As `date` prints it: Mon Jan 4 11:52:02 UTC 2027.
        before, after = f"{before} {year[1]}", _YEAR.sub("", after)
    return before, after.strip(" ]")


def readings(text: str) -> dict[str, date]:
    """The day that the text means, under each order of day, month and year that can be."""
    text = _FILLERS.sub(" ", text.lower())
    if compact := re.fullmatch(r"\W*(\d{4})(\d\d)(\d\d)\W*", text):
        text = "-".join(compact.groups())
    words = re.findall(r"[a-z]+|[0-9]+", text)
    if len(words) != 3:
        return {}
    days = {}
    for order in ORDERS:
        parts = dict(zip(order, words, strict=True))
        month = parts["m"][:3]
        if len(parts["y"]) in (2, 4) and len(parts["d"]) <= 2:
            with suppress(ValueError):
                year = int(parts["y"]) + (2000 if len(parts["y"]) == 2 else 0)
                number = MONTHS.index(month) + 1 if month in MONTHS else int(parts["m"][:5])
                days[order] = date(year, number, int(parts["d"]))
    # 31.01.24 and 31-Jan-24 are written so only with the day first.
    if re.search(r"\b\d\d?(\. ?\d\d?\.|\W[a-z]+\W) ?\d", text) and "dmy" in days:
        return {"dmy": days["dmy"]}
    return days


def zone_of(text: str, default: str | None) -> int | str | None:
    """Seconds east of UTC, or a named zone. Where the text has neither, `default`."""
    lowered = text.lower().strip("()[")
    if not lowered:
        return default
    if lowered in ZONES:
        return ZONES[lowered] * 3600
    if (found := _OFFSET.fullmatch(lowered)) and int(found[2]) < 24:
        return (1 if found[1] == "+" else -1) * (int(found[2]) * 3600 + int(found[3] or 0) * 60)
    if "/" in text and is_zone(name := text.strip("()[")):
        return name
    if not lowered.isalpha():
        raise ValueError(NOT_A_TIME)
    if default:
        return default
    raise ValueError(
        "has a zone that is unknown, or is several. Name it, as in --timezone Asia/Tokyo."
    )


def is_zone(name: str) -> bool:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        return False
    return True
