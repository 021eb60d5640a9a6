"""Made-up traffic for comparisons. Each kind gives both arms; `slower` scales the candidate."""

import numpy as np
from scipy.signal import lfilter

from tailwatch_analyzer.comparison.balance import Requests


def requests(arm, at_s, ms, *, weight=1.0, failed=False, route=0, size=np.nan):
    columns = np.broadcast_arrays(arm, at_s * 1e9, ms, weight, failed, route, size)
    types = (np.int64, np.int64, float, float, bool, np.int64, float)
    return Requests(*(each.astype(kind) for each, kind in zip(columns, types, strict=True)))


def _arms(random, count, together):
    arm = np.repeat([0, 1], count)
    return random.permutation(arm) if together else arm, random.exponential(
        0.01, 2 * count
    ).cumsum()


def _wander(random, count, memory):
    """Of unit variance. It forgets in about `memory` requests."""
    keep = 1 - 1 / memory
    steps = random.normal(0, np.sqrt(1 - keep**2), count)
    return lfilter([1], [1, -keep], steps, zi=[random.normal()])[0]


def _through_a_queue(at_s, service_s):
    backlog = np.concatenate([[0], (service_s[:-1] - np.diff(at_s)).cumsum()])
    return 1000 * (backlog - np.minimum.accumulate(backlog) + service_s)


def independent(random, count, together, slower):
    arm, at_s = _arms(random, count, together)
    return requests(arm, at_s, random.lognormal(3, 0.5, len(arm)) * slower**arm)


def wandering(random, count, together, slower, memory=50):
    """A noisy host: half of the variance is shared with the neighbours."""
    arm, at_s = _arms(random, count, together)
    level = 0.25 * _wander(random, len(arm), memory) + random.normal(3, 0.25, len(arm))
    return requests(arm, at_s, np.exp(level) * slower**arm)


def slowly_wandering(random, count, together, slower):
    return wandering(random, count, together, slower, memory=300)


def stalling(random, count, together, slower):
    """Batches of eight share their time, and rare stalls have no finite variance."""
    arm, at_s = _arms(random, count, together)
    batches = len(arm) // 8 + 1
    stall = (random.random(batches) < 0.02) * random.pareto(1.5, batches) * 100
    ms = np.repeat(random.lognormal(3, 0.3, batches) + stall, 8)[: len(arm)]
    return requests(arm, at_s, (ms + random.exponential(2, len(arm))) * slower**arm)


def queued(random, count, together, slower, load=0.6, spread=0.5):
    """Each arm has a server of its own. It is the service time that slows."""
    arm, at_s = _arms(random, count, together)
    mean_s = load * (0.02 if together else 0.01)
    service_s = mean_s * random.lognormal(-(spread**2) / 2, spread, len(arm)) * slower**arm
    ms = np.empty(len(arm))
    for own in (arm == 0, arm == 1):
        ms[own] = _through_a_queue(at_s[own], service_s[own])
    return requests(arm, at_s, ms)


def crowded(random, count, together, slower):
    return queued(random, count, together, slower, load=0.85, spread=1.0)


def remixed(random, count, together, slower):
    """The candidate gets inputs twice as large, and three times as much of the slow route."""
    arm, at_s = _arms(random, count, together)
    size = np.ceil(random.lognormal(5, 0.8, len(arm)) * 2**arm)
    route = random.random(len(arm)) < np.where(arm, 0.6, 0.2)
    level = 0.15 * _wander(random, len(arm), 50) + random.normal(0, 0.2, len(arm))
    ms = (5 + size / 10) * 3**route * np.exp(level) * slower**arm
    return requests(arm, at_s, ms, route=route, size=size)


def sampled(random, count, together, slower):
    """The candidate keeps every slow request, and one in ten of the rest."""
    arm, at_s = _arms(random, 5 * count, together)
    ms = random.lognormal(3, 0.5, len(arm)) * slower**arm
    chance = np.where(arm, np.where(ms > 38, 1, 0.1), 0.2)
    return requests(arm, at_s, ms, weight=1 / chance).where(random.random(len(arm)) < chance)


def in_whole_ms(random, count, together, slower):
    """A request log that rounds, and 1% errors."""
    arm, at_s = _arms(random, count, together)
    ms = np.round(random.lognormal(3, 0.5, len(arm)) * slower**arm)
    return requests(arm, at_s, ms, failed=random.random(len(arm)) < 0.01)


KINDS = (
    *(independent, wandering, slowly_wandering, stalling),
    *(queued, crowded, remixed, sampled, in_whole_ms),
)
