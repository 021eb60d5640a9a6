"""The rows of the table. Each yields its lines as it measures them."""

import shutil
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import httpx

from serving.search import LIGHT_PER_S, SLO_MS, Prober
from serving.servers import CONTENDERS, OURS
from tailwatch.control import STATE_PATH

HIDDEN = {"small": (256, 256), "large": (2048, 2048, 2048)}
OVERLOAD = 3
SLOWED_PER_S = 300
ROUND_ROBIN, NO_BREAKER = 'routing = "round_robin"', "breaker.enabled = false"
ROUTINGS = {
    "defaults": (),
    "no breaker": (NO_BREAKER,),
    "round-robin with breaker": (ROUND_ROBIN,),
    "round-robin": (ROUND_ROBIN, NO_BREAKER),
}


@dataclass
class Best:
    setting: dict
    rate_per_s: float = 0
    generator_limited: bool = False


class Table:
    def __init__(self, rig, peers, folder, step_s):
        self.rig, self.names, self.folder, self.step_s = rig, [OURS, *peers], folder, step_s
        self.model, self.best = cache(self._train), cache(self._search)
        self.medians_ms = {}

    def small(self):
        yield f"Highest rate with p99 within {SLO_MS} ms, small model"
        yield from self._rates("small")
        yield f"Median at {LIGHT_PER_S}/s, small model: at that setting, and at a batching one"
        ours_ms = self.medians_ms[OURS, str(self.best(OURS, "small").setting)]
        for name in self.names:
            settings = [self.best(name, "small").setting]
            if settings[0]["batch"] == 1:
                settings.append(next(s for s in CONTENDERS[name].small if s["batch"] > 1))
            for setting in settings:
                median_ms = self.medians_ms[name, str(setting)]
                yield _line(name, f"{median_ms:.2f} ms", _ratio(name, ours_ms, median_ms), setting)

    def large(self):
        yield f"Highest rate with p99 within {SLO_MS} ms, 1 ms model"
        yield from self._rates("large")

    def overload(self):
        capacity = max(self.best(name, "large").rate_per_s for name in self.names)
        yield f"Answers within {SLO_MS} ms at {OVERLOAD} times capacity ({capacity:,.0f}/s)"
        if not capacity:
            return
        ours = None
        for name in self.names:
            base = self.best(name, "large").setting
            tries = [self._goodput(name, base | s, capacity) for s in CONTENDERS[name].overload]
            best = max(tries, key=lambda each: each.rate_per_s)
            ours = ours or best
            note = f"{best.rate_per_s / capacity:.0%} of capacity" * (name == OURS)
            yield _rate_line(name, best, note or _ratio(name, ours.rate_per_s, best.rate_per_s))

    def slowed(self):
        yield f"p99 at {SLOWED_PER_S}/s with one of three replicas slowed tenfold (2 ms a call)"
        p99s_ms = {name: self._slowed_p99_ms(policy) for name, policy in ROUTINGS.items()}
        for name, p99_ms in p99s_ms.items():
            lower = f"{p99s_ms['round-robin'] / p99_ms:.1f} times lower" * (name != "round-robin")
            yield _line(name, f"{p99_ms:.1f} ms", lower)

    def telemetry(self):
        yield "Cost of default telemetry, small model: with --otlp against without"
        on = self.best(OURS, "small")
        if not on.rate_per_s:
            return
        # The highest rate moves in steps of 5%, so CPU time under full load is given too.
        cpu_us = {}
        for enabled in (True, False):
            with self._probing(OURS, "small", on.setting | {"telemetry": enabled}) as (prober, run):
                count = round(3 * self.step_s * on.rate_per_s)
                prober.saturate(count, 256)  # Spends the trace budget that was saved while idle.
                before_s = run.cpu_s()
                load = prober.saturate(count, 256)
                cpu_us[enabled] = 1e6 * (run.cpu_s() - before_s) / len(load.samples)
                if not enabled:
                    off = Best(on.setting, prober.highest_rate(), prober.generator_limited)
        cost = f"costs {1 - on.rate_per_s / off.rate_per_s:.0%}" if off.rate_per_s else ""
        yield _rate_line("with", on, cost)
        yield _rate_line("without", off, "")
        more = f"{cpu_us[True] / cpu_us[False] - 1:+.0%} on {cpu_us[False]:.1f} µs"
        yield _line("CPU a request", f"{cpu_us[True]:.1f} µs", more)

    def _rates(self, size):
        ours = self.best(OURS, size)
        for name in self.names:
            best = self.best(name, size)
            yield _rate_line(name, best, _ratio(name, ours.rate_per_s, best.rate_per_s))

    def _search(self, name, size):
        settings = getattr(CONTENDERS[name], size)
        best = Best(settings[0])
        for setting in settings:
            with self._probing(name, size, setting) as (prober, _):
                if rate_per_s := prober.highest_rate(best.rate_per_s):
                    best = Best(setting, rate_per_s, prober.generator_limited)
                if size == "small":
                    self.medians_ms[name, str(setting)] = prober.median_ms()
        return best

    def _goodput(self, name, setting, capacity):
        seconds = 2 * self.step_s
        with self._probing(name, "large", setting) as (prober, _):
            prober.offer(LIGHT_PER_S, 0.5)
            # The first half second is left out: an empty queue flatters a server that never sheds.
            load = prober.offer(OVERLOAD * capacity, 0.5 + seconds).between(0.5)
        return Best(setting, load.answered_within(SLO_MS) / seconds, load.generator_limited)

    def _slowed_p99_ms(self, policy):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            shutil.copy(self.model("small").path / "model.onnx", folder)
            shutil.copy(Path(__file__).with_name("slowed.py"), folder / "model.py")
            setting = {"batch": 32, "replicas": 3, "policy": policy}
            with self._probing(OURS, "small", setting, folder) as (prober, run):
                while not all(
                    r["ready"] for r in httpx.get(run.base + STATE_PATH).json()["replicas"]
                ):
                    time.sleep(0.1)
                prober.offer(SLOWED_PER_S, 1)
                pid = httpx.get(run.base + STATE_PATH).json()["replicas"][0]["pid"]
                (folder / f"slow-{pid}").touch()
                return prober.offer(SLOWED_PER_S, 6 * self.step_s).percentile_ms(99)

    @contextmanager
    def _probing(self, name, size, setting, path=None):
        print(f"  {name}, {size} model, {setting}", file=sys.stderr)
        model = self.model(size)
        with self.rig.serving(name, model, setting, path) as running:
            yield Prober(running.url, model.bodies, self.step_s), running

    def _train(self, size):
        # Imported here so that the sink's process, which imports this file, does not load it.
        from tailwatch_cli.demo.model import train

        return train(self.folder / size, HIDDEN[size])


def _ratio(name, ours, theirs):
    if name == OURS:
        return ""
    return f"tailwatch: {ours / theirs:.2f} times" if theirs else "no ratio"


def _rate_line(name, best, note):
    limit = "  (the generator lagged: the server may do more)" * best.generator_limited
    return _line(name, f"{best.rate_per_s:,.0f}/s", note, best.setting) + limit


def _line(name, figure, note, setting=None):
    given = ", ".join(f"{key} {value}" for key, value in (setting or {}).items())
    return f"  {name:<25}{figure:>10}  {note:<25}{given}".rstrip()
