"""Clustering many spikes, beside plain DBSCAN: python -m bench.patterns [SPIKES]"""

import multiprocessing
import resource
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
import psutil
from sklearn.cluster import DBSCAN
from sklearn.metrics import adjusted_rand_score

from tailwatch import api
from tailwatch_analyzer.moments import at_second
from tailwatch_analyzer.patterns.clustering import cells_of, cluster
from tailwatch_analyzer.patterns.filing import recluster, recount
from tailwatch_store.control.database import Control
from tailwatch_store.control.models import Cell
from tailwatch_store.folder import Folder
from tests.analyzer.spikes import explanation, filed, noisy_fingerprints

MOST_BYTES = 2 << 30  # A run is stopped there.
GROUP = {"environment": "", "service": "fraud", "kind": "unknown"}


def ours(points: np.ndarray) -> np.ndarray:
    cells, of_spike, weights = np.unique(cells_of(points), return_inverse=True, return_counts=True)
    return cluster("unknown", cells, weights)[of_spike]


def plain(points: np.ndarray) -> np.ndarray:
    return DBSCAN(eps=0.3, min_samples=5).fit_predict(points)


def measure(method, count: int) -> None:
    """In a process of its own. Memory is the peak's growth, the fingerprints included."""
    method(noisy_fingerprints(np.random.default_rng(0), 100)[0])
    before_kb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    points, faults = noisy_fingerprints(np.random.default_rng(0), count)
    started_s = time.process_time()
    labels = method(points)
    spent_s = time.process_time() - started_s
    grown_mb = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before_kb) / 1000
    score = adjusted_rand_score(faults[faults >= 0], labels[faults >= 0])
    print(
        f"{method.__name__}, {count:,} spikes: {spent_s:.2f} CPU-s, {grown_mb:.0f} MB, "
        f"adjusted Rand index {score:.3f}, {labels.max() + 1} patterns",
        flush=True,
    )


def apart(method, count: int) -> None:
    process = multiprocessing.get_context("fork").Process(target=measure, args=(method, count))
    process.start()
    watched = psutil.Process(process.pid)
    while process.is_alive():
        if watched.memory_info().rss > MOST_BYTES:
            print(f"{method.__name__}, {count:,} spikes: stopped at {MOST_BYTES >> 30} GB")
            process.kill()
            break
        process.join(0.1)
    process.join()


def stored(count: int) -> None:
    """All are of one service and kind, which is the worst case: others are clustered apart."""
    points, _ = noisy_fingerprints(np.random.default_rng(0), count)
    cells, of_spike, weights = np.unique(cells_of(points), return_inverse=True, return_counts=True)
    with tempfile.TemporaryDirectory() as folder:
        control = Control(Folder(Path(folder)))
        control.migrate()
        with control.write() as records:
            seen = dict.fromkeys(("first_seen", "last_seen"), at_second(0))
            records.session.add_all(
                Cell(number=number, spike_count=weight, title="Slow", **GROUP, **seen)
                for number, weight in zip(cells.tolist(), weights.tolist(), strict=True)
            )
            records.flush()
            records.session.connection().exec_driver_sql(
                """
                INSERT INTO spikes (environment, service, services, started_at, ended_at,
                    last_data_at, summary, explanation, fingerprint, excursions, excess_request_s,
                    trouble_s, cell_id)
                SELECT '', 'fraud', '[]', at, at, at, '', '{}', '{}', '[]', 0, 0, value FROM (
                    SELECT value, datetime(1600000000 + key * 60, 'unixepoch') AS at
                    FROM json_each(?))
                """,
                (str((of_spike + 1).tolist()),),
            )

        def timed(what: str, work, times: int = 1) -> None:
            started_s = time.process_time()
            for turn in range(times):
                with control.write() as records:
                    work(records, turn)
            print(f"  {what}: {(time.process_time() - started_s) / times * 1000:,.0f} CPU-ms")

        def new_spike(records, turn):
            spike = filed(records, explanation(model=50), at_s=turn * 100)
            api.Pattern.model_validate(spike.pattern)

        print(f"In the store, {count:,} spikes in {len(cells):,} cells:")
        timed("cluster all", lambda records, _: recount(records, recluster(records, **GROUP)))
        timed("file a new spike, and read its pattern", new_spike, 10)
        again = explanation(model=70)
        timed("explain it anew", lambda records, _: filed(records, again, spike_id=count + 1), 10)
        tracemalloc.start()
        with control.write() as records:
            new_spike(records, 10)
        print(f"  memory to file a spike: {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB")
        tracemalloc.stop()


if __name__ == "__main__":
    spikes = int(sys.argv[1]) if sys.argv[1:] else 1_000_000
    for run in ((ours, 10_000), (ours, spikes), (plain, 10_000), (plain, 100_000)):
        apart(*run)
    stored(100)
    stored(spikes)
