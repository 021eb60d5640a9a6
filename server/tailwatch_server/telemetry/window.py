"""The requests that ended in the last few milliseconds, as columns."""

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tailwatch_server.telemetry.facts import Record

Ints = NDArray[np.int64]

ANSWERED, FALLBACK, BAD_REQUEST = "answered", "fallback", "bad_request"


class Kind(NamedTuple):
    status: int
    failure: str | None
    fallback: str | None
    version: str
    hedged: bool

    @property
    def outcome(self) -> str:
        if self.fallback:
            return FALLBACK
        if self.failure:
            return str(self.failure)
        return ANSWERED if self.status < 400 else BAD_REQUEST if self.status < 500 else "failed"


class Window:
    """A Python loop over the records would cost more than all the rest of telemetry."""

    def __init__(self, records: list[Record], deadline_ns: int) -> None:
        self.records = records
        self.kind, kinds = coded(map(attrgetter(*Kind._fields), records))
        self.kinds = [Kind(*kind) for kind in kinds]
        self.ended_ns = column(records, "ended_ns")
        self.latency_ns = self.ended_ns - column(records, "began_ns")
        self.timeout_ns = column(records, "timeout_ns")
        self.late = self.latency_ns > np.where(self.timeout_ns, self.timeout_ns, deadline_ns)


def column(rows: list[Any], name: str) -> Ints:
    return np.fromiter(map(attrgetter(name), rows), np.int64, len(rows))


def coded(values: Iterable[Hashable]) -> tuple[Ints, list[Any]]:
    """Each value as an index into the distinct ones."""
    codes: defaultdict[Hashable, int] = defaultdict(itertools.count().__next__)
    return np.fromiter(map(codes.__getitem__, values), np.int64), list(codes)
