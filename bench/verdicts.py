"""Scores verdicts on real trials: good, useless and harmful actions, and faults that end alone.

    python -m bench.verdicts --rounds 2

Each trial causes a real fault, applies an action through the API, and waits for its verdict.
"""

import argparse
import gc
import json
import random
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from tailwatch import api
from tailwatch_cli.demo.lab import service as lab
from tailwatch_cli.demo.lab.kinds import FAULTS, STRENGTHS
from tailwatch_cli.demo.lab.trial import inflicted, latency
from tests.support.processes import TAILWATCH, wait_for
from tests.support.stack import started

LEARN_S, REST_S = 40, 12
VICTIM = "VICTIM"  # Stands for the replica that the fault hits.
RIGHT = {
    "good": {"helped"},
    "useless": {"no_change"},
    "harmful": {"worse"},
    "ends alone": {"no_change", "cannot_tell"},
}


@dataclass(frozen=True)
class Case:
    truth: str
    fault: str | None
    change: dict
    ends_s: float | None = None  # When the fault ends, counted from the action.
    profile: lab.Profile = lab.DEVICE  # Where there is no fault to say.


LEAST = {"routing": "least_outstanding"}
LONG_CACHE = {"feature_cache.ttl_s": 600}
LONG_WAIT = {"batching": {"max_size": 64, "max_wait_ms": 300, "always_wait": True}}
CASES = [
    Case("good", "process.pause", LEAST),
    Case("good", "process.pause", {"isolated": [VICTIM]}),
    Case("good", "queue.batch_wait", {"batching.max_wait_ms": 0}),
    Case("good", "queue.overload", {"batching.max_size": 32}),
    Case("good", "queue.overload", {"scaling.replicas": 6}),
    Case("good", "replica.hot", {"isolated": []}),
    Case("good", "cpu.contention", {"isolated": [VICTIM]}),
    Case("good", "deploy.version", {"versions.weights": {"1": 1}}),
    Case("useless", "network.delay", LEAST),
    Case("useless", "features.delay", {"scaling.replicas": 4}),
    Case("useless", "queue.batch_wait", LONG_CACHE),
    Case("useless", "process.pause", {"queue_order": "priority"}),
    Case("useless", "unlisted.model_sleep", LONG_CACHE),
    Case("useless", None, {"max_queue": 2000}, profile=lab.COMPUTE),
    Case("harmful", None, LONG_WAIT, profile=lab.COMPUTE),
    Case("harmful", None, {"feature_cache.enabled": False}, profile=lab.DATA),
    Case("harmful", None, {"scaling.replicas": 1}),
    Case("harmful", "features.delay", {"rate_limit.per_s": 20}),
    Case("harmful", "queue.overload", {"deadline_ms": 60}),
    Case("harmful", "features.delay", {"feature_cache.timeout_ms": 20}),
    Case("ends alone", "process.pause", LEAST, ends_s=0),
    Case("ends alone", "queue.overload", {"scaling.replicas": 6}, ends_s=0),
    Case("ends alone", "features.delay", LONG_CACHE, ends_s=0),
    Case("ends alone", "network.delay", LEAST, ends_s=4),
    Case("ends alone", "cpu.contention", LEAST, ends_s=-3),
    Case("ends alone", "lock.contention", {"batching.max_size": 64}, ends_s=1),
]


def profile_of(case):
    return FAULTS[case.fault].profile if case.fault else case.profile


def trial(client, service, case, options, draw):
    with ExitStack() as fault:
        victim = None
        if case.fault:
            strength = STRENGTHS["medium"] * draw.uniform(0.85, 1.15)
            blow = inflicted(case.fault, service, strength, draw.randrange(60))
            victim = fault.enter_context(blow).victim
        time.sleep(options.watch_s + min(case.ends_s or 0, 0))
        if case.ends_s is not None and case.ends_s <= 0:
            fault.close()
            time.sleep(-case.ends_s)
        change = json.loads(json.dumps(case.change).replace(VICTIM, victim or ""))
        request = api.ActionRequest(service=service.name, change=change, watch_s=options.watch_s)
        action_id, sent_s = client.act(request).id, time.time()
        if (case.ends_s or 0) > 0:
            time.sleep(case.ends_s)
            fault.close()
        while not (action := client.action(action_id)).verdict:
            time.sleep(0.5)
        judged_s = time.time()
        wait_for(lambda: not client.action(action_id).rolling_back, timeout_s=180)
        undo = client.undo(action_id)
    return {
        "action": action_id,
        "truth": case.truth,
        "fault": case.fault,
        "change": action.summary,
        "verdict": action.verdict.outcome,
        "summary": action.verdict.summary,
        "right": action.verdict.outcome in RIGHT[case.truth],
        "rolled_back": undo.kind == "rollback",
        "took_s": round(judged_s - sent_s, 1),
        "client_before": latency(service, sent_s - options.watch_s, sent_s),
        "client_after": latency(service, sent_s + 2, judged_s - 1),
    }


def run(folder, options):
    draw = random.Random(options.seed)
    cases = [CASES[at] for at in options.cases or range(len(CASES))] * options.rounds
    draw.shuffle(cases)
    # These services mostly wait, so several can be tried at once. The others need the cores.
    waiting = [case for case in cases if profile_of(case) is lab.DEVICE]
    lanes = [waiting[at :: options.lanes] for at in range(options.lanes)]
    lanes.append([case for case in cases if case not in waiting])
    up = "setpriv", "--pdeathsig", "TERM", TAILWATCH, "up"
    with ExitStack() as held:
        stack = held.enter_context(started(folder, "", up, stdout=sys.stderr))
        services = {}
        for lane, its_cases in enumerate(lanes):
            for profile in sorted(set(map(profile_of, its_cases)), key=lambda each: each.name):
                where = folder / f"lane-{lane}-{profile.name}", stack.otlp_url, draw.getrandbits(32)
                serving = lab.served(
                    f"{profile.name}-{lane}", profile, *where, register_with=stack.url
                )
                services[lane, profile] = held.enter_context(serving)
        gc.freeze()  # The callers are threads of this process, and must not wait for it.
        sys.setswitchinterval(0.0005)
        time.sleep(options.learn_s)

        def play(lane):
            rows, its_draw = [], random.Random(f"{options.seed}-{lane}")
            for case in lanes[lane]:
                time.sleep(REST_S if rows else 0)
                service = services[lane, profile_of(case)]
                rows.append(row := trial(stack.client, service, case, options, its_draw))
                print(json.dumps(row), flush=True)
            return rows

        with ThreadPoolExecutor(len(lanes)) as pool:
            return [row for rows in pool.map(play, range(len(lanes))) for row in rows]


def score(rows):
    for truth in RIGHT:
        verdicts = Counter(str(row["verdict"]) for row in rows if row["truth"] == truth)
        print(f"{truth:12}{dict(verdicts)}")
    harmful = [row for row in rows if row["truth"] == "harmful"]
    false = sum(row["verdict"] == "helped" and row["truth"] != "good" for row in rows)
    print(f"Right: {sum(row['right'] for row in rows)} of {len(rows)}. False 'helped': {false}.")
    print(f"Harmful and rolled back: {sum(r['rolled_back'] for r in harmful)} of {len(harmful)}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=2, help=f"Of {len(CASES)} trials each.")
    parser.add_argument("--cases", type=int, nargs="+", help="Only these, counted from 0.")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--lanes", type=int, default=2, help="Waiting services tried at once.")
    parser.add_argument("--watch-s", type=float, default=30, help="On each side of an action.")
    parser.add_argument("--learn-s", type=float, default=LEARN_S)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="Keep the data folder here.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.keep or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        score(run(folder, options))


if __name__ == "__main__":
    main()
