"""How requests, links and histograms become the samples of each signal."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailwatch.config.slos import Slo
from tailwatch.conventions import NS_PER_S, Stage
from tailwatch_analyzer.detection.signals import (
    CLASSES_PER_DOUBLING,
    DURATION,
    ERRORS,
    FELT,
    FIRST_TOKEN,
    LINK_GAP,
    OTHER_ROUTES,
    OWN_TIME,
    PER_TOKEN,
    SLO,
    STAGES,
    Numbers,
    Samples,
    Signal,
    Trait,
)

Series = Iterator[tuple[Signal, Samples]]
Promises = Callable[[str, str], Sequence[Slo]]  # By environment and service.

STAGE_SHARE = 1 / 3  # A stage is slow only when its excess is this much of the request.
NAMES = {Trait.VERSION: "model_version", Trait.HARDWARE: "hardware"}
SIZES = {Trait.INPUT: "input_size", Trait.OUTPUT: "output_tokens", Trait.BATCH: "batch_size"}


def of_requests(requests: pa.Table, promises: Promises) -> Series:
    """Each route has its own signals, so a change in the mix of routes is not a spike.

    Own time and stages are watched besides the duration, as link gaps are, because a slow service
    that few requests reach barely moves the end-to-end tail.

    `requests` may also be a histogram's buckets, whose weights are true counts. These have a
    `measure` column, which says what their `duration_ms` is.
    """
    rows = _Rows(requests, "service", "route")
    duration_ms = rows.numbers("duration_ms")
    if "measure" in requests.column_names:
        rows.samples = rows.samples._replace(seen=rows.samples.weight)
        times = {name: np.where(rows.equal("measure", name), duration_ms, np.nan) for name in FELT}
        streamed = rows.numbers("streamed") > 0
    else:
        times = {name: rows.numbers(f"{name}_ms") for name in FELT}
        streamed = ~np.isnan(times[FIRST_TOKEN])
    # A long answer is not a slow one, so where the token times are known, they decide.
    excused_ms = np.where(streamed, np.inf, 0)
    own_ms = rows.numbers("own_time_ms")

    # Batches grow when anything is slow, so they excuse only the time of the batch itself.
    unbatched = [trait for trait in Trait if trait is not Trait.BATCH]
    prompt = [trait for trait in unbatched if trait is not Trait.OUTPUT]
    yield from rows.split(DURATION, times[DURATION], unbatched, excused_ms)
    yield from rows.split(FIRST_TOKEN, times[FIRST_TOKEN], prompt)
    yield from rows.split(PER_TOKEN, times[PER_TOKEN], [*prompt, Trait.BATCH])
    calling = (own_ms < duration_ms) & ~streamed
    yield from rows.split(OWN_TIME, np.where(calling, own_ms, np.nan), unbatched)
    yield from rows.split(ERRORS, np.where(np.isnan(times[DURATION]), np.nan, rows.samples.failed))
    for measure, stage in STAGES.items():
        stage_ms = np.where(streamed, np.nan, rows.numbers(f"{stage}_ms"))
        traits = list(Trait) if stage is Stage.MODEL else unbatched
        yield from rows.split(measure, stage_ms, traits, duration_ms * STAGE_SHARE, if_used=True)
    yield from _promised(rows, times, promises)


def of_links(links: pa.Table) -> Series:
    # A call whose gap is unknown is no sample, but it shows that its services are connected.
    rows = _Rows(links.append_column("failed", links["gap_ms"].is_null()), "callee", "caller")
    return rows.split(LINK_GAP, np.nan_to_num(rows.numbers("gap_ms")))


def _promised(rows: "_Rows", times: dict[str, Numbers], promises: Promises) -> Series:
    for (environment, service), routes in rows.by_service().items():
        for slo in promises(environment, service):
            spans = [span for route, span in routes if slo.route in (None, route)]
            chosen = np.concatenate([np.arange(*span) for span in spans or [(0, 0)]])
            if slo.model is not None:
                chosen = chosen[rows.equal("model", slo.model, chosen)]
            chosen = chosen[~np.isnan(times[slo.measure][chosen])]
            if len(chosen):
                chosen = chosen[np.argsort(rows.samples.second[chosen], kind="stable")]
                samples = rows.samples._replace(ms=times[slo.measure]).select(chosen)
                yield Signal(environment, service, SLO, slo.label), samples


class _Rows:
    """A table in order of its series and then of time, so that each series is a slice."""

    def __init__(self, table: pa.Table, service: str, subject: str) -> None:
        keys = ["environment", service, subject]
        second = table["end_ns"].to_numpy() // NS_PER_S
        by_time = np.argsort(second, kind="stable")
        numbered = table.select(keys).take(by_time).append_column("row", pa.array(by_time))
        groups = numbered.group_by(keys, use_threads=False).aggregate([("row", "list")])
        members = groups["row_list"].combine_chunks()
        self._table, self._order = table, members.values.to_numpy()
        self._starts = members.offsets.to_numpy()
        self._keys = list(zip(*(groups[key].to_pylist() for key in keys), strict=True))

        traits = np.zeros((len(table), len(Trait)), np.int64)
        for trait, column in NAMES.items():
            traits[:, trait] = self._hashes(column)
        for trait, column in SIZES.items():
            size = np.nan_to_num(self.numbers(column)).clip(min=0.5)
            traits[:, trait] = np.round(np.log2(size) * CLASSES_PER_DOUBLING)
        nothing = np.zeros(len(table))
        failed = self.numbers("failed") > 0
        weight = self.numbers("weight")
        self.samples = Samples(
            second[self._order], nothing, weight, nothing + 1, failed, traits, nothing
        )

    def numbers(self, column: str) -> Numbers:
        """NaN where there is none."""
        if column not in self._table.column_names:
            return np.full(len(self._order), np.nan)
        as_floats = self._table[column].cast(pa.float64(), safe=False)
        numbers: Numbers = as_floats.to_numpy()[self._order]
        return numbers

    def equal(
        self, column: str, text: str, among: NDArray[np.int64] | None = None
    ) -> NDArray[np.bool_]:
        texts = self._table[column].take(self._order if among is None else self._order[among])
        equal: NDArray[np.bool_] = pc.equal(texts, text).fill_null(False).to_numpy()
        return equal

    def by_service(self) -> dict[tuple[str, str], list[tuple[str, tuple[int, int]]]]:
        found: dict[tuple[str, str], list[tuple[str, tuple[int, int]]]] = {}
        for key, span in zip(self._keys, pairwise(self._starts.tolist()), strict=True):
            found.setdefault(key[:2], []).append((key[2], span))
        return found

    def split(
        self,
        measure: str,
        ms: Numbers,
        traits: Sequence[Trait] = (),
        slack_ms: Numbers | None = None,
        if_used: bool = False,
    ) -> Series:
        """Rows whose `ms` is NaN are left out, and with `if_used`, series whose `ms` are all 0."""
        known = ~np.isnan(ms)
        wanted = ms > 0 if if_used else known
        if not wanted.any():
            return
        samples = self.samples._replace(
            ms=ms,
            traits=self.samples.traits * np.isin(list(Trait), traits),
            slack_ms=self.samples.slack_ms if slack_ms is None else slack_ms,
        )
        samples = samples if known.all() else samples.select(known)
        starts = np.concatenate([[0], known.cumsum()])[self._starts].tolist()
        for group in np.flatnonzero(np.logical_or.reduceat(wanted, self._starts[:-1])).tolist():
            environment, service, subject = self._keys[group]
            signal = Signal(environment, service, measure, subject or OTHER_ROUTES)
            yield signal, samples.select(slice(starts[group], starts[group + 1]))

    def _hashes(self, column: str) -> NDArray[np.int64] | int:
        if column not in self._table.column_names:
            return 0
        coded = self._table[column].fill_null("").combine_chunks().dictionary_encode()
        hashes = np.array([zlib.crc32(name.encode()) for name in coded.dictionary.to_pylist()], int)
        of_rows: NDArray[np.int64] = hashes[coded.indices.to_numpy()[self._order]]
        return of_rows
