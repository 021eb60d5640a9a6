"""`tailwatch act`."""

import json
import re
import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option, confirm

from tailwatch.errors import UserError
from tailwatch_cli.options import ConfigFile, Data, Host, Port

if TYPE_CHECKING:
    from tailwatch import Client, api
    from tailwatch_cli.acting import Printer

UNITS_S = {"s": 1, "m": 60, "h": 3600, "d": 86400}
WORSE_EXIT = 3


def act(
    service: Annotated[str | None, Argument(help="With no change, show its settings.")] = None,
    settings: Annotated[
        list[str] | None, Argument(metavar="[KEY=VALUE]...", help="A value is JSON or a word.")
    ] = None,
    restart: Annotated[str | None, Option(metavar="REPLICA", help="Restart it.")] = None,
    incident: Annotated[int | None, Option(metavar="ID", help="Alone: list its fixes.")] = None,
    fix: Annotated[int | None, Option(metavar="N", min=1, help="Take that fix of it.")] = None,
    undo: Annotated[int | None, Option(metavar="ID", help="Undo this action.")] = None,
    show: Annotated[int | None, Option(metavar="ID", help="Show this action.")] = None,
    yes: Annotated[bool, Option("--yes", "-y", help="Apply it without asking.")] = False,
    wait: Annotated[bool, Option("--wait", help="For the verdict. Worse exits with 3.")] = False,
    expires: Annotated[str | None, Option(metavar="30m", help="Undo it after this long.")] = None,
    watch: Annotated[str | None, Option(metavar="30s", help="Time compared on each side.")] = None,
    keep: Annotated[bool, Option("--keep", help="Do not roll it back if it is worse.")] = False,
    revision: Annotated[int | None, Option(help="Refuse if the server is at another.")] = None,
    reason: Annotated[str | None, Option(help="For the log.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    config: ConfigFile = None,
    data: Data = None,
    host: Host = None,
    port: Port = None,
) -> None:
    """Preview, apply or undo a change to a model server. With no arguments, show the log.

    For example: tailwatch act fraud routing=least_outstanding --expires 1h --wait
    """
    from tailwatch.config import load_config
    from tailwatch_cli.acting import Printer
    from tailwatch_cli.connecting import connect

    if sum(each is not None for each in (settings or None, restart, fix, undo, show)) > 1:
        raise UserError("Give only one of KEY=VALUE, --restart, --fix, --undo and --show.")
    if fix and incident is None:
        raise UserError("--fix needs --incident.")
    given = {
        "service": service,
        "change": dict(map(_setting, settings or [])) or None,
        "restart": restart,
        "incident_id": incident,
        "revision": revision,
        "reason": reason,
        "keep": keep or None,
        "expires_after_s": _seconds("--expires", expires),
        "watch_s": _seconds("--watch", watch),
    }
    asked = {name: value for name, value in given.items() if value is not None}
    out = Printer(as_json)
    with connect(load_config(config, data=data, host=host, port=port)) as client:
        if undo is not None:
            out.action(client.undo(undo))
        elif show is not None:
            _follow(client, client.action(show), wait, out)
        elif settings or restart or fix:
            base = _fix(client, incident, fix) if fix and incident is not None else {}
            request = _request(base | asked)
            if yes:
                with suppress(UserError):  # A repeat has no preview, and a failure must be logged.
                    out.preview(client.preview(request), applying=True)
                return _follow(client, client.act(request), wait, out)
            preview = client.preview(request)
            out.preview(preview, applying=False)
            if sys.stdin.isatty() and not as_json and confirm("Apply it?"):
                return _follow(client, client.act(preview.request), wait, out)
            pinned = f"--yes --revision {preview.request.revision}"
            out.note(f"Nothing has changed. To apply it, add {pinned}.")
        elif incident is not None:
            out.remedies(client.remedies(incident))
        elif service:
            out.server(client.server(service))
        else:
            out.log(client.actions(limit=30))
    return None


def _follow(client: "Client", action: "api.Action", wait: bool, out: "Printer") -> None:
    if wait and action.measuring:
        out.note(f"Action {action.id} is applied. Waiting for its verdict.")
    while wait and (action.measuring or action.status == "applying"):
        time.sleep(1)
        action = client.action(action.id)
    is_worse = wait and action.verdict is not None and action.verdict.outcome == "worse"
    undos: list[api.Action] = []
    while action.rolling_back and wait and not undos:
        time.sleep(0.5)
        action = client.action(action.id)
        undos = [e for e in client.actions(action.service) if e.undoes == action.id and e.error]
    out.action(action, *([client.action(action.undone_by)] if action.undone_by else undos[:1]))
    if is_worse:
        raise Exit(WORSE_EXIT)


def _fix(client: "Client", incident_id: int, number: int) -> dict[str, Any]:
    remedies = client.remedies(incident_id)
    if number > len(remedies.fixes):
        raise UserError(remedies.otherwise or f"There are only {len(remedies.fixes)} fixes.")
    return remedies.fixes[number - 1].action.model_dump()


def _request(fields: dict[str, Any]) -> "api.ActionRequest":
    from pydantic import ValidationError

    from tailwatch import api
    from tailwatch.control import problems

    try:
        return api.ActionRequest(**fields)
    except ValidationError as error:
        raise UserError(f"{problems(error.errors()).removeprefix('body: ')}.") from None


def _setting(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise UserError(f"{text!r} is no setting. Write KEY=VALUE, such as batching.max_size=16.")
    try:
        return key, json.loads(value, parse_constant=str)
    except ValueError:
        return key, value


def _seconds(option: str, text: str | None) -> float | None:
    if text is None:
        return None
    if not (found := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?)([smhd])", text)):
        raise UserError(f"{option} {text!r} is no length of time. Write 90s, 30m, 2h or 1d.")
    return float(found[1]) * UNITS_S[found[2]]
