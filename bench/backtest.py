"""How fast `tailwatch backtest` is, at one and ten times the size, and what a watch costs live.

python bench/backtest.py [--series 20]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import orjson
import pandas as pd

from tailwatch_analyzer.detection.series import SeriesWatch

POINTS = 30 * 288  # A month of 5-minute steps.


def table(series):
    seconds = np.tile(1_700_000_000 + 300 * np.arange(POINTS), series)
    noise = np.random.default_rng(0).lognormal(0, 0.05, len(seconds))
    return pd.DataFrame(
        {
            "series": np.repeat([f"route-{at}" for at in range(series)], POINTS),
            "timestamp": pd.to_datetime(seconds, unit="s", utc=True),
            "value": (40 * (1 + 0.2 * np.sin(seconds * 2 * np.pi / 86_400)) * noise).round(2),
        }
    )


def command(path, points):
    program = Path(sys.executable).with_name("tailwatch")
    child = subprocess.Popen([program, "backtest", path], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit("backtest failed")
    cpu_s = usage.ru_utime + usage.ru_stime
    print(f"{path.suffix[1:]:8} {points:>10,} points {cpu_s:6.1f} CPU-s {points / cpu_s:>9,.0f}/s")


def live():
    points, watch = table(1), SeriesWatch()
    seconds = points.timestamp.dt.as_unit("s").astype("int64").tolist()
    start_s = time.process_time()
    for time_s, value in zip(seconds, points.value.tolist(), strict=True):
        watch.observe(time_s, value)
    observed_s = time.process_time()
    sizes = [len(orjson.dumps(watch.dump())) for _ in range(1000)]
    print(
        f"A point: {(observed_s - start_s) / POINTS * 1e6:.0f} µs. Saving a month's state: "
        f"{(time.process_time() - observed_s) * 1e3:.0f} µs, {sizes[0]} bytes."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--series", type=int, default=20, help="in the smaller file")
    series = parser.parse_args().series
    live()
    with tempfile.TemporaryDirectory() as folder:
        for count in (series, 10 * series):
            points = table(count)
            points.to_parquet(Path(folder, "points.parquet"))
            points.to_csv(Path(folder, "points.csv"), index=False)
            for path in sorted(Path(folder).iterdir()):
                command(path, len(points))


if __name__ == "__main__":
    main()
