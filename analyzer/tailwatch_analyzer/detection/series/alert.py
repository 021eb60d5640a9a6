"""What a series' watch reports."""

from dataclasses import dataclass
from enum import StrEnum


class Kind(StrEnum):
    SPIKE = "spike"
    SHIFT = "shift"
    DRIFT = "drift"


@dataclass(frozen=True)
class Alert:
    """One episode. `raised_s` tells it from the next; `kind` and `level` follow its course."""

    kind: Kind
    onset_s: int  # When the series left its usual level.
    raised_s: int  # The time of the point at which that became clear.
    level: float
    usual: float
    usual_period: tuple[int, int]  # (from_s, to_s): a stretch that shows what was usual.
