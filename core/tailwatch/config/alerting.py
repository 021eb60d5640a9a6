"""SLOs, webhooks, and the model servers that actions may change."""

from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    HttpUrl,
    Secret,
    model_validator,
)

from tailwatch.config.section import Credential, Section

Limit = Annotated[float, Field(gt=0)]


class Slo(Section, frozen=True):
    service: str
    p50_ms: Limit | None = None
    p90_ms: Limit | None = None
    p99_ms: Limit | None = None

    @property
    def limits_ms(self) -> dict[int, float]:
        """The limits that are set, by percentile."""
        limits = {50: self.p50_ms, 90: self.p90_ms, 99: self.p99_ms}
        return {percentile: ms for percentile, ms in limits.items() if ms is not None}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        limits = list(self.limits_ms.values())
        if not limits:
            raise ValueError("set at least one of p50_ms, p90_ms and p99_ms")
        if limits != sorted(limits):
            raise ValueError("the limits must not fall from p50_ms to p90_ms to p99_ms")
        return self


class Webhook(Section, frozen=True):
    url: Secret[HttpUrl] = Field(description="Often a credential, so it is never shown whole.")
    format: Literal["alertmanager"] = "alertmanager"


class Target(Section, frozen=True):
    """A `tailwatch serve` that actions may change. No other address is ever controlled."""

    service: str
    url: HttpUrl
    token: Credential | None = Field(None, description="An operator token of that server.")
