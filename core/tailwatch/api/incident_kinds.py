"""What kinds of incident there are, and how urgent they can be."""

from enum import StrEnum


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
