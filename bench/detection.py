"""The detector on made-up traffic: the cost of a pass, and the false pages of a simulated week."""

import argparse
import time
from collections.abc import Iterator

import numpy as np
import orjson
import pyarrow as pa

from tailwatch.conventions import NS_PER_S
from tailwatch_analyzer.alerting.episodes import Episodes
from tailwatch_analyzer.alerting.vigils import drifts, silences
from tailwatch_analyzer.detection.detector import Detector
from tailwatch_analyzer.detection.sampling import of_requests

START_S = 1_800_000_000
DAY_S = 86400
EXPORT_S, BACKLOG_S = 5, 600


def requests(random, ends_s, service, sigma=0.3, slowness=1.0, rich=True) -> pa.Table:
    """A rich request has three stages, and a size that its time depends on."""
    count = len(ends_s)
    size = random.choice([1, 4, 16], count, p=[0.7, 0.2, 0.1]) if rich else np.ones(count)
    model_ms = 8 * size**0.7 * random.lognormal(0, sigma, count) * slowness
    columns = {"duration_ms": model_ms}
    if rich:
        missed = random.random(count) < 0.05
        stalled = random.random(count) < 0.002
        stages = {
            "model_ms": model_ms,
            "features_ms": np.where(missed, 20, 0.3) * random.lognormal(0, 0.5, count),
            "queue_ms": random.exponential(1, count) * slowness**2
            + stalled * 100 * random.pareto(1.5, count),
        }
        columns = stages | {"duration_ms": sum(stages.values()), "input_size": size}
    fixed = {"environment": "", "route": "/infer", "weight": 1.0}
    return pa.table(
        {name: pa.repeat(value, count) for name, value in fixed.items()}
        | columns
        | {"service": service, "failed": random.random(count) < 0.001}
        | {"end_ns": (ends_s * NS_PER_S).astype(np.int64)}
    )


def passes(services: int, rich: bool) -> None:
    random, detector = np.random.default_rng(0), Detector([], {}, START_S)
    names = pa.array([f"service-{number}" for number in range(services)])
    costs_s = []
    for now_s in range(START_S, START_S + 200, EXPORT_S):
        count = services * 20 * EXPORT_S
        ends_s = random.uniform(now_s - EXPORT_S, now_s, count)
        rows = requests(random, ends_s, names.take(random.integers(0, services, count)), rich=rich)
        began_s = time.process_time()
        detector.observe(of_requests(rows, detector.promises), now_s)
        costs_s.append(time.process_time() - began_s)
    began_s = time.process_time()
    saved = len(orjson.dumps(list(detector.take_changes(np.inf).values())))
    save_s = time.process_time() - began_s
    signals = sum(map(len, detector.services.values()))
    print(
        f"{services:,} {'rich' if rich else 'plain'} services, {signals:,} signals: "
        f"{np.mean(costs_s[-12:]):.2f} CPU-s a pass ({np.mean(costs_s[8:20]):.2f} while young); "
        f"saving all takes {save_s:.2f} CPU-s and {saved / 1e6:.1f} MB"
    )


def healthy_days(
    random, days: int, peak_rate: float, sigma: float
) -> Iterator[tuple[int, pa.Table]]:
    """Traffic has a day, a week and bursts; latency follows the load, wanders, and has hiccups."""
    second = np.arange(days * DAY_S)
    daily = 0.55 - 0.45 * np.cos(2 * np.pi * second / DAY_S)
    load = daily * np.where(second // DAY_S % 7 >= 5, 0.5, 1)
    for start in random.integers(0, len(second), days * 24):
        load[start : start + random.integers(5, 120)] *= random.uniform(1.5, 4)
    knots = np.arange(0, len(second) + 1800, 1800)
    wander = np.interp(second, knots, random.lognormal(0, 0.04, len(knots)))
    slowness = (1 + 0.4 * np.minimum(load, 1.5)) * wander
    for start in random.integers(0, len(second), days * 48):
        slowness[start : start + random.integers(1, 3)] *= random.uniform(2, 6)
    for start in range(0, len(second), BACKLOG_S):
        part = slice(start, start + BACKLOG_S)
        at = np.repeat(second[part], random.poisson(peak_rate * load[part]))
        ends_s = START_S + at + random.random(len(at))
        rows = requests(random, ends_s, pa.repeat("fraud", len(at)), sigma, slowness[at])
        yield START_S + start + BACKLOG_S, rows


def false_pages(days: int, peak_rate: float, sigma: float, seed: int) -> int:
    detector = Detector([], {}, START_S)
    episodes, pages, warnings = Episodes(detector.calls.connected), {}, {}
    for now_s, rows in healthy_days(np.random.default_rng(seed), days, peak_rate, sigma):
        moved = episodes.absorb(detector.observe(of_requests(rows, detector.promises), now_s))
        pages |= {episode: episode.alerts[0].key for episode in moved if episode.alerts}
        found = (*drifts(detector), *silences(detector, now_s, {}))
        warnings |= {(each.type, each.since_s): each.summary for each in found}
    print(
        f"{days} days, up to {peak_rate:g} requests a second, sigma {sigma}: "
        f"{len(pages)} pages, {len(warnings)} warnings",
        *pages.values(),
        *warnings.values(),
        sep="\n  ",
    )
    return len(pages) + len(warnings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["passes", "week"])
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if arguments.what == "passes":
        for services in (100, 1000):
            for rich in (False, True):
                passes(services, rich)
    else:
        for peak_rate, sigma in ((1, 0.3), (20, 1.0), (100, 0.3)):
            false_pages(7, peak_rate, sigma, arguments.seed)


if __name__ == "__main__":
    main()
