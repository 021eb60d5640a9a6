"""What `tailwatch act` prints. With `--json`, that is one document."""

import json
from collections.abc import Sequence

from tailwatch import api
from tailwatch.control import ServerState
from tailwatch_analyzer.remediation.model_server import snapshot_of
from tailwatch_cli.terminal import print_table, printable


class Printer:
    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json

    def note(self, *lines: str) -> None:
        if not self._as_json:
            print(*map(printable, lines), sep="\n", flush=True)

    def preview(self, preview: api.Preview, applying: bool) -> None:
        if self._as_json and not applying:
            print(preview.model_dump_json())
        request = preview.request
        self.note(
            f"{request.service}, at revision {request.revision}: {preview.summary}",
            *(f"Note: {warning}" for warning in preview.warnings),
        )

    def action(self, action: api.Action, *undos: api.Action) -> None:
        if self._as_json:
            print(action.model_dump_json())
        for each in (action, *undos):
            self.note(f"Action {each.id} ({each.kind}, {each.status}): {each.summary}")
            self.note(*(f"  {line}" for line in _details(each)))

    def log(self, actions: Sequence[api.Action]) -> None:
        if self._as_json:
            print(json.dumps([action.model_dump(mode="json") for action in actions]))
        elif not actions:
            print("No action has been taken yet. `tailwatch act SERVICE` shows what can change.")
        else:
            rows = [
                (a.id, f"{a.applied_at:%F %T}", a.service, a.actor, a.kind, _result(a), a.summary)
                for a in reversed(actions)
            ]
            print_table(("id", "time (UTC)", "service", "by", "kind", "result", "what"), rows)

    def remedies(self, remedies: api.Remedies) -> None:
        if self._as_json:
            print(remedies.model_dump_json())
        for number, fix in enumerate(remedies.fixes, 1):
            self.note(f"{number}. {fix.title} ({fix.summary})", f"   {fix.reason}")
        self.note(remedies.otherwise or "To take one, add --fix N.")

    def server(self, server: ServerState) -> None:
        if self._as_json:
            print(server.model_dump_json())
            return
        now = snapshot_of(server)
        self.note(f"Revision {now.revision}. Replicas: {', '.join(now.replicas)}.")
        print_table(("setting", "value"), [(k, json.dumps(v)) for k, v in now.settings.items()])


def _details(action: api.Action) -> list[str]:
    lines = [f"By {action.actor} at {action.applied_at:%F %T} UTC. {action.reason}".rstrip()]
    lines += filter(None, [action.error])
    if action.verdict:
        lines.append(f"{action.verdict.outcome.words.capitalize()}. {action.verdict.summary}")
    if action.measuring:
        lines.append(f"For its verdict: tailwatch act --show {action.id} --wait")
    if action.undoable and action.expires_at:
        lines.append(f"It expires at {action.expires_at:%F %T} UTC.")
    if action.undoable:
        lines.append(f"To undo it: tailwatch act --undo {action.id}")
    return lines


def _result(action: api.Action) -> str:
    result: str = "measuring" if action.measuring else action.status
    result = action.verdict.outcome.words if action.verdict else result
    return f"{result}, undone by {action.undone_by}" if action.undone_by else result
