"""Sampling, counting and the replay record's format, on made-up requests and no clock."""

import base64
import json
import math
from collections import Counter

import numpy as np
import pytest
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from tailwatch import replay_record
from tailwatch.errors import UserError
from tailwatch.policy import Policy
from tailwatch.replay_record import ARRIVALS, BATCHES, TEXTS, Chunk, Setting
from tailwatch_collector.otlp.limits import MAX_DETAIL_BYTES
from tailwatch_server.telemetry.exposition import Page
from tailwatch_server.telemetry.facts import Record, ReplicaStatus, Status
from tailwatch_server.telemetry.recorder import Recorder
from tailwatch_server.telemetry.sampling import SAVED_S

MS, S = 10**6, 10**9
BUDGET = Policy().telemetry


def recorder(**policy):
    status = Status(Policy(**policy), 7, [ReplicaStatus("r1", "1", None, True, 0, breaker="open")])
    return Recorder("fraud", lambda: status)


def ended(at_ns, latency_ms, failure=None, **fields):
    began_ns = at_ns - round(latency_ms * MS)
    status = fields.pop("status", 503 if failure else 200)
    return Record(began_ns, began_ns, began_ns, at_ns, status, failure, "1", **fields)


def sample(windows):
    """Fold each list of (latency, failure), 40 ms apart. Give each trace and its weight."""
    model, reports = recorder(), []
    for index, requests in enumerate(windows):
        now_ns = 100 * S + index * 40 * MS
        for latency_ms, failure in requests:
            model.request(ended(now_ns, latency_ms, failure))
        model.fold(now_ns, lambda report: not reports.append(report))
    return [
        ((record.ended_ns - record.began_ns) / MS, record.failure, 1 / chance)
        for report in reports
        for records, chance in report.sampled
        for record in records
    ]


@pytest.mark.parametrize("seed", range(3))
def test_weights_restore_counts_and_percentiles_and_rare_requests_are_all_kept(seed):
    chance = np.random.default_rng(seed)
    latencies_ms = chance.lognormal(0, 0.3, (100, 800))
    latencies_ms[chance.random(latencies_ms.shape) < 0.015] *= 30
    failures = np.where(chance.random(latencies_ms.shape) < 0.003, "expired", None)
    kept = sample(map(zip, latencies_ms.tolist(), failures.tolist()))
    kept_ms, kept_failures, weights = map(np.array, zip(*kept, strict=True))
    assert len(kept) < 0.08 * latencies_ms.size
    assert weights.sum() == pytest.approx(latencies_ms.size)
    assert (kept_failures == "expired").sum() == (failures == "expired").sum()
    assert (kept_ms > 5).sum() == (latencies_ms > 5).sum()
    points = [50, 90, 99, 99.9]
    estimates = np.percentile(kept_ms, points, weights=weights, method="inverted_cdf")
    assert estimates == pytest.approx(np.percentile(latencies_ms, points), rel=0.02)


@pytest.mark.parametrize("failure", [None, "queue_full"])
def test_the_cost_is_bounded_when_every_request_is_slow_or_fails(failure):
    flood = [(500 + index / 10, failure) for index in range(1000)]
    kept = sample([[(1, None)] * 10, *[[*flood, (2, "replica_lost")]] * 100])
    assert len(kept) < (4 + SAVED_S) * BUDGET.slow_traces_per_s + 100
    counts = Counter()
    for _, reason, weight in kept[10:]:
        counts[reason] += weight
    assert counts == pytest.approx({failure: 100_000, "replica_lost": 100})
    assert sum(latency_ms == flood[-1][0] for latency_ms, *_ in kept) == 100


def test_light_traffic_is_not_sampled():
    assert [weight for *_, weight in sample([[(1, None)] * 15] * 100)] == [1] * 1500


def scrape(model, now_ns):
    model.fold(now_ns, None)
    page = generate_latest(Page([model], now_ns)).decode()
    return {
        (
            s.name.removeprefix("tailwatch_serve_"),
            *sorted({*s.labels.values()} - {"fraud"}),
        ): s.value
        for family in text_string_to_metric_families(page)
        for s in family.samples
    }


def test_metrics_begin_at_zero_and_only_a_timely_answer_of_the_model_complies():
    model = recorder(deadline_ms=10)
    page = scrape(model, S)
    assert page["requests_total", "1", "queue_full"] == 0
    assert page["request_duration_seconds_count", "1"] == 0
    assert page["queue_depth",] == 7 and page["replica_breaker", "1", "open", "r1"] == 1
    assert math.isnan(page["sla_compliance_ratio",])
    met = [ended(S, 10), ended(S, 40, timeout_ns=50 * MS)]
    missed = [ended(S, 11), ended(S, 1, "queue_full"), ended(S, 1, fallback="model")]
    for record in [*met, *missed, ended(S, 1, status=400)]:
        model.request(record)
    page = scrape(model, S)
    assert page["sla_compliance_ratio",] == 0.4
    assert page["request_duration_seconds_bucket", "0.01", "1"] == 1
    assert page["request_duration_seconds_sum", "1"] == pytest.approx(0.061)
    outcomes = {key[2]: n for key, n in page.items() if key[0] == "requests_total" and n}
    assert outcomes == {"answered": 3, "queue_full": 1, "fallback": 1, "bad_request": 1}
    model.request(ended(70 * S, 1))
    assert scrape(model, 70 * S)["sla_compliance_ratio",] == 1


def test_a_replay_record_that_does_not_compress_still_fits_and_survives():
    chance, names = np.random.default_rng(0), ["a", "b"]
    arrivals, batches = (
        {name: chance.integers(0, 2 if name in TEXTS else 2**62, count) for name in columns}
        for columns, count in ((ARRIVALS, 3 * replay_record.MAX_ROWS), (BATCHES, 12_000))
    )
    first = Chunk("run", 5, 0, Setting(Policy().model_dump_json(), ("r1",)), names, b"", b"")
    stored = [
        json.dumps({replay_record.DATA: base64.b64encode(data).decode()})
        for *_, data in replay_record.write(first, arrivals, batches)
    ]
    assert max(map(len, stored)) < 0.8 * MAX_DETAIL_BYTES
    (recording,) = replay_record.read([*reversed(stored), stored[0]])
    assert (recording.lost_chunks, recording.settings) == (0, [(0, first.setting)])
    for read, written in ((recording.arrivals, arrivals), (recording.batches, batches)):
        order = np.argsort(written["unix_us"])
        for name, column in written.items():
            expected = np.array(names)[column] if name in TEXTS else column
            assert read[name].tolist() == expected[order].tolist()
    assert replay_record.read(stored[::2])[0].lost_chunks == 1
    with pytest.raises(UserError, match="shortens attributes"):
        replay_record.read([stored[0][:1000] + '"}'])
