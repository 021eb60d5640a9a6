"""An action as an experiment: the requests before it, and those after it."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from tailwatch_analyzer.remediation.levers import Reach


@dataclass(frozen=True)
class Trial:
    rows: pd.DataFrame  # As `queries.effects` gives them, and so are `pauses`.
    pauses: pd.DataFrame
    start_ns: int
    sent_ns: int
    effective_ns: int
    end_ns: int
    reach: Reach

    @cached_property
    def before(self) -> pd.DataFrame:
        return self.rows[self.rows["end_ns"].between(self.start_ns, self.sent_ns)]

    @cached_property
    def after(self) -> pd.DataFrame:
        return self.rows[self.rows["start_ns"].between(self.effective_ns, self.end_ns)]

    @cached_property
    def answered(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        return self.before[~self.before["unanswered"]], self.after[~self.after["unanswered"]]

    @property
    def stretches(self) -> tuple[tuple[int, int], tuple[int, int]]:
        return (self.start_ns, self.sent_ns), (self.effective_ns, self.end_ns)
