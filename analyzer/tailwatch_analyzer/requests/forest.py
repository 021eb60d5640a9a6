"""Spans as arrays, with each one's parent and its part in the trace worked out."""

import json
import re
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailwatch.config.adapters import Adapter, Match
from tailwatch_analyzer.requests.critical_path import NONE, Ints, Mask, Tree


class Forest:
    def __init__(self, spans: pa.Table, adapters: Sequence[Adapter]) -> None:
        """`spans` is in order of arrival. Of a span that was sent twice, the first copy counts."""
        self.spans = spans = spans.combine_chunks()
        self._coded: dict[str, tuple[Ints, list[str]]] = {}
        keys = pc.binary_join_element_wise(spans["trace_id"], spans["span_id"], "")
        parents = pc.binary_join_element_wise(spans["trace_id"], spans["parent_span_id"], "")
        found = pc.index_in(pa.chunked_array(keys.chunks + parents.chunks), keys).fill_null(NONE)
        first_copy, parent = np.split(found.to_numpy().astype(np.int64), 2)
        counts = first_copy == np.arange(len(spans))
        self.parent: Ints = np.where(counts, parent, NONE)

        self.seq: Ints = spans["seq"].to_numpy()
        self.start_ns: Ints = spans["start_ns"].to_numpy()
        self.end_ns: Ints = spans["end_ns"].to_numpy()
        self.root: Mask = spans["parent_span_id"].is_null().to_numpy()
        self.serves = self.of_kind("server", "consumer")
        self.sends = self.of_kind("client", "producer")

        # Which adapter calls each span a request.
        self.marked: Ints = np.full(len(spans), NONE)
        for index, adapter in enumerate(adapters):
            if adapter.request:
                self.marked[self.meeting([adapter.request], counts & (self.marked == NONE))] = index
        self.serves |= self.marked != NONE

        known = self.parent != NONE
        crosses = known & (self._differs("service") | self._differs("namespace"))
        arrives = self.serves & (~known | self.sends[self.parent] | self._differs("instance"))
        inner = (match for adapter in adapters for match in adapter.inner)
        # Exported before its parent, a server span looked like an entry, and has counted as one.
        early = self.serves & known & ~arrives & ~crosses & (self.seq < self.seq[self.parent])
        parts = self.meeting(inner, (arrives | early) & ~self.root & (self.marked == NONE))
        arrives, early = arrives & ~parts, early & ~parts
        # An entry is where a request enters a service. A server span inside another is none.
        self.entry: Mask = counts & (self.root | crosses | arrives)

        # The `seq` at which a span and its parent had both arrived.
        self.joined_seq: Ints = np.where(known, np.maximum(self.seq, self.seq[parent]), self.seq)
        # The `seq` at which a span could be told to be an entry. For some only the parent shows it.
        alone = arrives & (self.serves | self.root)
        self.entry_seq: Ints = np.where(alone, self.seq, self.joined_seq)

        # Callees that their caller waits for. Nobody waits for a message's consumer.
        self.callees: Ints = np.flatnonzero(self.entry & known & ~self.of_kind("consumer"))
        has_callee = np.zeros(len(spans), np.bool_)
        has_callee[self.parent[self.callees]] = True
        self.is_call: Mask = self.sends | (has_callee & ~self.entry)

        # Entries that are no requests, since a span inside them has already counted.
        self.overtaken: Mask = np.zeros(len(spans), np.bool_)
        if early.any():
            rows = np.flatnonzero(early)
            top = Tree(self.parent, self.entry).top[rows]
            self.overtaken[top[(top != NONE) & (self.seq[top] > self.seq[rows])]] = True
            self.entry |= early
            self.entry_seq[early] = self.seq[early]

    def meeting(self, matches: Iterable[Match], among: Mask) -> Mask:
        """Those of `among` that meet any of the matches."""
        met = np.zeros(len(among), np.bool_)
        for match in matches:
            rows = among & ~met if match.root is None else among & ~met & (self.root == match.root)
            for column in ("name", "service", "scope"):
                if (pattern := getattr(match, column)) and rows.any():
                    rows &= self.searched(column, pattern)
            if match.attribute:
                rows = self.containing("attributes", [match.attribute], rows, then=":")
            if match.event:
                rows = self.containing("events", [match.event], rows)
            met |= rows
        return met

    def searched(self, column: str, pattern: re.Pattern[str]) -> Mask:
        codes, values = self.coded(column)
        found: Mask = np.array([pattern.search(value) is not None for value in values])[codes]
        return found

    def containing(self, column: str, words: Iterable[str], among: Mask, then: str = "") -> Mask:
        """Those of `among` whose JSON has one of the words as a string, without parsing it."""
        rows = np.flatnonzero(among)
        found = np.zeros(len(among), np.bool_)
        quoted = [re.escape(json.dumps(word, ensure_ascii=False) + then) for word in words]
        if len(rows) and quoted:
            hits = pc.match_substring_regex(self.spans[column].take(rows), "|".join(quoted))
            found[rows] = hits.fill_null(False).to_numpy()
        return found

    def of_kind(self, *kinds: str) -> Mask:
        codes, values = self.coded("kind")
        mask: Mask = np.isin(values, kinds)[codes]
        return mask

    def duration_ns(self, rows: Ints) -> Ints:
        return self.end_ns[rows] - self.start_ns[rows]

    def coded(self, column: str) -> tuple[Ints, list[str]]:
        """A text column as indexes into its distinct values, so each is looked at once."""
        if column not in self._coded:
            coded = self.spans[column].chunk(0).fill_null("").dictionary_encode()
            self._coded[column] = coded.indices.to_numpy(), coded.dictionary.to_pylist()
        return self._coded[column]

    def _differs(self, column: str) -> Mask:
        codes, _ = self.coded(column)
        differs: Mask = codes != codes[self.parent]
        return differs
