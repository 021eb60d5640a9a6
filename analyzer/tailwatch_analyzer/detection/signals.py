"""The series that the detector watches, and how requests and links feed them."""

from collections.abc import Collection, Iterator
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailwatch.conventions import NS_PER_S

Measure = Literal["duration", "own_time", "link_gap"]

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
    weight: NDArray[np.float64]
    failed: NDArray[np.bool_]

    def select(self, rows: slice | NDArray[np.bool_] | NDArray[np.int64]) -> "Samples":
        return Samples(self.second[rows], self.ms[rows], self.weight[rows], self.failed[rows])


def split_into_signals(
    requests: pa.Table, links: pa.Table, with_slo: Collection[str], now_s: int
) -> Iterator[tuple[Signal, Samples]]:
    """Each route has its own signals, so a change in the mix of routes is not a spike.

    Own time and link gaps are watched besides durations, because a slow service that few
    requests reach barely moves the end-to-end tail.
    """
    calling = requests.filter(pc.field("own_time_ms") < pc.field("duration_ms"))
    promised = requests.filter(pc.is_in(requests["service"], pa.array(with_slo, pa.string())))
    promised = promised.drop_columns("route").append_column(
        "route", pa.repeat(ALL_ROUTES, len(promised))
    )
    gaps = links.filter(pc.field("gap_ms").is_valid())
    gaps = gaps.append_column("failed", pa.repeat(False, len(gaps)))
    yield from _split(requests, "duration", "service", "route", now_s)
    yield from _split(promised, "duration", "service", "route", now_s, pooled=True)
    yield from _split(calling, "own_time", "service", "route", now_s)
    yield from _split(gaps, "link_gap", "callee", "caller", now_s)


def _split(
    rows: pa.Table, measure: Measure, service: str, subject: str, now_s: int, pooled: bool = False
) -> Iterator[tuple[Signal, Samples]]:
    keys = ["environment", service, subject]
    samples = Samples(
        # A time in the future would make all that follows it look late.
        np.minimum(rows["end_ns"].to_numpy() // NS_PER_S, now_s),
        rows["gap_ms" if measure == "link_gap" else f"{measure}_ms"].to_numpy(),
        rows["weight"].to_numpy(),
        rows["failed"].to_numpy(),
    )
    order = np.argsort(samples.second, kind="stable")
    numbered = rows.select(keys).take(order).append_column("row", pa.array(order))
    groups = numbered.group_by(keys, use_threads=False).aggregate([("row", "list")])
    names = zip(*(groups[key].to_pylist() for key in keys), strict=True)
    for (environment, name, about), members in zip(names, groups["row_list"], strict=True):
        signal = Signal(environment, name, measure, about if about or pooled else OTHER_ROUTES)
        yield signal, samples.select(members.values.to_numpy())
