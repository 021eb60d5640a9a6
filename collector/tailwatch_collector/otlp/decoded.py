"""What a decoder makes of a group of exports."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # A relay receives exports without ever loading Arrow.
    import numpy as np
    import pyarrow as pa

MAX_NS = 2**63 - 1

Rejections = Counter[str]  # How many items of one export were not stored, by the reason.
OVER_LIMIT = "over a limit: "  # Begins the reasons of items that are valid, but too large or many.


@dataclass(frozen=True)
class Decoded:
    rows: pa.Table  # The columns of the table, less `seq`.
    rejections: list[Rejections]  # One for each export.
    export_of: np.ndarray  # For each row, the export that it came in.

    def without(self, faulty: np.ndarray, reason: str) -> Decoded:
        if not faulty.any():
            return self
        for export, count in Counter(self.export_of[faulty].tolist()).items():
            self.rejections[export][reason] += count
        return Decoded(self.rows.filter(~faulty), self.rejections, self.export_of[~faulty])
