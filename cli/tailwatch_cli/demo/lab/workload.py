"""A model with the dependencies of real ones. It is served as a model.py, so it needs only NumPy.

`model.json` beside it says what it costs. `knobs.json`, one folder up, is read for each batch, as
feature flags would be. Work is real arithmetic, measured out in CPU time so that it costs the same
on any machine.
"""

import fcntl
import json
import mmap
import os
import random
import tempfile
import time
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

# The columns of `x`: how long the row's path through the model is, how many scores it asks for,
# and which of the kernels that are compiled on first use it needs.
PATH_MS, SCORES, KERNEL, COLUMNS = 0, 1, 2, 8
ROW_MS = 0.25
WEIGHTS, LOCK, INDEX = "weights-", "vocabulary.lock", "index.bin"
INDEX_PAGES = 256

Tensors = dict[str, Any]

_LAYER = np.full((96, 96), 0.01, np.float32)


def work(ms: float) -> None:
    until_s = time.thread_time() + ms / 1000
    while time.thread_time() < until_s:
        np.tanh(_LAYER @ _LAYER)


class Model:
    inputs: ClassVar = {"x": ("FP32", [-1, COLUMNS]), "history": ("FP32", [-1, 2])}
    outputs: ClassVar = {"scores": ("FP32", [-1, -1])}
    batchable = True

    def __init__(self, folder: Path = Path(__file__).parent) -> None:
        self._home = folder.parent
        self._costs = json.loads((folder / "model.json").read_text())
        self._knobs = self._read_knobs()
        self._lock = (self._home / LOCK).open()
        self._compiled: set[int] | None = set() if "compile_ms" in self._knobs else None
        self._scores = np.random.default_rng(0).random(1 << 21, np.float32)
        self._weights = self._map_weights() if self._costs["weights_bytes"] else None
        self._table = b"\1" * self._costs["table_bytes"]
        self._page = mmap.mmap(-1, mmap.PAGESIZE)
        self._index = None
        if self._costs["reads"]:
            self._index = os.open(self._home / INDEX, os.O_RDONLY | os.O_DIRECT)

    def preprocess(self, tensors: Tensors) -> Tensors:
        self._knobs = self._read_knobs()
        work(self._extra_ms("preprocess_work_ms"))
        return tensors

    def predict(self, tensors: Tensors) -> Tensors:
        x, costs = tensors["x"], self._costs
        fcntl.flock(self._lock, fcntl.LOCK_SH)
        fcntl.flock(self._lock, fcntl.LOCK_UN)
        if self._compiled is not None:
            new = set(x[:, KERNEL].astype(int).tolist()) - self._compiled
            self._compiled |= new
            work(len(new) * self._knobs.get("compile_ms", 0))
        if self._index is not None and not self._knobs.get("off_disk"):
            for _ in range(costs["reads"]):
                os.preadv(self._index, [self._page], random.randrange(INDEX_PAGES) * mmap.PAGESIZE)
        if self._weights:
            self._weights.find(b"\0")
        self._table.find(b"\0")
        work(costs["work_ms"] + ROW_MS * (len(x) - 1) + float(x[:, PATH_MS].sum()))
        if random.random() < costs["detour_ratio"]:
            work(costs["detour_ms"])
        self._sleep(costs["device_ms"] + self._extra_ms("model_sleep_ms"))
        count = max(1, int(x[:, SCORES].max()) // len(x))
        return {"scores": self._scores[: len(x) * count].reshape(len(x), count)}

    def postprocess(self, tensors: Tensors) -> Tensors:
        self._sleep(self._extra_ms("postprocess_sleep_ms"))
        return tensors

    def _extra_ms(self, knob: str) -> float:
        return self._knobs.get(knob, 0) if random.random() < self._knobs.get("ratio", 1) else 0

    def _sleep(self, ms: float) -> None:
        if ms:
            time.sleep(ms / 1000)

    def _read_knobs(self) -> dict[str, float]:
        return dict(json.loads((self._home / "knobs.json").read_text()))

    def _map_weights(self) -> mmap.mmap:
        """A copy of its own: the kernel evicts on request only pages that no other has mapped."""
        with tempfile.NamedTemporaryFile(prefix=WEIGHTS, dir=self._home, buffering=0) as file:
            for _ in range(self._costs["weights_bytes"] // mmap.PAGESIZE):
                file.write(b"\1" * mmap.PAGESIZE)
            os.fsync(file.fileno())
            weights = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        weights.madvise(mmap.MADV_RANDOM)
        return weights
