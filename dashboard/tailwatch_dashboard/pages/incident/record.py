"""An incident's record: the rules it broke, the spikes like it, and who was told."""

from datetime import datetime

from dash import Dash, Input, Output, dcc, html
from dash.development.base_component import Component

from tailwatch import api
from tailwatch.client import Client
from tailwatch.errors import UserError
from tailwatch_dashboard import words
from tailwatch_dashboard.backend import Backend
from tailwatch_dashboard.refresh import Moment
from tailwatch_dashboard.widgets import (
    Tone,
    card,
    muted,
    notice,
    pill,
    prose,
    span_cell,
    spike_table,
    table,
    time_cell,
    two_lines,
)

MOST_ROWS = 8
CONFIRMATION = (
    "Send a test page to every webhook?\n\nIt rings like a real one, and resolves by itself."
)


def cards(moment: Moment, incident: api.Incident) -> list[Component]:
    drawn = [_rules(incident.alerts, moment.now)] if incident.alerts else []
    if incident.type is api.IncidentType.TAILWATCH and moment.status.webhooks:
        drawn.append(_webhooks(moment.client.webhooks(), moment.now))
    if incident.pattern:
        spikes = moment.client.spikes(pattern_id=incident.pattern.id)
        others = [spike for spike in spikes if spike.incident_id != incident.id][:MOST_ROWS]
        body = spike_table(others, moment.now) if others else muted("This is the first.")
        drawn.append(card("Other spikes of this pattern", body))
    return drawn


def deliveries_card() -> Component:
    button = html.Button("Send a test page", className="button")
    confirmed = dcc.ConfirmDialogProvider(button, id="test", message=CONFIRMATION)
    return card(
        "Webhook deliveries",
        html.Div(id="incident-deliveries"),
        html.Div(confirmed, id="test-webhooks", hidden=True),
        html.Div(id="test-outcome", className="stack", role="status"),
    )


def register(app: Dash, backend: Backend) -> None:
    @app.callback(
        Output("test-outcome", "children"),
        Input("test", "submit_n_clicks"),
        prevent_initial_call=True,
    )
    async def test(_clicks: int) -> list[Component]:
        try:
            tests = await backend.call(Client.test_webhooks)
        except UserError as error:
            return [notice("bad", "Not sent.", str(error))]
        return [
            notice("bad" if each.error else "good", f"{each.receiver}:", each.error or "Delivered.")
            for each in tests
        ]


def _webhooks(webhooks: list[api.Webhook], now: datetime) -> Component:
    def state(webhook: api.Webhook) -> tuple[Tone, str]:
        if webhook.error:
            return "bad", "Failing"
        return ("good", "Working") if webhook.delivered_at else ("quiet", "Not used yet")

    rows = [
        (
            two_lines(each.name, each.error or each.format),
            pill(*state(each)),
            time_cell(each.delivered_at, now) if each.delivered_at else words.UNKNOWN,
            each.pending,
        )
        for each in webhooks
    ]
    return card("Webhooks", table(["Name", "State", "Last delivery", ">Pending"], rows))


def _rules(alerts: list[api.Alert], now: datetime) -> Component:
    shown = sorted(alerts, key=lambda alert: (alert.ended_at is not None, alert.started_at))
    rows = [
        (
            time_cell(alert.started_at, now),
            span_cell(alert.started_at, alert.ended_at),
            alert.summary,
        )
        for alert in shown[:MOST_ROWS]
    ]
    hint = f"{len(rows)} of {len(alerts)}" if len(rows) < len(alerts) else ""
    return card("Broken rules", table(["Began", "Lasted", "Rule"], rows), hint=hint)


def deliveries(moment: Moment, incident: api.Incident) -> Component:
    sent = moment.client.deliveries(incident.id)
    if not sent:
        if moment.status.webhooks:
            return muted("None was sent for this incident.")
        return muted(prose("Nobody was told. To page on-call, add a `[[webhook]]` to the config."))
    rows = [
        (
            time_cell(delivery.created_at, moment.now),
            two_lines(delivery.receiver, delivery.error),
            delivery.notice,
            pill(*_state(delivery)),
            delivery.attempts,
        )
        for delivery in sent
    ]
    return table(["Queued", "To", "Notice", "State", ">Tries"], rows)


def _state(delivery: api.Delivery) -> tuple[Tone, str]:
    if delivery.status == "pending":
        return ("warn", "Retrying") if delivery.error else ("info", "Sending")
    return ("good", "Delivered") if delivery.status == "delivered" else ("bad", "Abandoned")
