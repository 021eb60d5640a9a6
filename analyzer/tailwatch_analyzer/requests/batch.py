"""The requests of one pass, with the spans and the adapter of each."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from tailwatch.config.adapters import Adapter
from tailwatch_analyzer.requests.critical_path import NONE, Ints, Mask, Tree
from tailwatch_analyzer.requests.forest import Forest
from tailwatch_store.engine import json_fields

NS_PER_UNIT = {"s": 1e9, "ms": 1e6, "us": 1e3, "\N{MICRO SIGN}s": 1e3, "\u03bcs": 1e3, "ns": 1}


class Batch:
    def __init__(self, forest: Forest, entries: Ints, adapters: Sequence[Adapter]) -> None:
        self.forest, self.entries = forest, entries
        self.tree = Tree(forest.parent, forest.entry)
        self._adapters = adapters
        row_of_entry = np.full(len(forest.parent) + 1, NONE)  # The spare one answers for NONE.
        row_of_entry[entries] = np.arange(len(entries))
        self.row: Ints = row_of_entry[self.tree.top]  # Each span's request, or NONE.
        self.outermost_first: Ints = np.concatenate([entries, *self.tree.levels])

        first = np.full(len(entries) + 1, len(adapters))
        marked = np.flatnonzero((forest.marked != NONE) & (self.row != NONE))
        np.minimum.at(first, self.row[marked], forest.marked[marked])
        self._adapter_of_span: Ints = first[self.row]

    def adapted(self) -> Iterator[tuple[Adapter, Mask]]:
        """Each adapter that has requests here, with the spans of those requests."""
        for index, adapter in enumerate(self._adapters):
            if (members := self._adapter_of_span == index).any():
                yield adapter, members

    def attributes(self, fields: Mapping[str, Sequence[str]], among: Mask) -> pd.DataFrame:
        """By request: each field's text, from the outermost of these spans that has it."""
        keys = {key for candidates in fields.values() for key in candidates}
        having = self.forest.containing("attributes", keys, among, then=":")
        spans = self.outermost_first[having[self.outermost_first]]
        # The store wants plain words for the columns' names.
        numbered = {f"field_{at}": candidates for at, candidates in enumerate(fields.values())}
        found = json_fields(self.forest.spans["attributes"].take(spans), numbered).to_pandas()
        found.columns = list(fields)
        return found.mask(found == "").groupby(self.row[spans]).first()


def nanoseconds(texts: pd.Series, unit: str) -> pd.Series:
    """Times such as `0.25`, in `unit`, or `12.3ms`. What is no time, or is negative, is NaN."""
    parts = texts.astype("str").str.extract(r"^\s*([\d.]+(?:[eE][-+]?\d+)?)\s*(\S*)\s*$")
    factor = parts[1].replace("", unit).map(NS_PER_UNIT).astype(float)
    times = pd.to_numeric(parts[0], errors="coerce").astype(float) * factor
    return times.where(np.isfinite(times))
