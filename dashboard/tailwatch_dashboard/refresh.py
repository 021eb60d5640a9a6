"""Keeps a page up to date.

A page declares its slots, each `component-id.property`, and one function that fills them. The
timer stops while that function runs, so refreshes never overlap. Only the slots that changed are
sent, which spares the browser and leaves selected text and open sections alone.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from hashlib import blake2b
from typing import Any

from dash import ClientsideFunction, Dash, Input, Output, State, dcc, html, no_update
from dash.development.base_component import Component
from plotly.io.json import to_json_plotly

from tailwatch import api
from tailwatch.client import Client
from tailwatch.errors import UserError
from tailwatch_dashboard import words
from tailwatch_dashboard.backend import Backend
from tailwatch_dashboard.widgets import notice

PAUSE_MS = 2000
STALE_AFTER_S = 20  # The analyzer makes a pass every few seconds.


@dataclass(frozen=True)
class Moment:
    """What every page knows as it is drawn."""

    client: Client
    status: api.Status
    now: datetime

    @property
    def stale(self) -> bool:
        last = self.status.analyzed_at
        return last is not None and (self.now - last).total_seconds() > STALE_AFTER_S


@dataclass(frozen=True)
class Drawing:
    title: str
    slots: dict[str, Any]  # A slot that is left out keeps what it shows.


def parts(page: str) -> list[Component]:
    """What a page must hold, at its top, to be refreshed."""
    return [
        dcc.Interval(id=f"{page}-timer", interval=PAUSE_MS),
        dcc.Store(id=f"{page}-drawn"),
        html.Div(id=f"{page}-notices", className="stack", role="status"),
    ]


def register(
    app: Dash,
    backend: Backend,
    page: str,
    draw: Callable[..., Drawing],
    slots: Sequence[str],
    arguments: Sequence[Input | State],
    also_on: Sequence[Input] = (),
) -> None:
    """Call `draw(moment, *arguments)` on a timer, and at once when an input changes."""
    notices = f"{page}-notices.children"
    names = [*slots, notices]
    outputs = [Output(name.partition(".")[0], name.partition(".")[2]) for name in names]
    tick = Input(f"{page}-timer", "n_intervals")

    def redraw(client: Client, values: list[Any], drawn: dict[str, Any]) -> list[Any]:
        now = datetime.now(UTC)
        try:
            moment = Moment(client, client.status(), now)
            drawing = draw(moment, *values)
            filled = {**drawing.slots, notices: _warnings(moment)}
            drawn = {**drawn, "title": drawing.title, "updated": words.clock(now)}
        except UserError as error:
            filled = {notices: notice("bad", "This page is not up to date.", str(error))}
        known = drawn.get("digests", {})
        digests = {name: _digest(value) for name, value in filled.items()}
        changed = {name: filled[name] for name in filled if digests[name] != known.get(name)}
        drawn = {**drawn, "digests": known | digests, "answered": now.timestamp()}
        return [[changed.get(name, no_update) for name in names], drawn]

    @app.callback(
        output=[outputs, Output(f"{page}-drawn", "data")],
        inputs={
            "values": list(arguments),
            "drawn": State(f"{page}-drawn", "data"),
            "_triggers": [tick, *also_on],
        },
        running=[(Output(f"{page}-timer", "disabled"), True, False)],
    )
    async def refresh(values: list[Any], drawn: dict[str, Any] | None, _triggers: Any) -> list[Any]:
        return await backend.call(redraw, values, drawn or {})

    app.clientside_callback(ClientsideFunction("liveness", "asked"), tick)
    app.clientside_callback(
        ClientsideFunction("liveness", "answered"), Input(f"{page}-drawn", "data")
    )


def _digest(value: Any) -> str:
    return blake2b(to_json_plotly(value).encode(), digest_size=8).hexdigest()


def _warnings(moment: Moment) -> list[Component]:
    """Trouble of tailwatch itself, which makes a quiet page untrustworthy."""
    status = moment.status
    found = [notice("bad", trouble) for trouble in status.troubles]
    if moment.stale and status.analyzed_at:
        found.append(
            notice(
                "bad",
                f"The analyzer last finished at {words.when(status.analyzed_at, moment.now)}.",
                "Anything since then is not shown and pages nobody. See the log of `tailwatch up`.",
            )
        )
    if status.failing_deliveries:
        failing = words.count(status.failing_deliveries, "webhook notice")
        found.append(
            notice(
                "warn",
                f"{failing} could not be delivered.",
                "On-call may not have been paged. An incident's page shows each error.",
            )
        )
    if status.unmatched_slos:
        found.append(
            notice(
                "warn",
                f"No service matches the SLO of {', '.join(status.unmatched_slos)}.",
                "It pages nobody. Compare its `service` in the config with the names on Now.",
            )
        )
    return found
