"""One suspect service as the checks see it: which stages grew, and which really became slower.

A request's slowdown, ln((1 + ms) / (1 + usual ms)), is shared among its stages by the time that
each gained. So the stages' rises add up to the service's, and a stray stall counts for little.
"""

from collections.abc import Collection
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tailwatch.conventions import Stage
from tailwatch_analyzer.diagnosis.breakdown import COLUMNS, SLOW_RATIO, Standout, standout
from tailwatch_analyzer.diagnosis.evidence import GROWN, quantile
from tailwatch_analyzer.diagnosis.likeness import Likeness, Numbers
from tailwatch_analyzer.diagnosis.resources import Gauges, gauges_of
from tailwatch_analyzer.diagnosis.scene import Contrast, Scene
from tailwatch_analyzer.diagnosis.suspects import Suspect
from tailwatch_analyzer.diagnosis.traffic import Traffic, busy, in_its_batch, span_s
from tailwatch_analyzer.diagnosis.views import View
from tailwatch_analyzer.percentiles import percentiles

Mask = NDArray[np.bool_]

STAGES = list(Stage)
EVERY_STAGE = frozenset(Stage)
# While a request is in one of these it holds its replica, so their growth makes others queue.
WORK = frozenset({Stage.PREPROCESS, Stage.MODEL, Stage.POSTPROCESS, Stage.OTHER})
COMPUTING = EVERY_STAGE - {Stage.NETWORK, Stage.FEATURES}

BROAD_RISE = 0.2  # Below this the mean is noise, and only the slow requests are looked at.
NOTABLE_SHARE = 0.1  # Of the rise, for a stage to need a cause.
LEAST_ROWS = 5


class Case:
    def __init__(self, scene: Scene, suspect: Suspect, view: View, traffic: Traffic) -> None:
        self.scene, self.suspect, self.view, self.traffic = scene, suspect, view, traffic
        self.normal, self.during = view.rows.normal, view.rows.during
        self.weights = self.during["weight"].to_numpy(float)
        self.normal_ms = self.normal[COLUMNS].to_numpy(float)
        self.actual_ms = self.during[COLUMNS].to_numpy(float)
        by_route = Likeness(self.normal, self.normal_ms)
        self.usual_ms = by_route.expected_ms(self.during)
        self._normal_usual_ms = by_route.expected_ms(self.normal)

    @cached_property
    def counted(self) -> Mask:
        """The requests that show the spike: all, unless it is in the tail alone."""
        slow = self.slow_in(EVERY_STAGE)
        broad = np.average(self.rises.sum(axis=1), weights=self.weights) >= BROAD_RISE
        return np.ones_like(slow) if broad or not slow.any() else slow

    @cached_property
    def rises(self) -> Numbers:
        """By request and stage, beyond what is normal."""
        usual = _shared_out(self.normal_ms, self._normal_usual_ms)
        noise = np.average(usual, axis=0, weights=self.normal["weight"])
        rises: Numbers = _shared_out(self.actual_ms, self.usual_ms) - noise
        return rises

    @cached_property
    def shares(self) -> dict[Stage, float]:
        """Of the service's own slowdown."""
        rises = self.mean(self.rises).clip(min=0)
        return dict(zip(STAGES, (rises / (rises.sum() or 1)).tolist(), strict=True))

    @cached_property
    def grown(self) -> frozenset[Stage]:
        """The stages that need a cause. A link that is the service's fault counts as `network`."""
        total = np.expm1(self.view.rise)
        found = {
            stage
            for stage, share in self.shares.items()
            if share >= NOTABLE_SHARE or share * total >= SLOW_RATIO - 1
        }
        return frozenset(found | ({Stage.NETWORK} if self.calls else set()))

    @cached_property
    def slower(self) -> frozenset[Stage]:
        """The stages that take longer for like requests. A queue makes a little of that matter."""
        stages = set(self.grown - {Stage.QUEUE})
        if Stage.QUEUE in self.grown and self.slowdown(WORK) >= GROWN:
            stages.add(max(WORK, key=lambda stage: self.lost_ms({stage})))
        found = {
            stage
            for stage in stages
            if self.lost_ms({stage}) > self.lost_ms({stage}, self.usual_ms) / 4
            and (self.slowdown({stage}) >= GROWN or self.slowdown({stage}, self.usual_ms) < GROWN)
        }
        return frozenset(found | ({Stage.NETWORK} if self.calls else set()))

    @cached_property
    def sized_ms(self) -> Numbers:
        """What each request normally takes, for its sizes."""
        return self._like(self.view.sizes)

    @cached_property
    def like_ms(self) -> Numbers:
        """The same for its batch's size too, where that has a reason of its own to be larger.

        Batches also grow because the replica is slow, and must not then excuse its slowness.
        """
        if self.during["batch_size"].isna().all():
            return self.sized_ms
        batched_ms = np.maximum(self._like({*self.view.sizes, "batch_size"}), self.sized_ms)
        if self.traffic.growth > 1 or self.busy < 0.5:
            return batched_ms
        seen = quantile(self.normal, "batch_size", 99)
        comparable = self.during["batch_size"].to_numpy(float, na_value=np.nan) <= seen
        return np.where(comparable[:, None], batched_ms, self.sized_ms)

    @cached_property
    def replica(self) -> Standout | None:
        """The one replica that is slow at its work, or that has the queue."""
        return self.standout(self.grown & COMPUTING or self.grown)

    @cached_property
    def focus(self) -> Mask:
        """The counted requests of that replica, or of all."""
        if self.replica:
            own: Mask = self.counted & (self.during["instance"] == self.replica.instance).to_numpy()
            if own.any():
                return own
        return self.counted

    @cached_property
    def gauges(self) -> Gauges:
        """Those that bear on that replica, or on any."""
        instance = self.replica.instance if self.replica else None
        hosts = self.during["host"][self.focus].unique()
        return gauges_of(self.scene, self.suspect.service, instance, hosts)

    @cached_property
    def calls(self) -> Contrast | None:
        """The calls over the link that is the service's fault, if that is a notable part."""
        link = self.suspect.link
        if link is None or link.rise < NOTABLE_SHARE * self.suspect.score or not link.rise:
            return None
        calls = self.scene.links.where(caller=link.caller, callee=link.callee)
        return calls.map(lambda rows: rows[rows["gap_ms"].notna()])

    @cached_property
    def busy(self) -> float:
        """Seconds of work a second, on that replica or on the typical one."""
        return self.busy_with(self.actual_ms)

    @cached_property
    def busy_before(self) -> float:
        lately = (self.normal["end_ns"] >= self.traffic.answered.normal["end_ns"].min()).to_numpy()
        lately = lately if lately.any() else ~lately
        work_ms = total(self.normal_ms, WORK) / self._together[: len(self.normal)]
        return busy(self.normal[lately], work_ms[lately], self.traffic.usual_per_s)

    @property
    def crowding(self) -> float:
        """How many times more work its own requests bring a replica."""
        return self.busy_with(self.like_ms) / max(self.busy_before, 1e-9)

    @property
    def whole_slowdown(self) -> float:
        return max(self.slowdown(EVERY_STAGE, self.usual_ms), GROWN)

    def reports(self, stage: Stage) -> bool:
        return bool(total(self.actual_ms, {stage}).any())

    def busy_with(self, times_ms: Numbers) -> float:
        own = np.ones(len(self.during), bool)
        if self.replica:
            own = (self.during["instance"] == self.replica.instance).to_numpy()
        work_ms = np.where(own, total(times_ms, WORK) / self.together, np.nan)
        return busy(self.during, work_ms, self.weights.sum() / span_s(self.during))

    @property
    def together(self) -> Numbers:
        """How many requests ran in each one's batch."""
        return self._together[len(self.normal) :]

    @cached_property
    def _together(self) -> Numbers:
        columns = ["batch_size", "input_size", "weight"]
        both = pd.concat([self.normal[columns], self.during[columns]])
        return in_its_batch(both)

    def mean(self, values: Numbers, rows: Mask | None = None) -> Numbers:
        rows = self.counted if rows is None else rows
        return np.average(values[rows], axis=0, weights=self.weights[rows])

    def lost_ms(self, stages: Collection[Stage], expected_ms: Numbers | None = None) -> float:
        """The mean time lost in these stages, against like requests."""
        expected_ms = self.like_ms if expected_ms is None else expected_ms
        return float(self.mean(total(self.actual_ms - expected_ms, stages), self.focus))

    def slowdown(self, stages: Collection[Stage], expected_ms: Numbers | None = None) -> float:
        """How many times longer these stages take than for like requests."""
        expected_ms = self.like_ms if expected_ms is None else expected_ms
        usual_ms = float(self.mean(total(expected_ms, stages), self.focus))
        return max(1 + self.lost_ms(stages, expected_ms) / max(usual_ms, 1e-3), 1e-3)

    def slow_in(self, stages: Collection[Stage]) -> Mask:
        return self._times(stages) > SLOW_RATIO

    def standout(self, stages: Collection[Stage], column: str = "instance") -> Standout | None:
        times = self._times(stages)
        marked = self.during[[column, "weight"]].assign(times=times, slow=times > SLOW_RATIO)
        return standout(marked, column)

    def stages_of(self, rows: Mask) -> frozenset[Stage]:
        """The stages in which these requests have most of the rise, and others far less."""
        rises = (self.rises * (self.weights * self.counted)[:, None]).clip(min=0)
        own, others = rises[rows].sum(axis=0), rises[~rows].sum(axis=0)
        theirs = own > others
        if (~rows).sum() >= LEAST_ROWS:
            theirs &= own * self.weights[~rows].sum() > 2 * others * self.weights[rows].sum()
        return frozenset(stage for stage, is_so in zip(STAGES, theirs, strict=True) if is_so)

    def _times(self, stages: Collection[Stage]) -> Numbers:
        """How many times its route's usual p90 each request took in these stages."""

        # A share of the whole is added, or a stage that is normally empty would always be slow.
        def over_usual(actual_ms: Numbers, usual_ms: Numbers) -> Numbers:
            floor_ms = NOTABLE_SHARE * usual_ms.sum(axis=1) + 1e-6
            ratios: Numbers = (total(actual_ms, stages) + floor_ms) / (
                total(usual_ms, stages) + floor_ms
            )
            return ratios

        normal = over_usual(self.normal_ms, self._normal_usual_ms)
        [p90] = percentiles(normal, self.normal["weight"], [90])
        return over_usual(self.actual_ms, self.usual_ms) / p90

    def _like(self, sizes: Collection[str]) -> Numbers:
        known = [
            size
            for size in sorted(sizes)
            if self.normal[size].notna().any() and self.during[size].notna().any()
        ]
        if not known:
            return self.usual_ms
        like_ms = Likeness(self.normal, self.normal_ms, known).expected_ms(self.during)
        # No size makes a request wait longer, and a batch's size bears only on the batch's work.
        spared = {Stage.QUEUE, Stage.FEATURES, Stage.ROUTING}
        if "batch_size" in known:
            spared.add(Stage.NETWORK)
        return np.where([stage in spared for stage in STAGES], self.usual_ms, like_ms)


def total(times_ms: Numbers, stages: Collection[Stage]) -> Numbers:
    sums: Numbers = times_ms[:, [stage in stages for stage in STAGES]].sum(axis=1)
    return sums


def _shared_out(actual_ms: Numbers, usual_ms: Numbers) -> Numbers:
    took, usual = 1 + actual_ms.sum(axis=1), 1 + usual_ms.sum(axis=1)
    apart = np.where(np.isclose(took, usual), np.nan, took - usual)
    for_each_ms = np.where(np.isnan(apart), 1 / usual, np.log(took / usual) / apart)
    shared: Numbers = (actual_ms - usual_ms) * for_each_ms[:, None]
    return shared
