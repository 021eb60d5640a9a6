"""Incidents, their alerts, and what on-call was told."""

from datetime import datetime
from enum import StrEnum
from typing import Literal

from pydantic import Field

from tailwatch.api.base import Message
from tailwatch.api.explanations import Explanation
from tailwatch.api.patterns import Pattern


class IncidentType(StrEnum):
    LATENCY = "latency"
    ERRORS = "errors"
    DRIFT = "drift"  # Latency has crept up, or has left its usual level for the time of day.
    BUDGET = "budget"  # An SLO's error budget is burning.
    SILENCE = "silence"  # A service has stopped sending telemetry.
    TAILWATCH = "tailwatch"  # tailwatch itself is not doing its job.


class Severity(StrEnum):
    CRITICAL = "critical"  # Wake someone.
    WARNING = "warning"  # It can wait for the morning.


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
    paged_at: datetime | None = Field(description="None: it was over, or old, when its data came.")
    accepted_by: str | None = Field(None, description="Who took its latency as the new normal.")
    explanation: Explanation
    pattern: Pattern | None
    alerts: list[Alert]


class Delivery(Message, frozen=True):
    id: int
    incident_id: int
    receiver: str = Field(description="The webhook's host. Its whole URL is a secret.")
    notice: Literal["firing", "resolved"]
    status: Literal["pending", "delivered", "abandoned"]
    attempts: int
    error: str | None
    created_at: datetime


class Status(Message, frozen=True):
    version: str
    otlp_http_port: int
    otlp_grpc_port: int
    analyzed_at: datetime | None = Field(description="When the analyzer last finished a pass.")
    webhooks: int
    failing_deliveries: int
    unmatched_slos: list[str] = Field([], description="No service of these names has been seen.")
    targets: list[str] = Field(description="The services that actions can change.")
