"""A service's callers: traffic that never stops, and whose rate and content can change."""

import itertools
import math
import random
import threading
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from tailwatch_cli import traffic
from tailwatch_cli.demo.lab.workload import COLUMNS, KERNEL, PATH_MS, SCORES

REGULARS, KERNELS = 20, 200
SWING, SWING_S = 0.15, 170  # The usual rate wanders by this much, with this period.
MOST_SAMPLES = 200_000


@dataclass(frozen=True)
class Oddity:
    """What sets a share of the requests apart."""

    ratio: float = 0
    rows: int = 0
    path_ms: float = 0
    scores: int = 1


@dataclass(frozen=True)
class Rush:
    """Callers who send about what the service can do, and ease off once `backlog` are waiting."""

    capacity_per_s: float
    backlog: float


class Caller:
    def __init__(self, url: str, rate_per_s: float, stranger_ratio: float, seed: int) -> None:
        self.stranger_ratio = stranger_ratio  # Requests whose feature key has not been seen.
        self.oddity = Oddity()
        self.rush: Rush | None = None
        self.rate_per_s = rate_per_s
        self._random = random.Random(seed)
        self._samples: deque[tuple[float, float, int]] = deque(maxlen=MOST_SAMPLES)
        self._strangers = itertools.count(REGULARS)
        self._waiting, self._closing = 0, False
        self._started_unix_s = time.time()
        self._thread = threading.Thread(target=self._run, args=(url,), daemon=True)
        self._thread.start()

    def load(self, from_unix_s: float, to_unix_s: float) -> traffic.Load:
        """The requests that were due in that time and have ended."""
        samples = sorted(map(traffic.Sample._make, self._samples.copy()))
        whole = traffic.Load(self._started_unix_s, samples)
        return whole.between(from_unix_s - whole.started_unix_s, to_unix_s - whole.started_unix_s)

    def close(self) -> None:
        self._closing = True
        self._thread.join()

    def _run(self, url: str) -> None:
        for sample in traffic.Generator(url, self._body).run(self._arrivals_s()):
            self._samples.append((*sample,))  # The garbage collector passes over a plain tuple.
            self._waiting -= 1

    def _arrivals_s(self) -> Iterator[float]:
        at_s, phase = 0.0, self._random.uniform(0, math.tau)
        while not self._closing:
            if rush := self.rush:
                rate_per_s = rush.capacity_per_s * (1.4 if self._waiting < rush.backlog else 0.7)
            else:
                swing = SWING * math.sin(phase + math.tau * at_s / SWING_S)
                rate_per_s = self.rate_per_s * (1 + swing)
            at_s += self._random.expovariate(rate_per_s)
            yield at_s
            self._waiting += 1

    def _body(self) -> bytes:
        """Every number has the same width, so only more rows make a larger body."""
        draw = self._random
        odd = self.oddity if draw.random() < self.oddity.ratio else Oddity()
        rows = odd.rows or draw.choice((1, 1, 1, 1, 2, 3))
        row = [draw.random() for _ in range(COLUMNS)]
        row[PATH_MS], row[SCORES] = odd.path_ms / rows, odd.scores
        row[KERNEL] = draw.randrange(KERNELS)
        is_stranger = draw.random() < self.stranger_ratio
        key = next(self._strangers) if is_stranger else draw.randrange(REGULARS)
        data = ",".join([",".join(f"{value:.4e}" for value in row)] * rows)
        tensor = f'{{"name":"x","datatype":"FP32","shape":[{rows},{COLUMNS}],"data":[{data}]}}'
        return f'{{"parameters":{{"feature_key":"{key:09d}"}},"inputs":[{tensor}]}}'.encode()
