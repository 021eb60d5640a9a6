"""Whether an action helped.

The intervals are those of a comparison of two versions, which hold when neighbouring requests are
alike. They say that something changed. `rivals` then asks whether something else changed it.
"""

import math
from dataclasses import replace

import numpy as np
import pandas as pd

from tailwatch.api import ComparisonRequest, Effect, Outcome, Verdict
from tailwatch_analyzer.comparison.balance import Requests
from tailwatch_analyzer.comparison.verdict import judge
from tailwatch_analyzer.remediation import rivals, timing
from tailwatch_analyzer.remediation.trial import Trial
from tailwatch_analyzer.wording import milliseconds

UNANSWERED = "unanswered"
LEAST_SAMPLES = 30
# A percentile has moved if its estimate is beyond the first factor and its whole interval beyond
# the second. Two half-minutes of a healthy service differ by less.
MOVED, SURELY = 1.3, 1.1
MOVED_SHARE = 0.01  # Of unanswered requests.
ALIKE = 2  # "No change" needs an interval within this factor.
# Before the end it is looked at many times, so it must be surer, and the harm greater.
EARLY_CONFIDENCE, EARLY_SURELY = 0.999, 1.5


def verdict(trial: Trial) -> Verdict:
    return _verdict(trial, 0.95, SURELY)


def early_verdict(trial: Trial) -> Verdict | None:
    """Plain harm is not left to run its time."""
    found = _verdict(trial, EARLY_CONFIDENCE, EARLY_SURELY)
    return found if found.outcome is Outcome.WORSE else None


def _verdict(trial: Trial, confidence: float, surely: float) -> Verdict:
    for side, rows in (("before", trial.before), ("after", trial.after)):
        if len(rows) < LEAST_SAMPLES:
            summary = f"Only {len(rows)} requests were traced {side} it, too few to compare."
            return Verdict(outcome=Outcome.CANNOT_TELL, summary=summary)
    unanswered, *percentiles = effects = _effects(trial, confidence)
    moved = [each for each in percentiles if _has_moved(each, surely)]
    balance = sum(math.log1p(each.change) for each in moved)
    # The tail is what actions are for, so the highest percentile that went that way is quoted.
    slower = [each for each in moved if each.change > 0 and balance > 0][-1:]
    faster = [each for each in moved if each.change < 0 and balance < 0][-1:]
    more = (unanswered.low or 0) > 0 and unanswered.change > MOVED_SHARE
    fewer = (unanswered.high or 0) < 0 and unanswered.change < -MOVED_SHARE

    def said(outcome: Outcome, about: list[Effect], rival: str | None = None) -> Verdict:
        summary = " ".join([*map(_worded, about), *filter(None, [rival])])
        outcome = Outcome.CANNOT_TELL if rival else outcome
        return Verdict(outcome=outcome, summary=summary, effects=effects)

    if more or (slower and not fewer):
        harm = unanswered if more else slower[0]
        if not (more and trial.reach.refuses) and (climb := timing.earlier_climb(trial)):
            return said(Outcome.WORSE, [harm], climb)
        if onset_ns := timing.earlier_onset(trial, _marks(trial, harm)):
            return _verdict(replace(trial, start_ns=onset_ns), confidence, surely)
        return said(Outcome.WORSE, [harm], rivals.of_harm(trial, in_answers=more))
    if fewer or faster:
        gain = unanswered if fewer else faster[0]
        rival = rivals.of_gain(trial, in_answers=fewer)
        rival = rival or timing.mistimed_recovery(trial, _marks(trial, gain))
        if not (rival or fewer) and unanswered.change > MOVED_SHARE:
            rival = f"But it may be turning more away. {_worded(unanswered)}"
        if not rival and any(1 + each.change > ALIKE for each in slower):
            rival = "So it trades speed for answers, which only you can weigh."
        return said(Outcome.HELPED, [unanswered] * fewer + (faster or slower), rival)
    alike = [each for each in percentiles if _is_within(each, ALIKE)]
    # One percentile may lie between two kinds of request, and jump from one to the other.
    near = [each for each in percentiles if 1 / ALIKE < 1 + each.change < ALIKE]
    if len(alike) > 1 or (alike and near == percentiles):
        return said(Outcome.NO_CHANGE, alike[-1:])
    unsure = "Latency varies too much to tell in this time."
    return said(Outcome.CANNOT_TELL, percentiles[-1:] or [unanswered], unsure)


def _effects(trial: Trial, confidence: float) -> list[Effect]:
    rows = pd.concat([trial.before, trial.after])
    requests = Requests(
        arm=np.repeat([0, 1], [len(trial.before), len(trial.after)]),
        time_ns=rows["end_ns"].to_numpy(),
        ms=rows["duration_ms"].to_numpy(),
        weight=rows["weight"].to_numpy(),
        failed=rows["unanswered"].to_numpy(),
        route=pd.factorize(rows["route"])[0],
        size=rows["size"].to_numpy(),
    )
    found = judge(requests, ComparisonRequest(percentiles=[50, 90, 99], confidence=confidence))
    named = {UNANSWERED: found.errors} | {each.what: each for each in found.percentiles}
    return [
        Effect(
            what=what, before=e.baseline, after=e.candidate, change=e.change, low=e.low, high=e.high
        )
        for what, e in named.items()
        if e.baseline is not None and e.candidate is not None and e.change is not None
    ]


def _bounds(effect: Effect) -> tuple[float, float]:
    """As factors."""
    low, high = effect.low, effect.high
    return 0 if low is None else 1 + low, math.inf if high is None else 1 + high


def _has_moved(effect: Effect, surely: float) -> bool:
    (low, high), factor = _bounds(effect), 1 + effect.change
    return (factor > MOVED and low > surely) or (factor < 1 / MOVED and high < 1 / surely)


def _is_within(effect: Effect, factor: float) -> bool:
    low, high = _bounds(effect)
    return 1 / factor < low and high < factor


def _marks(trial: Trial, effect: Effect) -> "pd.Series[bool]":
    """For each request, whether it is of the kind that the effect made rarer or commoner."""
    if effect.what == UNANSWERED:
        return trial.rows["unanswered"]
    return trial.rows["duration_ms"] > math.sqrt(effect.before * effect.after)


def _worded(effect: Effect) -> str:
    if effect.what == UNANSWERED:
        points = " to ".join(f"{100 * (bound or 0):+.1f}" for bound in (effect.low, effect.high))
        return (
            f"Errors, refusals and fallback answers went from {effect.before:.1%} to "
            f"{effect.after:.1%} ({points} points)."
        )
    if effect.low is None:
        interval = "no bounds" if effect.high is None else f"{effect.high:+.0%} or better"
    else:
        upper = "or worse" if effect.high is None else f"to {effect.high:+.0%}"
        interval = f"{effect.low:+.0%} {upper}"
    before, after = milliseconds(effect.before), milliseconds(effect.after)
    return f"{effect.what} went from {before} to {after} ({interval})."
