"""The series that the detector watches, and their samples."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tailwatch.conventions import Stage

Numbers = NDArray[np.float64]
ServiceKey = tuple[str, str]  # Environment and full name.

DURATION, FIRST_TOKEN, PER_TOKEN = FELT = "duration", "first_token", "per_token"
OWN_TIME, LINK_GAP, ERRORS, SLO = "own_time", "link_gap", "errors", "slo"
STAGES = {f"{stage}_stage": stage for stage in Stage if stage is not Stage.OTHER}

OTHER_ROUTES = "(other routes)"


class Signal(NamedTuple):
    environment: str
    service: str
    measure: str
    subject: str  # The route; for a link the caller; for an SLO its label.


class Trait(IntEnum):
    """What a request's time rightly depends on, as a class: a name's hash, or a size's rank."""

    VERSION = 0
    HARDWARE = 1
    INPUT = 2
    OUTPUT = 3
    BATCH = 4


CLASSES_PER_DOUBLING = 2


class Samples(NamedTuple):
    """In order of time. A request counts in the second in which it ends."""

    second: NDArray[np.int64]
    ms: Numbers
    weight: Numbers  # How many requests it stands for...
    seen: Numbers  # ...and how many of those were really measured.
    failed: NDArray[np.bool_]
    traits: NDArray[np.int64]  # A column for each `Trait`.
    slack_ms: Numbers  # Added to its learned limits. Infinite where its time says nothing.

    def select(self, rows: slice | NDArray[np.bool_] | NDArray[np.int64]) -> "Samples":
        second, ms, weight, seen, failed, traits, slack_ms = self
        return Samples(
            second[rows],
            ms[rows],
            weight[rows],
            seen[rows],
            failed[rows],
            traits[rows],
            slack_ms[rows],
        )

    @classmethod
    def joined(cls, parts: Sequence["Samples"]) -> "Samples":
        return parts[0] if len(parts) == 1 else cls(*map(np.concatenate, zip(*parts, strict=True)))
