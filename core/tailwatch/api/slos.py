"""Objectives and their error budgets."""

from enum import StrEnum

from pydantic import Field

from tailwatch.api.base import Message


class BudgetState(StrEnum):
    """In order of trouble."""

    FAST_BURN = "fast_burn"
    SLOW_BURN = "slow_burn"
    EXHAUSTED = "exhausted"  # More requests were bad than the period allows.
    NO_DATA = "no_data"
    TOO_FEW_REQUESTS = "too_few_requests"  # Lately. Those that were bad still spend the budget.
    HEALTHY = "healthy"


class Burn(Message, frozen=True):
    window_s: int
    rate: float | None = Field(
        description="At 1 the budget lasts exactly the period. None: too few requests to tell."
    )
    threshold: float = Field(description="The rate from which this window alerts.")

    @property
    def window(self) -> str:
        """Such as `6h`."""
        units = (86400, "d"), (3600, "h"), (60, "m"), (1, "s")
        return next(f"{self.window_s // s}{unit}" for s, unit in units if not self.window_s % s)


class Budget(Message, frozen=True):
    state: BudgetState = BudgetState.NO_DATA
    requests: float = Field(0, description="In the period, counted by their sampling weights.")
    bad: float = Field(0, description="Those that failed, or took longer than the limit.")
    left_ratio: float | None = Field(None, description="1 is untouched; below 0, overspent.")
    burns: list[Burn] = Field([], description="From the shortest window.")

    @property
    def trouble(self) -> tuple[int, float]:
        """Sorts the worst first."""
        return list(BudgetState).index(self.state), self.left_ratio or 0


class Objective(Message, frozen=True):
    """One limit of an SLO, for one service in one environment."""

    slo: str = Field("", description="The name of its SLO: the service, and what selects in it.")
    route: str | None = None
    model: str | None = None
    measure: str = Field("duration", description="Or first_token, or per_token.")
    percentile: float
    limit_ms: float
    period_days: float = 30
    met: bool | None = Field(description="Over the last minute. None: too few requests to tell.")
    budget: Budget = Budget()

    @property
    def is_overall(self) -> bool:
        """Whether it is of the duration of all of the service's requests."""
        return (self.route, self.model, self.measure) == (None, None, "duration")

    @property
    def title(self) -> str:
        """Such as `p99`, or `p99 first token of POST /chat`."""
        measure = "" if self.measure == "duration" else " " + self.measure.replace("_", " ")
        which = ", ".join(filter(None, [self.route, self.model]))
        return f"p{self.percentile:g}{measure}{which and ' of '}{which}"


class SloStatus(Message, frozen=True):
    """An SLO has one for each service that it covers, or else one with no data."""

    name: str
    environment: str
    service: str
    objectives: list[Objective]


class SuggestedLimit(Message, frozen=True):
    percentile: float
    limit_ms: float
    current_ms: float | None = Field(description="None: there is no such limit yet.")
    measured_ms: float = Field(description="The percentile over the whole record.")
    worst_day_ms: float = Field(description="The percentile on its worst day.")
    left_ratio: float = Field(description="Of the budget, had the suggested limit applied.")


class SloSuggestion(Message, frozen=True):
    name: str
    replaces: bool = Field(description="It tightens the SLO of this name; else it is a first one.")
    days: int = Field(description="How many days of the record had requests.")
    requests: float
    limits: list[SuggestedLimit]
    toml: str = Field(description="The whole [[slo]] table.")
