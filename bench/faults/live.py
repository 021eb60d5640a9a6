"""Runs faults one after another, on services that take turns so that none waits to recover."""

import gc
import random
import sys
import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass

import httpx

from bench.faults import foreign
from bench.faults.pages import Pages
from tailwatch_cli.demo.faults import Impossible
from tailwatch_cli.demo.lab import service
from tailwatch_cli.demo.lab.kinds import FAULTS, STRENGTHS
from tailwatch_cli.demo.lab.trial import BEFORE_S, inflicted, latency, slowdown
from tests.support.processes import TAILWATCH
from tests.support.receiver import receiving
from tests.support.stack import started

NAMES = ("fraud", "ranker", "search", "vision", "speech", "churn")
LEARN_S = 45
REST_S = 30  # Between two faults of one service: its incident resolves, and it is normal a while.
LONGEST_REST_S = 60  # An incident that is still open then is left open.
GAP_S = 1  # Between any two faults, for the backlog to clear.
JITTER = 0.15
TRICKLE_PER_S = 6


@dataclass(frozen=True)
class Planned:
    fault: str
    profile: service.Profile
    level: str
    strength: float
    victim: int


def plan(faults, levels, servers, draw):
    pairs = [(name, FAULTS[name].profile) for name in faults if "tailwatch" in servers]
    if "mlserver" in servers:
        pairs += [(name, foreign.PROFILE) for name in faults if name in foreign.FAULTS]
    planned = [
        Planned(
            *pair,
            level,
            STRENGTHS[level] * draw.uniform(1 - JITTER, 1 + JITTER),
            draw.randrange(60),
        )
        for pair in pairs
        for level in levels
    ]
    return draw.sample(planned, len(planned))


def run(folder, options, record):
    """Fill `record` with the truth and the pages, which are there even if the run is cut short."""
    draw = random.Random(options.seed)
    planned = plan(options.kinds, options.strengths, options.servers, draw)
    profiles = sorted({each.profile for each in planned}, key=lambda each: each.name)
    with ExitStack() as held:
        hook = held.enter_context(receiving())
        up = "setpriv", "--pdeathsig", "TERM", TAILWATCH, "up"
        config = f'[[webhook]]\nurl = "{hook.url}"\n'
        stack = held.enter_context(started(folder, config, up, stdout=sys.stderr))
        http = held.enter_context(httpx.Client(base_url=stack.url, timeout=60, trust_env=False))
        services = {}
        for profile, name in zip(profiles, draw.sample(NAMES, len(profiles)), strict=True):
            where = folder / "models", stack.otlp_url, draw.getrandbits(32)
            services[profile] = held.enter_context(
                foreign.served(name, *where)
                if profile is foreign.PROFILE
                else service.served(name, profile, *where)
            )
        record["services"] = {each.name: profile.name for profile, each in services.items()}
        gc.freeze()  # The callers are threads of this process, and must not wait for it.
        sys.setswitchinterval(0.0005)
        session = Session(services, hook, Pages(http.get), record)
        try:
            session.wait(LEARN_S)
            if options.healthy:
                session.wait(options.healthy)
            else:
                session.play(planned, options.fault_s)
        finally:
            session.finish()


class Session:
    def __init__(self, services, hook, pages, record):
        self._services, self._hook, self._pages, self._record = services, hook, pages, record
        self._notices = 0
        self._ended_s = dict.fromkeys(services, 0.0)
        self._trials = []
        record["start_s"] = time.time()

    def wait(self, seconds):
        until_s = time.time() + seconds
        while (now_s := time.time()) < until_s:
            if self._notices < (count := len(self._hook.notices)):
                self._notices = count
                self._pages.note(now_s)
            time.sleep(0.05)

    def play(self, planned, fault_s):
        while planned:
            if not (ready := self._rested()) & {each.profile for each in planned}:
                self.wait(1)
                continue
            # The busy service is got over with. Otherwise the one with the most to come goes first,
            # so that they all end together.
            left = Counter(each.profile for each in planned)
            chosen = max(
                (each for each in planned if each.profile in ready),
                key=lambda each: (each.profile is service.SCAN, left[each.profile]),
            )
            planned.remove(chosen)
            self._try(chosen, fault_s)
            if chosen.profile is service.SCAN and left[chosen.profile] == 1:
                self._services[chosen.profile].caller.rate_per_s = TRICKLE_PER_S
        while len(self._rested()) < len(self._services):
            self.wait(1)

    def finish(self):
        self._record["end_s"] = time.time()
        self._record["trials"] = [row | self._measured(target, row) for target, row in self._trials]
        self._pages.note(time.time())
        self._record["pages"] = pages = self._pages.final()
        named = {each.name: each for each in self._services.values()}
        for page in (each for each in pages if each["service"] in named):
            target, at_s = named[page["service"]], page["paged_s"]
            usual = latency(target, self._record["start_s"], self._record["end_s"])
            page["client"] = {"usual": usual, "lately": latency(target, at_s - 10, at_s)}

    def _rested(self):
        now_s = time.time()
        busy = {each["service"] for each in self._pages.incidents(status="firing")}
        return {
            profile
            for profile, each in self._services.items()
            if now_s - self._ended_s[profile] >= (LONGEST_REST_S if each.name in busy else REST_S)
        }

    def _try(self, planned, fault_s):
        target = self._services[planned.profile]
        try:
            with (
                self._sparing_others(planned),
                inflicted(planned.fault, target, planned.strength, planned.victim) as trial,
            ):
                self.wait(fault_s)
        except Impossible as error:
            print(f"Skipped {planned.fault}. {error}", file=sys.stderr)
            return
        self._ended_s[planned.profile] = time.time()
        row = asdict(trial) | {"level": planned.level, "server": "tailwatch"}
        if planned.profile is foreign.PROFILE:  # It has no span for any stage of its own.
            row |= {"server": "mlserver", "stage": None, "victim": None}
        self._trials.append((target, row))
        self.wait(GAP_S)
        times = slowdown(**self._measured(target, row))
        print(f"{target.name}: {planned.fault}, {planned.level}: {times:.1f}x", file=sys.stderr)

    @contextmanager
    def _sparing_others(self, planned):
        """There is one disk, and a flood is meant for one service."""
        with ExitStack() as spared:
            for profile, each in self._services.items():
                if "disk.io" in planned.fault and profile is not planned.profile:
                    spared.enter_context(each.knobs(off_disk=1))
            yield

    def _measured(self, target, row):
        start_s = row["start_s"]
        return {
            "before": latency(target, start_s - BEFORE_S, start_s - 1),
            "during": latency(target, start_s, row["end_s"]),
        }
