"""Whether spikes recur on a clock.

On a clock of period P, the gap between two spikes is a whole number of beats, give or take some
jitter. A beat may be missed, and a spike may come off the beat. That account is set against spikes
at random times, and is believed only if it makes the gaps far likelier, after paying for the choice
of P. Gaps are used, not phases, so a job that sleeps between runs, and drifts, is found too.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

LEAST_SPIKES, MOST_SPIKES = 5, 40
ODDS = np.log(10_000)  # The test is made anew at each spike, so it must seldom be wrong.
JITTERS = np.array([0.001, 0.004, 0.015, 0.04, 0.08, 0.14])[:, None, None]  # Of a gap, in periods.
RESOLUTION_S = 1
STEADIEST = 0.4  # Gaps that are not on a clock vary by at least about this share.
OFF_BEAT = 0.15  # The share of gaps that a stray spike has cut in two.
LEAST_ON_BEAT = 0.6
BURST = 8  # Gaps this much shorter than all the longer ones lie within one beat.


class Rhythm(NamedTuple):
    period_s: float
    next_s: float  # The first beat after the last spike.


def rhythm_of(starts_s: Sequence[float]) -> Rhythm | None:
    times = np.unique(starts_s)[-MOST_SPIKES:]
    if len(times) < LEAST_SPIKES:
        return None
    # One nightly job may make three spikes in ten minutes.
    gaps = np.diff(times)
    ordered = np.sort(gaps)
    jumps = ordered[1:] / ordered[:-1]
    tries = [times]
    if len(wide := np.flatnonzero(jumps[: len(jumps) - LEAST_SPIKES + 2] >= BURST)):
        tries.insert(0, times[np.append(True, gaps > ordered[wide[-1]])])
    return next(filter(None, (_fit(each, times[-1]) for each in tries)), None)


def _fit(times: Floats, last_s: float) -> Rhythm | None:
    gaps = np.diff(times)
    # Some gap is one beat long, or the period would be a guess.
    periods = np.unique(gaps)[:, None]
    for _ in range(2):
        beats = np.maximum(np.rint(gaps / periods), 1)
        near = abs(gaps / periods - beats) <= 0.25
        periods = _period(gaps, beats, near, periods)
    periods = np.concatenate([periods, np.unique(gaps)[:, None]])
    beats = np.maximum(np.rint(gaps / periods), 1)

    spread = np.maximum(JITTERS * periods, RESOLUTION_S)
    kept = np.minimum(1 / beats.clip(max=10).mean(axis=1, keepdims=True), 0.95)
    on_beat = (1 - OFF_BEAT) * kept * (1 - kept) ** (beats - 1)
    on_beat = on_beat * _normal(gaps - beats * periods, spread)
    by_chance = _by_chance(gaps)
    odds = np.log(on_beat / by_chance + OFF_BEAT).sum(axis=2)
    # P could have been anything within a factor of a hundred, and the jitter any of these.
    odds += np.log(spread / periods * np.sqrt(2 * np.pi / len(gaps)) / np.log(100))[..., 0]
    odds -= np.log(len(JITTERS))

    jitter, best = np.unravel_index(odds.argmax(), odds.shape)
    on = on_beat[jitter, best] > OFF_BEAT * by_chance
    if odds.max() < ODDS or on.mean() < LEAST_ON_BEAT or not on[-LEAST_SPIKES:].any():
        return None
    period_s = float(_period(gaps, beats[best], on, periods[best])[0])
    beat_s = times[1:][on][-1]
    return Rhythm(period_s, beat_s + period_s * (np.floor((last_s - beat_s) / period_s + 0.25) + 1))


def _period(gaps: Floats, beats: Floats, on: NDArray[np.bool_], otherwise: Floats) -> Floats:
    counted = (beats * on).sum(axis=-1, keepdims=True)
    measured = (gaps * on).sum(axis=-1, keepdims=True) / np.maximum(counted, 1)
    return np.where(counted, measured, otherwise)


def _by_chance(gaps: Floats) -> Floats:
    """The density of each gap: of Poisson arrivals, or else of bursty or merely steady ones."""
    logs = np.log(gaps)
    poisson = np.exp(-gaps / gaps.mean()) / gaps.mean()
    other = _normal(logs - logs.mean(), max(logs.std(), STEADIEST)) / gaps
    return max((np.maximum(each, 1e-300) for each in (poisson, other)), key=_log_sum)


def _log_sum(densities: Floats) -> float:
    return float(np.log(densities).sum())


def _normal(error: Floats, spread: Floats | float) -> Floats:
    return np.asarray(np.exp(-0.5 * (error / spread) ** 2) / (spread * np.sqrt(2 * np.pi)))
