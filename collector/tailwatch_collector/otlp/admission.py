"""The limits that decoded rows are held to: their size, and how many distinct things they name."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailwatch_collector.otlp import limits
from tailwatch_collector.otlp.decoded import OVER_LIMIT, Decoded
from tailwatch_store.repeats import fingerprints
from tailwatch_store.schema import ORIGIN

NAMES = ("name", "unit", "scope", *ORIGIN)
DETAILS = ("attributes", "resource", "events", "links", "status_message", "exemplars")
FORGET_S = 3600


def within_sizes(decoded: Decoded) -> Decoded:
    longest = np.max(_lengths(decoded.rows, NAMES), axis=0)
    decoded = decoded.without(longest > limits.MAX_NAME_BYTES, limits.NAME_TOO_LONG)
    detail = np.sum(_lengths(decoded.rows, DETAILS), axis=0)
    return decoded.without(detail > limits.MAX_DETAIL_BYTES, limits.TOO_MUCH_DETAIL)


def _lengths(rows: pa.Table, names: Sequence[str]) -> list[np.ndarray]:
    present = set(rows.schema.names)
    return [pc.binary_length(rows[name]).to_numpy() for name in names if name in present]


class Cardinality:
    """Admits so many distinct values of some columns. Those that it knows are never crowded out."""

    def __init__(self, columns: Sequence[str], most: int, what: str, setting: str) -> None:
        self._columns = columns
        self._most = most
        self._reason = (
            f"{OVER_LIMIT}{most} other {what} were active in the last hour. "
            f"Keep ids out of their names and labels, or raise collector.{setting}"
        )
        self._seen_s: dict[int, float] = {}
        self._forget_at_s = 0.0

    def admit(self, decoded: Decoded, now_s: float) -> Decoded:
        if not len(decoded.rows):
            return decoded
        if now_s >= self._forget_at_s:
            self._forget_at_s = now_s + FORGET_S / 12
            self._seen_s = {key: at for key, at in self._seen_s.items() if at > now_s - FORGET_S}
        keys = fingerprints(decoded.rows, self._columns)
        refused = []
        for key in pc.unique(keys).to_pylist():
            if key in self._seen_s or len(self._seen_s) < self._most:
                self._seen_s[key] = now_s
            else:
                refused.append(key)
        return decoded.without(np.isin(keys, np.array(refused, np.uint64)), self._reason)
