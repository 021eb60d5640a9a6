"""The `[[slo]]` tables: what a service promises."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from tailwatch.config.section import Section

Limit = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Percentile = Annotated[float, Field(gt=0, lt=100)]

# p99_ms, p99_9_ms or "p99.9_ms"; p999_ms is 99.9 too, as people say it.
LIMIT_KEY = re.compile(r"p(?!100)(\d\d?)[._]?(\d*)_ms")


class Slo(Section, frozen=True):
    service: str
    environment: str | None = Field(None, description="Unset: each environment by itself.")
    route: str | None = None
    model: str | None = None
    measure: Literal["duration", "first_token", "per_token"] = "duration"
    limits_ms: dict[Percentile, Limit] = Field({}, description="Written as `p99_ms = 20`.")

    @property
    def label(self) -> str:
        """Tells it from the service's other SLOs. Empty for the duration of all requests."""
        parts = (self.environment, self.route, self.model, self.measure)
        names = ("environment", "route", "model", "measure")
        given = zip(names, parts, strict=True)
        return ", ".join(f"{name} {part}" for name, part in given if part not in (None, "duration"))

    def covers(self, environment: str, service: str) -> bool:
        """`service` is a full name. An SLO that names no namespace holds in each of them."""
        names = service, service.partition("/")[2]
        return self.service in names and self.environment in (None, environment)

    @model_validator(mode="before")
    @classmethod
    def _gather_limits(cls, table: Any) -> Any:
        if not isinstance(table, dict) or "limits_ms" in table:
            return table
        named = {key: match for key in table if (match := LIMIT_KEY.fullmatch(key))}
        limits = {float(f"{each[1]}.{each[2]}"): table[key] for key, each in named.items()}
        rest = {key: value for key, value in table.items() if key not in named}
        return rest | {"limits_ms": dict(sorted(limits.items()))}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        limits = list(self.limits_ms.values())
        if not limits:
            raise ValueError("set at least one limit, such as p50_ms, p99_ms or p99_9_ms")
        if limits != sorted(limits):
            raise ValueError("the limits must not fall from one percentile to a higher one")
        return self
