"""Ties the rows of a table of metrics to the replicas that the spans name."""

import unicodedata

import pandas as pd

from tailwatch.conventions import full_name
from tailwatch_collector.files.gauges import PLACES


def placed(readings: pd.DataFrame, replicas: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Each reading, with the origin of every replica that fits it; and the names that fit none."""
    origins = replicas[list(PLACES)].to_dict("records")
    known = [
        {str(role): _plain(name) for role, name in each.items()}
        | {"full": _plain(full_name(each["namespace"], each["service"]))}
        for each in origins
    ]
    is_alone = len({each["full"] for each in known}) == 1
    at_rows, at_origins, strangers = [], [], []
    for place, at in readings[list(PLACES)].fillna("").groupby(list(PLACES)).indices.items():
        said = dict(zip(PLACES, map(_plain, place), strict=True))
        fitting = [n for n, each in enumerate(known) if _fits(said, each, is_alone)]
        at_rows += [row for _ in fitting for row in at]
        at_origins += [n for n in fitting for _ in at]
        if not fitting:
            strangers.append(" ".join(filter(None, place)))
    rows = readings.drop(columns=list(PLACES)).iloc[at_rows].reset_index(drop=True)
    return rows.join(replicas[list(PLACES)].iloc[at_origins].reset_index(drop=True)), strangers


def _fits(said: dict[str, str], replica: dict[str, str], is_alone: bool) -> bool:
    if said["service"] not in ("", replica["service"], replica["full"]):
        return False
    scopes = ((said[role], replica[role]) for role in ("environment", "namespace"))
    if any(one and other and one != other for one, other in scopes):
        return False
    name = said["instance"] or said["pod"] or said["host"]
    if name and name in (replica["instance"], replica["pod"], replica["host"]):
        return True
    # Where either side names no replica, the service is all there is to go by.
    return not (name and replica["instance"]) and bool(said["service"] or (is_alone and not name))


def _plain(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()
