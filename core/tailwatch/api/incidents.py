"""Incidents, their alerts, and how tailwatch itself is doing."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from tailwatch.api.base import Message
from tailwatch.api.explanations import Explanation
from tailwatch.api.incident_kinds import IncidentType, Severity
from tailwatch.api.patterns import Pattern
from tailwatch.api.silences import Silence


class Alert(Message, frozen=True):
    """One rule that was broken: a percentile of one signal stayed above a limit."""

    id: int
    incident_id: int
    service: str
    signal: str = Field(description="Such as duration, own_time, link_gap, first_token or errors.")
    subject: str = Field(description="The route, or for a link the caller. Empty: all routes.")
    rule: Literal["baseline", "slo"]
    percentile: float
    limit_ms: float | None = Field(description="None for errors, whose limit is no time.")
    summary: str
    started_at: datetime
    ended_at: datetime | None


class Incident(Message, frozen=True):
    id: int
    status: Literal["firing", "resolved"]
    type: IncidentType = IncidentType.LATENCY
    severity: Severity = Severity.CRITICAL
    environment: str
    service: str = Field(description="The service that is blamed.")
    services: list[str] = Field(description="All that are affected.")
    summary: str
    advice: str = ""
    started_at: datetime
    ended_at: datetime | None
    last_data_at: datetime
    opened_at: datetime | None = Field(None, description="When tailwatch noticed it.")
    paged_at: datetime | None = Field(description="None: it was silenced, or its data came late.")
    silence: Silence | None = Field(None, description="What mutes it, or did so when it ended.")
    acknowledged_by: str | None = None
    acknowledged_at: datetime | None = None
    accepted_by: str | None = Field(None, description="Who took it as the new normal.")
    explanation: Explanation
    pattern: Pattern | None
    alerts: list[Alert]


class Status(Message, frozen=True):
    version: str
    otlp_http_port: int
    otlp_grpc_port: int
    analyzed_at: datetime | None = Field(description="When the analyzer last finished a pass.")
    webhooks: int
    failing_deliveries: int
    troubles: list[str] = Field([], description="What is wrong with tailwatch itself.")
    heartbeat_at: datetime | None = Field(None, description="When the switch last took one.")
    unmatched_slos: list[str] = Field([], description="No service of these names has been seen.")
    targets: list[str] = Field(description="The services that actions can change.")
