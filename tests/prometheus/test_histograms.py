"""Latency histograms give the right counts, honest durations, and pages only with cause."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.exporter.otlp.proto.common.metrics_encoder import encode_metrics
from opentelemetry.sdk.metrics import Histogram as SdkHistogram
from opentelemetry.sdk.metrics import MeterProvider, view
from opentelemetry.sdk.metrics.export import AggregationTemporality, InMemoryMetricReader

from tailwatch.config.scrape import Histogram as Configured
from tailwatch_analyzer.detection.detector import Detector
from tailwatch_analyzer.detection.excursion import Phase
from tailwatch_analyzer.detection.sampling import of_requests
from tailwatch_analyzer.histograms.follower import HistogramFollower
from tailwatch_analyzer.histograms.series import Interval, counts_of
from tailwatch_analyzer.histograms.spread import MOST_ROWS, spread
from tailwatch_analyzer.percentiles import percentiles
from tailwatch_store.engine import query
from tailwatch_store.schema import BUCKETS
from tests.analyzer.feeding import slos_of
from tests.prometheus.fleet import Histogram, Scraped, Store, Vllm, ns
from tests.support import otlp


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path)


def follow(store, done_seq=0, traced=(), configured=()):
    """All that is stored, after a follower has caught up."""
    follower = HistogramFollower(store.telemetry, done_seq, configured)
    if traced:
        ends_ns = {"end_ns": [ns(second) for second in traced], "weight": [1.0] * len(traced)}
        names = {"environment": [""] * len(traced), "service": ["api"] * len(traced)}
        follower.coverage.note_traced(pa.table(names | ends_ns))
    while follower.step(store.telemetry.metrics.position()) or follower.behind:
        pass
    return query("FROM buckets", BUCKETS, store.telemetry.buckets.files()).to_pandas()


def point(start_s, second, count, name="http.server.request.duration", delta=False, **labels):
    fields = {
        "start_time_unix_nano": ns(start_s),
        "time_unix_nano": ns(second),
        "count": count,
        "explicit_bounds": [1],
        "bucket_counts": [count, 0],
        "attributes": otlp.pairs({key.replace("_", "."): value for key, value in labels.items()}),
    }
    data = {"data_points": [fields], "aggregation_temporality": 1 if delta else 2}
    return otlp.metrics({"name": name, "histogram": data}, service="api")


COUNTS = {
    "an old series starts from its first point": ([point(-999, 0, 500), point(-999, 9, 507)], 7),
    "a young one from its start": ([point(-60, 0, 5), point(-60, 60, 12)], 12),
    "a restart that outruns the old count": ([point(-999, 0, 5), point(3, 9, 40)], 40),
    "a reset under the same start": ([point(-999, 0, 50), point(-999, 9, 4)], 4),
    "a point that was overtaken": ([point(0, 9, 9), point(0, 5, 5), point(0, 12, 12)], 12),
    "two workers share a series": (
        [point(0, 9, 9), point(9, 10, 3), point(0, 19, 11), point(9, 20, 4)],
        15,
    ),
    "deltas": ([point(0, 9, 4, delta=True), point(9, 18, 4, delta=True)], 8),
    "a day's silence": ([point(-999, 0, 5), point(-999, 86400, 900), point(-999, 86409, 901)], 1),
    "old and new names count once": (
        [otlp.merged(point(0, 9, 6, "http.server.duration"), point(0, 9, 6))],
        6,
    ),
    "HTTP and RPC both count": ([point(0, 9, 6), point(0, 9, 2, "rpc.server.duration")], 8),
    "probes": ([point(0, 9, 6, http_route="/healthz"), point(0, 9, 2, http_route="/p")], 2),
    "another histogram": ([point(0, 9, 6, "db.client.operation.duration")], 0),
}


@pytest.mark.parametrize(("exports", "requests"), COUNTS.values(), ids=COUNTS)
def test_counts(store, exports, requests):
    store.add(*exports)
    assert follow(store)["weight"].sum() == requests


@pytest.mark.parametrize("starts_s", [(10, 20, 30), (10, 10, 10)])
def test_a_point_that_starts_at_its_own_time_is_no_lifetime_total(store, starts_s):
    for start_s, second, count in zip(starts_s, (10, 20, 30), (5000, 5007, 5010), strict=True):
        store.add(point(start_s, second, count))
    assert follow(store)["weight"].sum() == 10


SECONDS = range(10, 300)
TRACED = {  # The seconds in which traced requests ended, and what is left of the 2,900.
    "all are traced": ([*SECONDS] * 10, 0),
    "a sample is": ([*SECONDS][::10], 2900 - 29),
    "one of two replicas is": ([*SECONDS] * 5, 1450),
    "tracing is turned on half way": ([*range(150, 300)] * 10, 1400),
    "an old log was imported": ([-(10**7)] * 5000, 2900),
}


@pytest.mark.parametrize(("traced", "left"), TRACED.values(), ids=TRACED)
def test_histograms_stand_for_the_requests_that_traces_do_not(store, traced, left):
    for second in range(10, 301, 10):
        store.add(point(0, second, (second - 10) * 10))
    assert follow(store, traced=traced)["weight"].sum() == pytest.approx(left, abs=150)


def test_traced_requests_are_not_counted_again_after_a_pause(store):
    for second, count in ((10, 0), (70, 200), (130, 400), (800, 400), (860, 400)):
        store.add(point(0, second, count))
    assert follow(store, traced=[*range(15, 65), *range(75, 125)] * 4).empty


def test_configured_names_are_used(store):
    store.add(point(0, 9, 6), point(0, 9, 2, "score_ms", http_response_status_code=503))
    rows = follow(store, configured=[Configured(name="score_ms", unit="ms")])
    assert rows["weight"].sum() == 2
    assert rows["failed"].all() and rows["duration_ms"].max() <= 1


def test_restarts_from_any_earlier_place_lose_and_double_nothing(store):
    random, target, server = np.random.default_rng(0), Scraped(), Vllm()
    store.add(target.export(server.page(), 0))
    for scrape in range(1, 9):
        store.add(target.export(server.serve(random.lognormal(0, 1, 100)), 5 * scrape))
        rows = follow(store, done_seq=int(random.integers(0, scrape + 1)))
        assert rows["weight"].sum() == 100 * scrape
    assert (rows["end_ns"] // 10**9).nunique() == 40


def test_a_series_that_appears_between_scrapes_counts_from_its_first_request(store):
    target, errors = Scraped(), Histogram("http_request_duration_seconds", labels='status="5xx"')
    errors.observe([0.1, 0.2])
    store.add(target.export("x 1", 0), target.export(errors.page(), 5))
    assert follow(store).query("failed")["weight"].sum() == 2


@pytest.mark.parametrize("temporality", list(AggregationTemporality)[1:])
@pytest.mark.parametrize("exponential", [True, False])
def test_the_real_sdk(store, temporality, exponential):
    kinds = {SdkHistogram: view.ExponentialBucketHistogramAggregation()} if exponential else {}
    reader = InMemoryMetricReader({SdkHistogram: temporality}, kinds)
    meter = MeterProvider([reader], shutdown_on_exit=False).get_meter("test")
    histogram = meter.create_histogram("http.server.duration", unit="ms")
    random, sent = np.random.default_rng(0), []
    for sigma in (0.001, 0.1, 0.5, 0.5, 0.5, 0.5):  # The exponential one's scale falls.
        for ms in random.lognormal(4, sigma, 400):
            histogram.record(ms)
            sent.append(ms)
        store.add(encode_metrics(reader.get_metrics_data()))
    rows = follow(store)
    assert rows["weight"].sum() == len(sent)
    found = percentiles(rows["duration_ms"], rows["weight"], [50, 90, 99])
    assert found == pytest.approx(
        np.percentile(sent, [50, 90, 99]), rel=0.1 if exponential else 0.35
    )


def test_a_quick_service_in_a_wide_bucket_is_shown_as_quick(store):
    target, server = Scraped(), Vllm()
    store.add(*(target.export(server.serve(np.full(200, 0.02)), 5 * i) for i in range(4)))
    assert follow(store)["duration_ms"].between(10, 30).all()


def usual(random, _replica, _second, count):
    return random.lognormal(np.log(0.02), 0.2, count)


def with_strays(random, replica, second, count):
    strays = (random.random(count) < 0.003) & (second // 100 % 2 == 1)
    return np.where(strays, random.uniform(30, 60, count), usual(random, replica, second, count))


def one_pause(random, replica, second, count):
    return usual(random, replica, second, count) + (2 if 400 <= second < 402 else 0)


def slow_from(onset_s, replicas, seconds):
    return lambda random, replica, second, count: (
        usual(random, replica, second, count)
        + (seconds if second >= onset_s and replica in replicas else 0)
    )


PAGES = {  # Durations, the SLO, the scrape interval, and whether it pages.
    "an SLO inside the first bucket": (usual, {99: 50}, 5, False),
    "creeping over a bound": (
        lambda r, _, s, n: r.normal(0.29 + s / 3e4, 0.005, n),
        {99: 400},
        15,
        False,
    ),
    "rare strays": (with_strays, {50: 40}, 5, False),
    "one pause, every 15 s": (one_pause, {}, 15, False),
    "one pause, every minute": (one_pause, {}, 60, False),
    "slow within the first bucket": (slow_from(300, (0, 1, 2), 0.15), {}, 5, True),
    "one slow replica, every minute": (slow_from(300, (1,), 2), {}, 60, True),
}


@pytest.mark.parametrize(("durations", "slo", "interval_s", "pages"), PAGES.values(), ids=PAGES)
def test_pages(store, monkeypatch, durations, slo, interval_s, pages):
    random, exports = np.random.default_rng(0), []
    fleet = [(Scraped(address=f"10.0.0.{i}:80"), Vllm(stages=False)) for i in range(3)]
    length_s = 720 if interval_s > 5 else 420
    for end_s in range(0, length_s, interval_s):
        for replica, (target, server) in enumerate(fleet):
            at_s = end_s + replica * interval_s // 3
            seconds = range(at_s - interval_s, at_s)
            served = np.concatenate([durations(random, replica, each, 20) for each in seconds])
            exports.append(target.export(server.serve(served), at_s))
    store.add(*exports)
    points_a_step = 1 if interval_s == 60 else 25
    monkeypatch.setattr("tailwatch_analyzer.histograms.follower.MOST_POINTS", points_a_step)
    monkeypatch.setattr(store.telemetry.buckets, "append", lambda *_: None)
    follower, detector = (
        HistogramFollower(store.telemetry, 0),
        Detector(slos_of("llm", slo), {}, 0),
    )
    alerts = {}
    while not follower.done_seq or follower.behind:
        if rows := follower.step(store.telemetry.metrics.position()):
            moved = detector.observe(
                of_requests(rows, detector.promises), max(rows["end_ns"].to_pylist()) // 10**9
            )
            alerts |= {each.key: each for each in moved if each.phase is Phase.ALERT}
    assert bool(alerts) == pages
    assert not any(each.ended for each in alerts.values())


STREAMS = {
    "long answers": ({"tokens": 2000}, set()),
    "a late first token": ({"first_s": 0.8}, {"first_token"}),
    "slow tokens": ({"each_s": 0.1}, {"per_token"}),
}


@pytest.mark.parametrize(("change", "broken"), STREAMS.values(), ids=STREAMS)
def test_an_llm_is_judged_by_its_token_times(store, change, broken):
    random, target = np.random.default_rng(0), Scraped()
    whole = Histogram("vllm:e2e_request_latency_seconds")
    first = Histogram("vllm:time_to_first_token_seconds", (0.05, 0.1, 0.25, 0.5, 1, 2.5))
    each = Histogram("vllm:inter_token_latency_seconds", (0.01, 0.025, 0.05, 0.075, 0.1, 0.2))

    def page(tokens=100, first_s=0.1, each_s=0.02):
        spread = random.lognormal(0, 0.2, 50)
        whole.observe(spread * (first_s + tokens * each_s))
        first.observe(spread * first_s)
        each.observe(np.repeat(spread * each_s, tokens))
        return whole.page() + first.page() + each.page()

    store.add(*(target.export(page(**change if s > 90 else {}), s) for s in range(0, 130, 5)))
    rows = HistogramFollower(store.telemetry, 0).step(store.telemetry.metrics.position())
    detector = Detector([], {}, 0)
    moved = detector.observe(of_requests(rows, detector.promises), ns(130) // 10**9)
    assert {each.signal.measure for each in moved if each.phase is Phase.ALERT} == broken
    stored = store.telemetry.buckets.snapshot().paths()
    assert pq.read_table(stored)["weight"].to_numpy().sum() == pytest.approx(25 * 50)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    st.lists(st.floats(), max_size=6).map(sorted),
    st.lists(st.integers(0, 2**40), min_size=7, max_size=7),
    st.none() | st.floats(allow_nan=False, allow_infinity=False),
    st.none() | st.tuples(st.integers(-12, 22), st.integers(-(2**31), 2**31 - 1)),
    st.integers(0, 900 * 10**9),
)
def test_any_point_gives_whole_requests_in_its_interval(
    bounds, counts, total, exponential, span_ns
):
    row = {"type": "histogram", "bounds": bounds, "bucket_counts": counts[: len(bounds) + 1]}
    requests = sum(row["bucket_counts"])
    if exponential:
        row = {"type": "exponential_histogram", "zero_count": counts[0], "positive_counts": counts}
        row["scale"], row["positive_offset"] = exponential
        requests = sum(counts) + counts[0]
    found = counts_of(row | {"sum": total, "count": requests}, 1000)
    if found and requests:
        cells = spread(Interval(ns(0), ns(0) + span_ns, found), {})
        assert cells.weight.sum() == requests and len(cells.weight) <= MOST_ROWS
        assert (cells.weight % 1 == 0).all()
        assert ((ns(0) <= cells.end_ns) & (cells.end_ns <= ns(0) + span_ns)).all()
        for ms in (cells.duration_ms, cells.level_ms):
            assert ((ms >= 0) & (ms <= 86_400_001)).all()
