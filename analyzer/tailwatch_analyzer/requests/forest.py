"""Spans as arrays, with each one's parent and its part in the trace worked out."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailwatch_analyzer.requests.critical_path import NONE, Ints, Mask


class Forest:
    def __init__(self, spans: pa.Table) -> None:
        """`spans` is in order of arrival. Of a span that was sent twice, the first copy counts."""
        self.spans = spans = spans.combine_chunks()
        keys = pc.binary_join_element_wise(spans["trace_id"], spans["span_id"], "")
        parents = pc.binary_join_element_wise(spans["trace_id"], spans["parent_span_id"], "")
        found = pc.index_in(pa.chunked_array(keys.chunks + parents.chunks), keys).fill_null(NONE)
        first_copy, parent = np.split(found.to_numpy().astype(np.int64), 2)
        counts = first_copy == np.arange(len(spans))
        self.parent: Ints = np.where(counts, parent, NONE)

        self.seq: Ints = spans["seq"].to_numpy()
        self.start_ns: Ints = spans["start_ns"].to_numpy()
        self.end_ns: Ints = spans["end_ns"].to_numpy()
        self.serves = self.of_kind("server", "consumer")
        self.sends = self.of_kind("client", "producer")

        known = self.parent != NONE
        crosses = known & self._differs_from_parent("service")
        arrives = ~known | self.sends[self.parent] | self._differs_from_parent("instance")
        root = spans["parent_span_id"].is_null().to_numpy()
        # An entry is where a request enters a service. A server span inside another is none.
        self.entry: Mask = counts & (root | crosses | (self.serves & arrives))
        # The `seq` at which a span and its parent had both arrived.
        self.joined_seq: Ints = np.where(known, np.maximum(self.seq, self.seq[parent]), self.seq)

        # Callees that their caller waits for. Nobody waits for a message's consumer.
        self.callees: Ints = np.flatnonzero(self.entry & known & ~self.of_kind("consumer"))
        has_callee = np.zeros(len(spans), np.bool_)
        has_callee[self.parent[self.callees]] = True
        self.is_call: Mask = self.sends | (has_callee & ~self.entry)

    def of_kind(self, *kinds: str) -> Mask:
        mask: Mask = pc.is_in(self.spans["kind"], pa.array(kinds)).to_numpy()
        return mask

    def duration_ns(self, rows: Ints) -> Ints:
        return self.end_ns[rows] - self.start_ns[rows]

    def _differs_from_parent(self, column: str) -> Mask:
        codes = self.spans[column].chunk(0).dictionary_encode().indices.to_numpy()
        differs: Mask = codes != codes[self.parent]
        return differs
