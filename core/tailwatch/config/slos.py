"""The `[[slo]]` tables: what a service promises."""

import re
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationError, model_validator
from pydantic_core import InitErrorDetails

from tailwatch.config.section import Section

Measure = Literal["duration", "first_token", "per_token"]
Limit = Annotated[float, Field(gt=0, le=1e9, strict=True)]

# p99_ms, p99_9_ms or p99.9_ms. p999_ms is 99.9 too, as people say it; p250_ms is anyone's guess.
LIMIT_KEY = re.compile(r"p(\d\d?)(?:(?:[._]|(?<=99))(\d{1,4}))?_ms", re.ASCII)
HOW = "a limit is written like p50_ms, p95_ms or p99_9_ms, with a percentile above 0 and below 100"


class Slo(Section, frozen=True, extra="allow"):
    __pydantic_extra__: dict[str, Limit]  # The limits of any other percentiles.

    service: str = Field(min_length=1)
    environment: str | None = Field(None, description="Unset: each environment by itself.")
    route: str | None = None
    model: str | None = None
    measure: Measure = "duration"
    period_days: float = Field(30, ge=1, le=366, description="What the error budget covers.")
    p50_ms: Limit | None = None
    p90_ms: Limit | None = None
    p99_ms: Limit | None = None

    @cached_property
    def limits_ms(self) -> dict[float, float]:
        """By percentile, from the lowest."""
        found = ((_percentile(key), ms) for key, ms in self.model_dump(exclude_none=True).items())
        return dict(sorted((percentile, ms) for percentile, ms in found if percentile))

    @property
    def selectors(self) -> dict[str, str]:
        """The keys that narrow it down from the duration of all of the service's requests."""
        given = {"environment": self.environment, "route": self.route, "model": self.model}
        given["measure"] = None if self.measure == "duration" else self.measure
        return {key: text for key, text in given.items() if text is not None}

    @property
    def label(self) -> str:
        """Tells it from the service's other SLOs. Empty for the duration of all requests."""
        return ", ".join(f"{key} {text}" for key, text in self.selectors.items())

    @property
    def name(self) -> str:
        """No other SLO has it."""
        return " with ".join(filter(None, [self.service, self.label]))

    def covers(self, environment: str, service: str) -> bool:
        """`service` is a full name. An SLO that names no namespace holds in each of them."""
        names = service, service.partition("/")[2]
        return self.service in names and self.environment in (None, environment)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        flat: dict[str, Any] = {}
        for key, value in table.items():
            nested = isinstance(value, dict) and value and _percentile(f"{key}_ms")
            # TOML reads a bare p99.9_ms as the key 9_ms of a table p99.
            flat |= {f"{key}.{rest}": ms for rest, ms in value.items()} if nested else {key: value}
        problems: list[InitErrorDetails] = []
        keys: dict[float, str] = {}
        for key in flat:
            if percentile := _percentile(key):
                if (first := keys.setdefault(percentile, key)) != key:
                    problems.append(_problem(key, f"it is the same as {first}; keep one"))
            elif re.match(r"[pP]\d", key) and f"{key}_ms" not in cls.model_fields:
                problems.append(_problem(key, HOW))
            elif key not in cls.model_fields:
                problems.append({"type": "extra_forbidden", "loc": (key,), "input": None})
        if problems:
            raise ValidationError.from_exception_data(cls.__name__, problems)
        return flat

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        limits = list(self.limits_ms.values())
        if not limits:
            raise ValueError("set at least one of p50_ms, p90_ms, p99_ms, p99_9_ms and the like")
        if limits != sorted(limits):
            raise ValueError("the limits must not fall from one percentile to a higher one")
        return self


def limit_key(percentile: float) -> str:
    return f"p{percentile:g}_ms".replace(".", "_")


def _percentile(key: str) -> float | None:
    match = LIMIT_KEY.fullmatch(key)
    return float(f"{match[1]}.{match[2] or 0}") if match else None


def _problem(key: str, text: str) -> InitErrorDetails:
    return {"type": "value_error", "loc": (key,), "input": None, "ctx": {"error": text}}
