"""How much longer a request rightly takes for its version, hardware, size and batch.

The model is ln(time) = level + an offset for each of its traits' classes. Offsets are learned only
from the differences between requests of the same period, so a slowdown of all of them never hides
in the offsets. A class that was never seen is judged like the nearest known size, or like the
commonest known name: what is new is measured against what is known.
"""

import math
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tailwatch_analyzer.detection.signals import CLASSES_PER_DOUBLING, Numbers, Samples, Trait

NAMED = (Trait.VERSION, Trait.HARDWARE)
LEAST_SAMPLES = 24  # In a period; fewer are kept until there are more.
DOUBT = 1  # A difference seen in n requests of a new class counts n / (n + DOUBT).
MEMORY = 5000  # Requests of a class.
MOST_CLASSES = 64
ROUNDS = 3  # Traits go together (long prompts, long answers), so each is fitted given the others.
NEGLIGIBLE_MS = 0.05  # Keeps the logarithm of a stage that often takes no time finite.


def log_ms(ms: Numbers) -> Numbers:
    return np.log(ms + NEGLIGIBLE_MS)


class _Classes:
    def __init__(self, trait: Trait) -> None:
        self.trait = trait
        self.known = np.zeros(0, np.int64)  # Sorted.
        self.offsets, self.counts = np.zeros(0), np.zeros(0)
        self.usual = 0.0  # The offset of the class that was the commonest of late.

    def offsets_of(self, classes: NDArray[np.int64]) -> Numbers:
        if not len(self.known):
            return np.zeros(len(classes))
        offsets: Numbers = np.interp(classes, self.known, self.offsets)
        if self.trait in NAMED:
            nearest = self.known[self.known.searchsorted(classes) % len(self.known)]
            return np.where(nearest == classes, offsets, self.usual)
        if self.trait is Trait.OUTPUT:  # An answer longer than any before takes time in proportion.
            offsets += np.maximum(classes - self.known[-1], 0) * math.log(2) / CLASSES_PER_DOUBLING
        return offsets

    def meet(self, classes: NDArray[np.int64]) -> None:
        """Give each of these distinct classes a place, and forget the rarest of too many."""
        known = np.union1d(self.known, classes)
        if len(known) == len(self.known):
            return
        counts = np.zeros(len(known))
        counts[known.searchsorted(self.known)] = self.counts
        merit = np.where(np.isin(known, classes), np.inf, counts)
        kept = np.sort(np.argsort(-merit)[: max(MOST_CLASSES, len(classes))])
        self.known, self.offsets = known[kept], self.offsets_of(known[kept])
        self.counts = counts[kept]


class Mix:
    def __init__(self) -> None:
        self._classes = [_Classes(trait) for trait in Trait]
        self._telling: list[_Classes] = []  # Those whose offsets may not be 0.
        self._waiting: list[Samples] = []

    def factors(self, traits: NDArray[np.int64]) -> Numbers | float:
        if not self._telling:
            return 1.0
        return np.exp(sum(each.offsets_of(traits[:, each.trait]) for each in self._telling))

    def credit(self, version: int, offset: float) -> None:
        """Enter a version as differing by this from how it has been judged so far."""
        versions = self._classes[Trait.VERSION]
        versions.meet(np.array([version]))
        versions.offsets[versions.known.searchsorted(version)] += offset
        self._find_telling()

    def learn(self, samples: Samples) -> None:
        self._waiting.append(samples)
        if sum(len(each.ms) for each in self._waiting) < LEAST_SAMPLES:
            return
        samples, self._waiting = Samples.joined(self._waiting), []
        lowest, highest = samples.traits.min(axis=0).tolist(), samples.traits.max(axis=0).tolist()
        varied = []
        for classes, low, high in zip(self._classes, lowest, highest, strict=True):
            if low != high or classes.known.tolist() != [low]:
                distinct, row = np.unique(samples.traits[:, classes.trait], return_inverse=True)
                classes.meet(distinct)
                varied.append((classes, classes.known.searchsorted(distinct), row))
        if varied:
            self._find_telling()
            self._fit(samples, varied)

    def _fit(
        self, samples: Samples, varied: list[tuple[_Classes, NDArray[np.intp], NDArray[np.intp]]]
    ) -> None:
        residual = log_ms(samples.ms) - np.log(self.factors(samples.traits))
        is_new = any(classes.counts[at].min() < LEAST_SAMPLES for classes, at, _ in varied)
        for _ in range(ROUNDS if is_new else 1):
            for classes, at, row in varied:
                seen, weight = np.bincount(row, samples.seen), np.bincount(row, samples.weight)
                level = np.bincount(row, residual * samples.weight) / weight
                evidence = classes.counts[at] + seen
                step = (level - np.average(level, weights=seen * evidence)) * seen
                step /= evidence + DOUBT
                classes.offsets[at] += step
                residual -= step[row]
        for classes, at, row in varied:
            seen = np.bincount(row, samples.seen)
            classes.counts[at] = np.minimum(classes.counts[at] + seen, MEMORY)
            classes.usual = float(classes.offsets[at[seen.argmax()]])

    def _find_telling(self) -> None:
        def tells(classes: _Classes) -> bool:
            counts_tokens = classes.trait is Trait.OUTPUT and classes.known.max(initial=0) > 0
            return counts_tokens or len(classes.known) > 1

        self._telling = list(filter(tells, self._classes))

    def dump(self) -> list[Any]:
        return [
            [each.known.tolist(), each.offsets.round(3).tolist(), each.counts.tolist(), each.usual]
            for each in self._classes
        ]

    @classmethod
    def load(cls, state: list[Any]) -> Self:
        mix = cls()
        for classes, (known, offsets, counts, usual) in zip(mix._classes, state, strict=True):
            classes.known, classes.usual = np.array(known, np.int64), usual
            classes.offsets, classes.counts = np.array(offsets, float), np.array(counts, float)
        mix._find_telling()
        return mix
