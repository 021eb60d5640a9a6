"""`tailwatch whatif`."""

import json
import math
import os
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from tailwatch.errors import UserError
from tailwatch_cli.options import ConfigFile, Data, moment
from tailwatch_cli.terminal import print_table, printable

if TYPE_CHECKING:
    from tailwatch import api

FLAGS = {"incident_id": "incident", "changes": "try"}
HOW = "Write it as KEY=VALUE, such as routing=least_outstanding or batching.max_size=16."


def whatif(
    service: Annotated[str | None, Argument(help="Needed if several have a record.")] = None,
    sets: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="A setting of the policy. Several go together."),
    ] = None,
    tries: Annotated[
        list[str] | None,
        Option("--try", metavar="KEY=VALUE,...", help="One more row, on top of any --set."),
    ] = None,
    traffic: Annotated[float, Option(metavar="N", help="A multiple of the recorded traffic.")] = 1,
    search: Annotated[
        bool, Option("--search", help="Find the cheapest settings that meet the SLO.")
    ] = False,
    max_replicas: Annotated[int, Option(metavar="N", help="Most that the search tries.")] = 32,
    p50_ms: Annotated[float | None, Option(metavar="MS", help="As --p99-ms.")] = None,
    p99_ms: Annotated[
        float | None, Option(metavar="MS", help="In place of the config's SLO.")
    ] = None,
    incident: Annotated[
        int | None, Option(metavar="ID", help="Gives the service and the times.")
    ] = None,
    start: Annotated[
        str | None,
        Option("--from", metavar="TIME", help="ISO 8601. Default: five minutes before the end."),
    ] = None,
    end: Annotated[
        str | None, Option("--to", metavar="TIME", help="Default: where the record ends.")
    ] = None,
    environment: Annotated[
        str | None, Option(metavar="NAME", help="Needed if the service is in several.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    url: Annotated[
        str | None,
        Option("--url", metavar="URL", help="Ask a `tailwatch up`. Token: TAILWATCH_API_TOKEN."),
    ] = None,
    data: Data = None,
    config: ConfigFile = None,
) -> None:
    """Predict latency, shedding and cost under other settings, by replaying recorded traffic.

    The record comes from `tailwatch serve`. Nothing is changed, and `tailwatch up` need not be
    running.
    """
    from pydantic import ValidationError

    from tailwatch import Client, api

    rows = [[*(sets or []), each] for each in tries or []] or ([sets] if sets else [])
    try:
        asked = api.WhatIfRequest(
            service=service,
            environment=environment,
            incident_id=incident,
            start=moment("--from", start),
            end=moment("--to", end),
            changes=[_change(row) for row in rows],
            traffic=traffic,
            search=search,
            max_replicas=max_replicas,
            p50_ms=p50_ms,
            p99_ms=p99_ms,
        )
    except ValidationError as error:
        problem = error.errors()[0]
        flag = FLAGS.get(field := str(problem["loc"][0]), field.replace("_", "-"))
        raise UserError(f"--{flag} is not valid. {problem['msg']}.") from None

    if url:
        with Client(url, os.environ.get("TAILWATCH_API_TOKEN")) as client:
            found = client.whatif(asked)
    else:
        from tailwatch.config import load_config
        from tailwatch_analyzer.replay.answer import answer
        from tailwatch_analyzer.replay.stored import question
        from tailwatch_store.control.database import Control
        from tailwatch_store.folder import Folder
        from tailwatch_store.queries import Telemetry

        loaded = load_config(config, data=data)
        if not (folder := Folder(loaded.data)).control.is_file():
            raise UserError(
                f"There is no tailwatch data in {folder.root}. Name its folder with --data."
            )
        found = answer(*question(Telemetry(folder), Control(folder), loaded.slo, asked))
    if as_json:
        print(found.model_dump_json(ensure_ascii=True))
    else:
        _print(found)


def _change(texts: list[str]) -> dict[str, Any]:
    change: dict[str, Any] = {}
    for text in (part for each in texts for part in re.split(r",\s*(?=[\w.-]+=)", each)):
        path, equals, value = text.partition("=")
        # A version's name may hold dots.
        *tables, key = path.strip().split(".", 2)
        if not (equals and key and all(tables)):
            raise UserError(f"{text!r} is no setting. {HOW}")
        table = change
        for name in tables:
            if not isinstance(table := table.setdefault(name, {}), dict):
                raise UserError(f"{name} is set both as a whole and in parts. Keep one.")
        table[key] = _value(key, value)
    return change


def _value(key: str, text: str) -> Any:
    """JSON if it can be, and otherwise text."""
    try:
        value = json.loads(text, parse_constant=str)
    except (ValueError, RecursionError):
        return text.split(",") if key == "isolated" else text
    is_version_number = key == "shadow" and isinstance(value, int | float)
    return text if is_version_number or value in (math.inf, -math.inf) else value


def _settings(change: dict[str, Any], path: str = "") -> Iterator[str]:
    for key, value in change.items():
        if isinstance(value, dict) and value:
            yield from _settings(value, f"{path}{key}.")
        else:
            yield f"{path}{key}={value if isinstance(value, str) else json.dumps(value)}"


def _ms(ms: float | None) -> str:
    return "-" if ms is None else f"{ms:,.0f}" if ms >= 9.95 else f"{ms:.2g}"


def _figures(found: "api.Prediction") -> list[str]:
    def ranged(estimate: "api.Estimate | None", shown: Any) -> str:
        if estimate is None:
            return "-"
        value, low, high = map(shown, (estimate.value, estimate.low, estimate.high))
        return str(value) if low == high else f"{value} ({low} to {high})"

    return [
        ranged(found.p50_ms, _ms),
        ranged(found.p99_ms, _ms),
        ranged(found.shed_ratio, "{:.1%}".format),
        ranged(found.replicas, "{:.1f}".format),
        {True: "met", False: "missed", None: "-"}[found.meets_slo],
    ]


def _print(found: "api.WhatIf") -> None:
    seen, traffic = found.check.observed, found.unchanged.traffic
    place = f" in {found.environment}" if found.environment else ""
    when = f"{found.start:%F %T} to {found.end:%F %T} UTC"
    print(printable(f"{found.service}{place}, {when}, {seen.requests:,} requests"))
    if found.slo_ms:
        print("SLO:", ", ".join(f"p{p:g} within {ms:g} ms" for p, ms in found.slo_ms.items()))
    print(found.check.summary, end="\n\n")

    named = [("", each) for each in found.predictions]
    if found.cheapest:
        named.append(("cheapest: " if found.cheapest.meets_slo else "closest: ", found.cheapest))
    named = [(name + (",".join(_settings(p.change)) or "no change"), p) for name, p in named]
    if traffic != 1:
        named = [("no change", found.unchanged), *named]
        named = [(f"{traffic:g}x traffic, {name}", each) for name, each in named]
    named.insert(0, ("replayed", found.check.replayed))

    notes = list(dict.fromkeys(note for _, each in named for note in each.notes))
    real = [_ms(seen.p50_ms), _ms(seen.p99_ms), f"{seen.shed_ratio:.1%}", f"{seen.replicas:.1f}"]
    rows = [["what happened", *real, "", ""]] + [
        [name, *_figures(each), " ".join(f"[{notes.index(note) + 1}]" for note in each.notes)]
        for name, each in named
    ]
    print_table(["", "p50 ms", "p99 ms", "shed", "replicas", "SLO", "notes"], rows)
    if lines := [*found.notes, *(f"[{n}] {note}" for n, note in enumerate(notes, 1))]:
        print("", *map(printable, lines), sep="\n")
