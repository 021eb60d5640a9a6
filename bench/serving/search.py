"""Loads a running server, and finds its highest rate in few steps."""

import itertools
import math
import sys

from tailwatch_cli import traffic

SLO_MS = 20
CONNECTIONS = 2000
LIGHT_PER_S = 200
LOWEST_PER_S = 50
RAMP_S = 0.15  # Not counted: the server wakes from idle.
STRIDE, PRECISION = 1.25, 1.05
_seeds = itertools.count()


class Prober:
    def __init__(self, url, bodies, step_s):
        self.url, self.bodies, self.step_s = url, bodies, step_s
        self.generator_limited = False  # At the lowest rate that has failed.
        self._failed_per_s = math.inf

    def offer(self, rate_per_s, seconds, pool=0):
        schedule = traffic.poisson(rate_per_s, seconds, next(_seeds))
        load = traffic.measure(self.url, self.bodies, schedule, 0.5, CONNECTIONS, pool)
        traffic.measure(self.url, self.bodies, [0], 30)  # Ends when any backlog has.
        return load

    def saturate(self, count, callers):
        """Each caller waits for its reply."""
        return traffic.measure(self.url, self.bodies, [0] * count, 60, callers)

    def throughput(self):
        """A warm-up, and a first guess."""
        rate_per_s = 500
        for _ in range(2):
            count = max(128, round(0.4 * rate_per_s))
            load = self.saturate(count, 64)
            rate_per_s = 1000 * count / max(sample.latency_ms for sample in load.samples)
        return rate_per_s

    def median_ms(self):
        return self.offer(LIGHT_PER_S, 2 * self.step_s).percentile_ms(50)

    def holds(self, rate_per_s, steps=1):
        """Machines pause, so a near miss or a run in which the generator lagged is repeated."""
        for _ in range(2):
            pool = round(rate_per_s * SLO_MS / 1000)
            load = self.offer(rate_per_s, RAMP_S + steps * self.step_s, pool).between(RAMP_S)
            good_ratio = load.answered_within(SLO_MS) / len(load.samples)
            lag = ", but the generator lagged" * load.generator_limited
            print(f"    {rate_per_s:8,.0f}/s: {good_ratio:.1%} in time{lag}", file=sys.stderr)
            if good_ratio >= 0.99:
                return True
            if good_ratio < 0.8 and not load.generator_limited:
                break
        if rate_per_s < self._failed_per_s:
            self._failed_per_s, self.generator_limited = rate_per_s, load.generator_limited
        return False

    def highest_rate(self, to_beat_per_s=0):
        """The highest rate with p99 within the SLO, or 0 if that is not above `to_beat_per_s`."""
        floor = max(LOWEST_PER_S, to_beat_per_s * PRECISION)
        low, high, rate, stride = 0, math.inf, max(floor, 0.7 * self.throughput()), STRIDE
        while high > max(low * PRECISION, floor):
            low, high = (rate, high) if self.holds(rate) else (low, rate)
            if not low:
                rate, stride = max(floor, high / stride), stride * 1.2
            else:
                rate = low * STRIDE if high == math.inf else math.sqrt(low * high)
        # A short step can pass by luck, so the rate must also hold for twice as long.
        stride = PRECISION
        while low >= floor and not self.holds(low, steps=2):
            low, stride = low / stride, stride * PRECISION
        return low if low >= floor else 0
