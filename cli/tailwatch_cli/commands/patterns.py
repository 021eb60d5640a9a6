"""`tailwatch patterns`."""

import json
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from tailwatch.errors import UserError
from tailwatch_cli.options import ConfigFile, Data
from tailwatch_cli.terminal import print_table, printable

if TYPE_CHECKING:
    from tailwatch import api

ORDERS: "dict[str, api.PatternOrder]" = {
    "cost": "excess_request_s",
    "count": "spike_count",
    "time": "trouble_s",
    "recent": "last_seen",
}
UNITS_S = {"days": 86400, "h": 3600, "min": 60}


def patterns(
    pattern_id: Annotated[int | None, Argument(metavar="[ID]", help="Show this one.")] = None,
    service: Annotated[str | None, Option(metavar="NAME", help="Default: all.")] = None,
    environment: Annotated[str | None, Option(metavar="NAME", help="Default: all.")] = None,
    order: Annotated[
        Literal["cost", "count", "time", "recent"], Option(help="What comes first.")
    ] = "cost",
    limit: Annotated[int, Option(min=1, max=1000, help="Most patterns to list.")] = 30,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    data: Data = None,
    config: ConfigFile = None,
) -> None:
    """List the recurring kinds of spike: how often, how costly, when next, and what fixed each.

    `tailwatch up` need not be running.
    """
    from tailwatch.config import load_config
    from tailwatch_analyzer.patterns.catalog import pattern_message
    from tailwatch_store.control import patterns as stored
    from tailwatch_store.control.database import Control
    from tailwatch_store.folder import Folder

    folder = Folder(load_config(config, data=data).data)
    if not folder.control.is_file():
        raise UserError(
            f"There is no tailwatch data in {folder.root}. Name its folder with --data."
        )
    with Control(folder).read() as records:
        if pattern_id is None:
            rows = stored.listed(records, ORDERS[order], limit, service, environment)
        else:
            rows = [stored.current(records, pattern_id)]
        found = [pattern_message(row, datetime.now(UTC)) for row in rows]

    if as_json:
        listed = [each.model_dump(mode="json") for each in found]
        print(json.dumps(listed if pattern_id is None else listed[0]))
    elif not found:
        print("There are no patterns yet. Each explained spike starts one or joins one.")
    elif pattern_id is None:
        facts = list(map(_facts, found))
        columns = [name for name in facts[0] if any(each[name] for each in facts)]
        print_table(columns, [[each[name] for name in columns] for each in facts])
    else:
        print(*map(printable, _details(found[0])), sep="\n")


def _facts(pattern: "api.Pattern") -> dict[str, str | int]:
    return {
        "id": pattern.id,
        "name": pattern.name,
        "environment": pattern.environment,
        "spikes": pattern.spike_count,
        "excess time": _length(pattern.excess_request_s),
        "in trouble": _length(pattern.trouble_s),
        "last (UTC)": f"{pattern.last_seen:%F %T}",
        "every": _length(pattern.period_s) if pattern.period_s else "",
        "next (UTC)": f"{pattern.next_expected_at:%F %T}" if pattern.next_expected_at else "",
        "last fixed by": pattern.fixes[0].summary if pattern.fixes else "",
    }


def _details(pattern: "api.Pattern") -> list[str]:
    facts = _facts(pattern) | {"service": pattern.service, "kind": pattern.kind}
    facts["first (UTC)"] = f"{pattern.first_seen:%F %T}"
    lines = [f"{name + ':':15}{value}" for name, value in facts.items() if value != ""]
    lines += [
        f"Helped {fix.helped} of {fix.tried} times (incident {fix.incident_id}): {fix.summary}"
        for fix in pattern.fixes
    ]
    return lines + (["", *pattern.note.splitlines()] if pattern.note else [])


def _length(seconds: float) -> str:
    unit, each_s = next((pair for pair in UNITS_S.items() if seconds >= 2 * pair[1]), ("s", 1))
    return f"{seconds / each_s:,.1f}".removesuffix(".0") + f" {unit}"
