"""Finds the rows that a table already holds, however long ago they came.

A row's identity is hashed to 64 bits and looked up in the row groups that end at about the same
time. With a million such rows, a new one is mistaken for a repeat once in 10^13.
"""

from collections import OrderedDict
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tailwatch.conventions import NS_PER_MS
from tailwatch_store.schema import METRICS, ORIGIN, SPANS
from tailwatch_store.table import Table

ID_DIGITS = {"trace_id": 32, "span_id": 16}
SERIES = ("name", "type", *ORIGIN, "attributes", "resource", "scope")
IDENTITY = {SPANS.name: tuple(ID_DIGITS), METRICS.name: (*SERIES, "start_ns", "time_ns")}
SLACK_NS = 2 * NS_PER_MS  # Other formats round a span's start and its duration.
CACHED_KEYS = 4_000_000


class Repeats:
    def __init__(self, table: Table) -> None:
        self._table = table
        self._identity = IDENTITY[table.spec.name]
        self._time = table.spec.last_ns
        self._ranges: dict[str, np.ndarray] = {}
        self._keys: OrderedDict[tuple[str, int], np.ndarray] = OrderedDict()

    def are_new(self, rows: pa.Table) -> np.ndarray:
        """For each row, whether it is neither stored nor a copy of an earlier one of `rows`."""
        keys, firsts = np.unique(fingerprints(rows, self._identity), return_index=True)
        times_ns = rows[self._time].to_numpy()[firsts]
        by_time = np.argsort(times_ns)
        times_ns = times_ns[by_time]
        new = np.zeros(len(rows), bool)
        new[firsts] = True
        paths = self._table.files(
            from_ns=int(times_ns[0]) - SLACK_NS, to_ns=int(times_ns[-1]) + SLACK_NS
        )
        self._ranges = {path: self._row_group_ranges(path) for path in paths}
        for path, ranges in self._ranges.items():
            for group, (begin, end) in enumerate(np.searchsorted(times_ns, ranges)):
                if begin < end:
                    near, stored = np.sort(by_time[begin:end]), self._stored_keys(path, group)
                    found = stored.take(np.searchsorted(stored, keys[near]), mode="clip")
                    new[firsts[near[found == keys[near]]]] = False
        self._forget()
        return new

    def _row_group_ranges(self, path: str) -> np.ndarray:
        if path in self._ranges:
            return self._ranges[path]
        footer = pq.read_metadata(path)
        column = [leaf.path for leaf in footer.schema].index(self._time)
        groups = (footer.row_group(at).column(column) for at in range(footer.num_row_groups))
        return np.array(
            [
                (group.statistics.min - SLACK_NS, min(group.statistics.max + SLACK_NS, 2**63 - 1))
                for group in groups
            ],
            np.int64,
        )

    def _stored_keys(self, path: str, group: int) -> np.ndarray:
        if (keys := self._keys.pop((path, group), None)) is None:
            repeating = [name for name in self._identity if name in SERIES]
            with pq.ParquetFile(path, read_dictionary=repeating) as file:
                rows = file.read_row_group(group, self._identity, use_threads=False)
            keys = np.sort(fingerprints(rows, self._identity))
        self._keys[path, group] = keys
        while sum(map(len, self._keys.values())) > CACHED_KEYS:
            self._keys.popitem(last=False)
        return keys

    def _forget(self) -> None:
        for path, group in list(self._keys):
            if path not in self._ranges:
                del self._keys[path, group]


def fingerprints(
    rows: pa.Table, columns: Sequence[str], of_text: Callable[[str], int] = hash
) -> np.ndarray:
    """A hash of each row's values in these columns. With `hash`, it holds in this process only."""
    state = np.zeros(len(rows), np.uint64)
    for name in columns:
        words = np.concatenate(
            [_words(name, chunk, of_text) for chunk in rows[name].chunks if len(chunk)]
        )
        for word in words.T:
            state ^= word
            for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):  # SplitMix64
                state ^= state >> np.uint64(shift)
                state *= np.uint64(factor)
            state ^= state >> np.uint64(31)
    return state


def _words(name: str, values: pa.Array, of_text: Callable[[str], int]) -> np.ndarray:
    """One row of 64-bit words for each value."""
    if name in ID_DIGITS:
        digits = values.cast(pa.binary(ID_DIGITS[name]))
        words = np.frombuffer(
            digits.buffers()[1], np.uint64, (digits.offset + len(digits)) * ID_DIGITS[name] // 8
        )
        return words.reshape(-1, ID_DIGITS[name] // 8)[digits.offset :]
    if pa.types.is_integer(values.type):
        return np.asarray(values.fill_null(0).to_numpy()).view(np.uint64)[:, None]
    encoded = values.dictionary_encode()
    hashes = np.array([*map(of_text, encoded.dictionary.to_pylist()), 0], np.int64).view(np.uint64)
    return np.asarray(hashes[encoded.indices.fill_null(-1).to_numpy(), None])
