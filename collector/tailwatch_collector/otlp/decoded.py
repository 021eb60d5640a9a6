"""What a decoder makes of a group of exports."""

from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # A relay receives exports without ever loading Arrow.
    import pyarrow as pa

MAX_NS = 2**63 - 1

Rejections = Counter[str]  # How many items of one export were not stored, by the reason.
OVER_LIMIT = "over a limit: "  # Begins the reasons that a setting can lift.


@dataclass(frozen=True)
class Decoded:
    rows: "pa.Table"  # The columns of the table, less `seq`.
    rejections: list[Rejections]  # One for each export.
