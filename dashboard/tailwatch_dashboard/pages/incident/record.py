"""An incident's record: the rules it broke, the spikes like it, and who was told."""

from datetime import datetime

from dash.development.base_component import Component

from tailwatch import api
from tailwatch_dashboard.refresh import Moment
from tailwatch_dashboard.widgets import (
    Tone,
    card,
    muted,
    pill,
    prose,
    span_cell,
    spike_table,
    table,
    time_cell,
    two_lines,
)

MOST_ROWS = 8


def cards(moment: Moment, incident: api.Incident) -> list[Component]:
    drawn = [_rules(incident.alerts, moment.now)]
    if incident.pattern:
        spikes = moment.client.spikes(pattern_id=incident.pattern.id)
        others = [spike for spike in spikes if spike.incident_id != incident.id][:MOST_ROWS]
        body = spike_table(others, moment.now) if others else muted("This is the first.")
        drawn.append(card("Other spikes of this pattern", body))
    return drawn


def deliveries(moment: Moment, incident: api.Incident) -> Component:
    return card("Webhook deliveries", _deliveries(moment, incident))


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


def _deliveries(moment: Moment, incident: api.Incident) -> Component:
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
