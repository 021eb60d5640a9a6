"""What a request would change, in keys and in words."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from difflib import get_close_matches
from typing import Any

from tailwatch.api import ActionRequest, SettingChange
from tailwatch.errors import UserError
from tailwatch_analyzer.remediation.levers import reach_of
from tailwatch_analyzer.remediation.target import Settings, Snapshot

MOST_LEVELS = 4


def flattened(change: Mapping[str, Any], keys: Collection[str], path: str = "") -> dict[str, Any]:
    """Tables become dotted keys, down to those of the target."""
    values: dict[str, Any] = {}
    for name, value in change.items():
        key = path + name
        if key not in keys and value and isinstance(value, dict) and key.count(".") < MOST_LEVELS:
            values |= flattened(value, keys, f"{key}.")
        else:
            values[key] = value
    return values


def wanted(request: ActionRequest, keys: Collection[str]) -> dict[str, Any]:
    values = flattened(request.change, keys)
    for key in values:
        if key not in keys:
            inside = [each for each in keys if each.startswith(f"{key}.")]
            near = " or ".join(inside or get_close_matches(key[:100], keys, 2))
            cure = f"Did you mean {near}?" if near else "`tailwatch act SERVICE` lists them."
            raise UserError(f"There is no setting {key[:100]!r}. {cure}")
    return values


def short(replica: str) -> str:
    return replica.rpartition("/")[2]


def replica_named(name: str, replicas: Collection[str]) -> str:
    """By its whole name, or without its host, or without its version too."""
    found = [each for each in replicas if name in (each, short(each), short(each).split("@")[0])]
    if len(found) != 1:
        known = ", ".join(map(short, found or replicas))
        raise UserError(f"There is no single replica {name!r}. Name one of {known}.")
    return found[0]


def differences(before: Settings, after: Settings) -> list[SettingChange]:
    return [
        SettingChange(key=key, before=before.get(key), after=value)
        for key, value in after.items()
        if before.get(key) != value
    ]


def summary(changes: Iterable[SettingChange]) -> str:
    return "; ".join(f"{c.key}: {shown(c.before)} to {shown(c.after)}" for c in changes)[:500]


def restarting(replica: str) -> str:
    return f"restart {short(replica)}"


def shown(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {shown(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(shown, value))}]"
    if isinstance(value, float):
        return f"{value:.10g}"
    if isinstance(value, bool):
        return str(value).lower()
    return "unset" if value is None else str(value)


def warnings(request: ActionRequest, changes: list[SettingChange], now: Snapshot) -> Iterator[str]:
    after = {change.key: change.after for change in changes}
    if request.restart:
        yield "A restart cannot be undone or rolled back."
    if reach_of(after).refuses and not request.keep:
        yield (
            "Refusals and fallback answers count against an action, so this may be rolled back. "
            "If you want them, apply it with `keep`."
        )
    if len(after.get("isolated") or ()) >= len(now.replicas) > 0:
        yield "This isolates every replica, so one of them goes on serving."
    if after.get("versions.weights") or after.get("versions.shadow"):
        yield "A version that is not loaded is warmed up first, and needs memory of its own."
