"""Healthy latency, as a percentile of each step's requests would show it."""

import numpy as np

DAY_S = 86_400
START_S = 1_700_000_000


def healthy(seed, days, step_s=300, percentile=50):
    """Times and values. The seed picks the service: its seasons, traffic, tails and first hour."""
    rng = np.random.default_rng(seed)
    times = START_S + rng.integers(7 * 24) * 3600 + np.arange(0, int(days * DAY_S), step_s)
    count = len(times)
    daytime = 0.5 + 0.5 * np.sin(2 * np.pi * times / DAY_S + rng.uniform(0, 7))
    load = (0.2 + 0.8 * daytime) * np.where(times // DAY_S % 7 < 2, rng.uniform(0.4, 1), 1)
    for at in rng.integers(count, size=rng.poisson(2 * days)):  # Bursts of 5 to 30 minutes.
        load[at : at + max(rng.integers(300, 1800) // step_s, 1)] *= 1 + rng.exponential(0.3)
    wander, keep = np.zeros(count), np.exp(-step_s / 7200)
    for at, push in enumerate(rng.normal(0, 0.015 * np.sqrt(1 - keep**2), count)):
        wander[at] = keep * wander[at - 1] + push
    level = 40 * (1 + rng.uniform(0.1, 0.6) * load) * np.exp(wander)

    # The k-th of n uniform samples has a beta distribution. The requests' own is log-logistic.
    requests = np.maximum(rng.poisson(10 ** rng.uniform(2.5, 3.7) * load), 30)
    rank = np.ceil(requests * percentile / 100)
    share = rng.beta(rank, requests + 1 - rank)
    return times, level * (share / (1 - share)) ** rng.uniform(0.15, 0.35)
