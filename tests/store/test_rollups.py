import random
import sys
import time
from subprocess import PIPE

import numpy as np
import pyarrow as pa
import pytest

from tailwatch.conventions import NS_PER_S
from tailwatch_analyzer.api.ranges import step_from
from tailwatch_analyzer.percentiles import latency_of, percentiles
from tailwatch_store import rollups
from tailwatch_store.queries import Window, explore
from tailwatch_store.queries.latency import finest_step_ns, latency_bins
from tailwatch_store.rollups import HOUR_NS, MINUTE_NS
from tests.store.rows import THIS_HOUR_NS, ask, maintain, requests, roll_up
from tests.support.processes import running

DAY = Window(THIS_HOUR_NS - 24 * HOUR_NS, THIS_HOUR_NS - 1)


@pytest.mark.parametrize("seed", range(2))
def test_any_window_counts_late_rows_once_and_is_right_within_one_percent(
    telemetry, monkeypatch, seed
):
    monkeypatch.setattr(rollups, "MOST_ROWS", 700)
    rng, stored = np.random.default_rng(seed), []
    for seq in range(1, 13):
        for table in (telemetry.requests, telemetry.buckets):
            ends_ns = THIS_HOUR_NS - rng.integers(3 * 3600, size=300) * NS_PER_S
            columns = {"weight": rng.choice([0.5, 1, 10], 300), "failed": rng.random(300) < 0.1}
            stored.append(requests(seq, ends_ns, rng.lognormal(2, 2, 300), **columns))
            table.append(stored[-1], seq)
        for rollup in telemetry.rollups:
            if rng.random() < 0.6:
                rollup.feed()
        maintain(telemetry)
    rows = pa.concat_tables(stored).to_pandas()
    for step_ns in (None, None, None, HOUR_NS, MINUTE_NS, 5 * MINUTE_NS, 7 * NS_PER_S):
        from_ns = THIS_HOUR_NS - int(rng.integers(3600, 3 * 3600)) * NS_PER_S
        from_ns -= from_ns % (step_ns or 1)
        window = Window(from_ns, THIS_HOUR_NS - int(rng.integers(1800)) * NS_PER_S)
        bins = latency_bins(telemetry, window, step_ns).to_pandas()
        inside = rows[rows.end_ns.between(*window)]
        steps = (inside.end_ns - from_ns) // (step_ns or 2**62)
        assert dict(bins.groupby("step").weight.sum()) == dict(inside.groupby(steps).weight.sum())
        assert dict(latency_of(bins)) == pytest.approx(dict(latency_of(inside)), rel=0.01)
        cells = explore.heatmap(telemetry, window, step_ns or MINUTE_NS).to_pandas()
        assert cells.errors.sum() == inside.weight[inside.failed].sum()
        quick = inside.weight[inside.duration_ms < explore.lower_ms(-3)]
        assert cells.requests[cells.row < -3].sum() == quick.sum()


def test_analysts_see_weighted_percentiles_before_and_after_the_rollup(folder, telemetry):
    durations_ms, weights = [1.0, 2, 3, 400], [50.0, 40, 9, 1]
    failed = [False, False, True, False]
    rows = requests(1, [DAY.from_ns] * 4, durations_ms, weight=weights, failed=failed)
    telemetry.requests.append(rows, 1)
    telemetry.buckets.append(requests(9, DAY.from_ns, 7, namespace="ml", weight=5.0), 9)
    expected = [(100, 9, *percentiles(durations_ms, weights, [50, 90, 99]), 4), (5, 0, 7, 7, 7, 5)]
    for _ in range(2):
        for view in ("latency_1m", "latency_1h"):
            columns = "count, errors, p50_ms, p90_ms, p99_ms, samples"
            found = ask(folder, telemetry, f"SELECT {columns} FROM {view} ORDER BY namespace")
            assert np.array(found) == pytest.approx(np.array(expected), rel=0.01)
        assert latency_bins(telemetry, DAY, service="ml/fraud")["weight"].to_pylist() == [5]
        roll_up(telemetry)


def test_absurd_values_do_not_stop_the_rollups(folder, telemetry):
    ends_ns = [1, 2**63 - 1, THIS_HOUR_NS, THIS_HOUR_NS]
    telemetry.requests.append(requests(1, ends_ns, [0, -1, np.inf, np.nan]), 1)
    roll_up(telemetry)
    assert ask(folder, telemetry, "SELECT sum(count) FROM latency_1h") == [(4,)]


def test_charts_fall_back_to_the_detail_that_is_left(telemetry):
    window = Window(DAY.from_ns, DAY.from_ns + 15 * MINUTE_NS)
    telemetry.requests.append(requests(1, [window.from_ns + 5] * 3), 1)
    roll_up(telemetry)
    for table, step_ns in (("requests", MINUTE_NS), ("requests_1m", HOUR_NS)):
        assert finest_step_ns(telemetry, window, NS_PER_S) < step_ns
        telemetry.tables[table].commit(removed=telemetry.tables[table].snapshot().files)
        assert finest_step_ns(telemetry, window, NS_PER_S) == step_ns
        assert latency_bins(telemetry, window._replace(to_ns=DAY.to_ns), step_ns).num_rows == 1


def test_steps_are_no_shorter_than_a_histograms_readings(telemetry):
    ends_ns = DAY.from_ns + np.arange(20) * 15 * NS_PER_S
    telemetry.buckets.append(requests(1, ends_ns, instance="a"), 1)
    window = Window(DAY.from_ns, DAY.from_ns + 5 * MINUTE_NS)
    assert step_from(finest_step_ns(telemetry, window, NS_PER_S, "fraud") / NS_PER_S) == 15
    assert finest_step_ns(telemetry, window, NS_PER_S, "another") == NS_PER_S


WRITER = """
import sys, pathlib
from tailwatch_store.folder import Folder
from tailwatch_store.queries import Telemetry
from tests.store.rows import *
telemetry = Telemetry(Folder(pathlib.Path(sys.argv[1])))
while True:
    seq = telemetry.requests.position() + 1
    telemetry.requests.append(requests(seq, THIS_HOUR_NS - np.arange(100) * 10**11), seq)
    roll_up(telemetry)
    maintain(telemetry)
    print(flush=True)
"""


@pytest.mark.parametrize("kills", [2, pytest.param(50, marks=pytest.mark.slow)])
def test_kills_neither_lose_nor_double_a_request(folder, telemetry, request, kills):
    rng, command = random.Random(kills), (sys.executable, "-c", WRITER, folder.root)
    totals = """SELECT (SELECT count(*) FROM requests), (SELECT sum(count) FROM latency_1m),
        (SELECT sum(count) FROM latency_1h)"""
    for _ in range(kills):
        with running(*command, stdout=PIPE, cwd=request.config.rootpath) as writer:
            assert writer.stdout.readline()
            [live] = ask(folder, telemetry, totals)
            assert len(set(live)) == 1
            time.sleep(rng.uniform(0, 0.4))
            writer.kill()
        assert ask(folder, telemetry, totals) == [(100 * telemetry.requests.position(),) * 3]
