"""How long a batch would have taken, on one replica at one time.

It takes the excess of a batch that the same replica really ran at about that time, so a fault
stays with its replica and its moment. `curve` carries that excess over to another size.
"""

import itertools
from bisect import bisect
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tailwatch.conventions import NS_PER_S
from tailwatch.replay_record import Columns
from tailwatch_analyzer.replay.curve import fit

NEAR_NS = NS_PER_S
NEIGHBOURS = 32  # On each side.
# Routing avoids a slow replica, so silence after a slow batch is no sign of health, for this long.
AVOIDED_NS = 30 * NS_PER_S
SLOW_FACTOR = 2
STALL_FACTOR = 3  # Times both the usual time and the next batch's.
NO_STALL = -(1 << 62)
HEALTHY_FACTOR = 1.25
LAST_BATCHES = 1000  # Drawn from, for a version that did not run at the time.
DRAWS = 65_521


class Guess(NamedTuple):
    """One reading of what the record leaves open."""

    # Whether a slow batch was due to its moment, as in a pause, or to chance or its input. Then
    # any batch of that second may be the slow one, and more batches mean more slow ones.
    by_chance: bool
    growth: int  # Of time with size: 0 is the least that the record allows, and 2 the most.


class Track:
    """Batches in order of time."""

    def __init__(self, batches: Columns) -> None:
        at_ns, index = batches["at_ns"], np.arange(len(batches["at_ns"]))
        self.at_ns: list[int] = at_ns.tolist()
        self.values: list[int] = batches["values"].tolist()
        self.ns: list[int] = batches["service_ns"].tolist()
        # A stall, such as a pause, ends when it ends, however late a batch runs into it.
        slowness, done_ns = batches["slowness"], at_ns + batches["service_ns"]
        stalls = slowness > STALL_FACTOR * np.append(slowness[1:], np.inf)
        usual_ns = (batches["service_ns"] / slowness).astype(int)
        stall_ends_ns = np.where(stalls & (slowness > STALL_FACTOR), done_ns - usual_ns, NO_STALL)
        self.stall_ends_ns: list[int] = stall_ends_ns.tolist()
        borders_ns = np.maximum((at_ns[1:] + at_ns[:-1]) // 2, stall_ends_ns[:-1])
        self.borders_ns: list[int] = np.minimum(borders_ns, at_ns[1:]).tolist()
        first = np.maximum(np.searchsorted(at_ns, at_ns - NEAR_NS), index - NEIGHBOURS)
        after = np.minimum(np.searchsorted(at_ns, at_ns + NEAR_NS), index + NEIGHBOURS + 1)
        self.first_near: list[int] = first.tolist()
        self.count_near: list[int] = (after - first).tolist()


class ServiceTimes:
    """Of one version on one server. `batches` may begin long before `during_ns`."""

    def __init__(self, batches: Columns, during_ns: tuple[int, int]) -> None:
        batches = batches | {"values": np.maximum(batches["values"], 1)}
        at_ns, values, ns = batches["at_ns"], batches["values"], batches["service_ns"]
        owns = {name: batches["instance"] == name for name in sorted(set(batches["instance"]))}
        self.curve = fit([(values[own] * 1.0, ns[own] * 1.0) for own in owns.values()])
        self.largest_values = int(values.max())
        during = (during_ns[0] <= at_ns) & (at_ns <= during_ns[1])
        self.ran_then = bool(during.any())

        line = self.curve.lines[1]
        slowness = batches["slowness"] = ns / (line.fixed_ns + line.slope_ns * values)
        judged = during if self.ran_then else ~during
        means = {
            n: slowness[own & judged].mean() for n, own in owns.items() if (own & judged).any()
        }
        usual = sorted(means.values())[(len(means) - 1) // 2]
        ill = [name for name, mean in means.items() if mean > HEALTHY_FACTOR * usual]
        self._healthy = Track(rows(batches, ~np.isin(batches["instance"], ill)))
        self._tracks = {name: Track(rows(batches, own)) for name, own in owns.items()}

    def clock(self, guess: Guess, luck: np.random.Generator) -> Callable[[str, int, int], int]:
        """Nanoseconds, from an instance, the batch's values and the time.

        A replica of which nothing is known at that time is like the healthier ones.
        """
        (fixed_ns, slope_ns), power = (
            self.curve.lines[guess.growth],
            self.curve.powers[guess.growth],
        )
        tracks, healthy, by_chance = self._tracks, self._healthy, guess.by_chance
        draw = itertools.cycle(luck.random(DRAWS).tolist()).__next__

        def took_ns(instance: str, values: int, now_ns: int) -> int:
            track = tracks.get(instance, healthy)
            at = bisect(track.borders_ns, now_ns)
            away_ns = abs(track.at_ns[at] - now_ns)
            if away_ns > NEAR_NS:
                slow = track.ns[at] > SLOW_FACTOR * (fixed_ns + slope_ns * track.values[at])
                if slow and away_ns < AVOIDED_NS and track is not healthy and self.ran_then:
                    away_ns = 0
                else:
                    track, at = healthy, bisect(healthy.borders_ns, now_ns)
                    away_ns = abs(track.at_ns[at] - now_ns)
            if away_ns > 2 * NEAR_NS:
                if track.at_ns[at] > now_ns:
                    at += int(draw() * min(LAST_BATCHES, len(track.ns) - at))
                else:
                    at -= int(draw() * min(LAST_BATCHES, at + 1))
            elif by_chance:
                at = track.first_near[at] + int(draw() * track.count_near[at])
            elif track.at_ns[at] < now_ns < track.stall_ends_ns[at]:
                return track.stall_ends_ns[at] - now_ns + int(fixed_ns + slope_ns * values)
            if values == track.values[at]:
                return track.ns[at]
            usual_ns, then_ns = fixed_ns + slope_ns * values, fixed_ns + slope_ns * track.values[at]
            excess_ns, growth = track.ns[at] - then_ns, usual_ns / then_ns
            return int(usual_ns + excess_ns * (growth**power if excess_ns > 0 else growth))

        return took_ns


def rows(table: Columns, chosen: np.ndarray) -> Columns:
    return {name: column[chosen] for name, column in table.items()}
