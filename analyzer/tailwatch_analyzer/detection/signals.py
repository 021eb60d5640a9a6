"""The series that the detector watches, and how requests, links and histograms feed them."""

from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailwatch.conventions import NS_PER_S

Measure = Literal["duration", "own_time", "link_gap", "errors"]

ALL_ROUTES = ""
OTHER_ROUTES = "(other routes)"


class Signal(NamedTuple):
    environment: str
    service: str
    measure: Measure
    subject: str  # The route, or for a link the caller.


class Samples(NamedTuple):
    """In order of time. A request counts in the second in which it ends."""

    second: NDArray[np.int64]
    ms: NDArray[np.float64]
    weight: NDArray[np.float64]  # How many requests it stands for...
    seen: NDArray[np.float64]  # ...and how many of those were really measured.
    failed: NDArray[np.bool_]

    def select(self, rows: slice | NDArray[np.bool_] | NDArray[np.int64]) -> "Samples":
        second, ms, weight, seen, failed = self
        return Samples(second[rows], ms[rows], weight[rows], seen[rows], failed[rows])


Series = Iterator[tuple[Signal, Samples]]


def of_requests(requests: pa.Table, has_slo: Callable[[str], object]) -> Series:
    """Each route has its own signals, so a change in the mix of routes is not a spike.

    Own time is watched besides the duration, as link gaps are, because a slow service that few
    requests reach barely moves the end-to-end tail.
    """
    calling = requests.filter(pc.field("own_time_ms") < pc.field("duration_ms"))
    yield from _durations(requests, has_slo, counted=False)
    yield from _split(calling, "own_time", "own_time_ms", ["service", "route"])


def of_buckets(buckets: pa.Table, has_slo: Callable[[str], object]) -> Series:
    return _durations(buckets, has_slo, counted=True)


def of_links(links: pa.Table) -> Series:
    # A call whose gap is unknown is no sample, but it shows that its services are connected.
    gaps = links.drop_columns("gap_ms").append_column("gap_ms", links["gap_ms"].fill_null(0))
    gaps = gaps.append_column("failed", links["gap_ms"].is_null())
    return _split(gaps, "link_gap", "gap_ms", ["callee", "caller"])


def _durations(rows: pa.Table, has_slo: Callable[[str], object], counted: bool) -> Series:
    with_slo = pa.array(filter(has_slo, rows["service"].unique().to_pylist()), pa.string())
    promised = rows.filter(pc.is_in(rows["service"], with_slo))
    yield from _split(rows, "duration", "duration_ms", ["service", "route"], counted)
    yield from _split(promised, "duration", "duration_ms", ["service"], counted)


def _split(
    rows: pa.Table, measure: Measure, column: str, keys: list[str], counted: bool = False
) -> Series:
    """`counted` says that a row's weight is a true count, and not the inverse of a sample rate."""
    if not len(rows):
        return
    keys = ["environment", *keys]
    weight = rows["weight"].to_numpy()
    samples = Samples(
        rows["end_ns"].to_numpy() // NS_PER_S,
        rows[column].to_numpy(),
        weight,
        weight if counted else np.ones(len(rows)),
        rows["failed"].to_numpy(),
    )
    order = np.argsort(samples.second, kind="stable")
    numbered = rows.select(keys).take(order).append_column("row", pa.array(order))
    groups = numbered.group_by(keys, use_threads=False).aggregate([("row", "list")])
    names = zip(*(groups[key].to_pylist() for key in keys), strict=True)
    for (environment, service, *about), members in zip(names, groups["row_list"], strict=True):
        subject = (about[0] or OTHER_ROUTES) if about else ALL_ROUTES
        yield (
            Signal(environment, service, measure, subject),
            samples.select(members.values.to_numpy()),
        )
