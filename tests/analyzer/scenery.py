"""Small scenes for the causes: a toy model server with real queues, before and during a fault."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from tailwatch.conventions import Stage
from tailwatch_analyzer.diagnosis.scene import Contrast, Scene

NORMAL_S, DURING_S = 20, 8
LINKS = {"caller": str, "callee": str, "caller_ms": float, "gap_ms": float, "weight": float}
GAUGES = ["name", "place", "device", "replicas", "time_ns", "value"]


@dataclass(frozen=True)
class Server:
    per_s: float = 100
    shares: tuple[float, ...] = (1, 1)  # Of the traffic, for the replicas a, b and so on.
    most_batch: int = 1
    batch_wait_ms: float = 0
    size: int = 100
    large_share: float = 0  # These are twenty times the size.
    model_ms: Callable[[str, float, np.random.Generator], float] = lambda replica, at_ms, _: 8
    postprocess_ms: float = 0.2
    serialize_ms: float = 0.3
    network_ms: float = 0.2
    jitter_ms: float = 0
    miss_share: float = 0.1
    store_ms: float = 5
    pause_ms: float = 0  # Of replica b, each second.
    versions: tuple[str, ...] = ("1", "1", "1")
    failing: tuple[float, ...] = (0, 0, 0)
    longest_wait_ms: float = np.inf  # A request that has waited longer is shed.
    staged: bool = True  # False: one span for each request, and no attributes.


def slower(times, on=None):
    return lambda replica, at_ms, _: 8 * (times if on in (None, replica) else 1)


def serve(server, from_s, seconds, random):
    count = random.poisson(server.per_s * seconds)
    starts_ms = 1000 * np.sort(random.uniform(from_s, from_s + seconds, count))
    missed = random.random(count) < server.miss_share
    noise = random.lognormal(0, 0.1, (4, count))
    rows = pd.DataFrame(0.0, range(count), [f"{stage}_ms" for stage in Stage]).assign(
        replica=random.choice(
            len(server.shares), count, p=np.divide(server.shares, sum(server.shares))
        ),
        input_size=server.size * np.where(random.random(count) < server.large_share, 20, 1),
        cache_result=np.where(missed, "miss", "hit"),
        features_ms=np.where(missed, server.store_ms, 0.05) * noise[0],
        network_ms=server.network_ms * noise[1] + random.exponential(server.jitter_ms, count),
        postprocess_ms=server.postprocess_ms * noise[2],
        serialize_ms=server.serialize_ms * noise[3],
    )
    ready_ms = starts_ms + (rows["network_ms"] + rows["features_ms"]).to_numpy()
    ran = np.zeros((count, 3))
    for replica, own in rows.groupby("replica").indices.items():
        own = own[np.argsort(ready_ms[own])]
        sizes = rows["input_size"].to_numpy()[own]
        ran[own] = list(_run(server, "abc"[replica], ready_ms[own], sizes, random))
    rows["queue_ms"], rows["model_ms"], rows["batch_size"] = ran.T
    shed = rows["batch_size"] == 0
    rows.loc[shed, ["postprocess_ms", "serialize_ms"]] = 0
    duration_ms = rows.filter(like="_ms").sum(axis=1)
    rows = rows.assign(
        instance=np.array(list("abc"))[rows["replica"]],
        model_version=np.array(server.versions)[rows["replica"]],
        failed=shed | (random.random(count) < np.array(server.failing)[rows["replica"]]),
    )
    if not server.staged:
        rows = rows[["instance", "failed"]].assign(other_ms=duration_ms)
    return requests(starts_ms, duration_ms, **rows)


def _run(server, replica, ready_ms, sizes, random):
    """Each request's wait, time in the model and batch size."""
    free_ms, first = 0, 0
    while first < len(ready_ms):
        begin_ms = max(free_ms, ready_ms[first] + server.batch_wait_ms) + 0.1
        pause_ms = server.pause_ms if replica == "b" else 0
        begin_ms += max(pause_ms - begin_ms % 1000, 0)
        if begin_ms - ready_ms[first] > server.longest_wait_ms:
            yield server.longest_wait_ms, 0, 0
            first += 1
            continue
        last = min(np.searchsorted(ready_ms, begin_ms), first + server.most_batch)
        work = 0.7 + 0.3 * sizes[first:last].sum() / 100
        model_ms = server.model_ms(replica, begin_ms, random) * work * random.lognormal(0, 0.1)
        model_ms += pause_ms if begin_ms % 1000 + model_ms > 1000 else 0
        yield from ((begin_ms - each, model_ms, last - first) for each in ready_ms[first:last])
        free_ms, first = begin_ms + model_ms + server.postprocess_ms, last


def requests(starts_ms, duration_ms, **columns):
    usual = {"service": "fraud", "instance": "a", "host": "node", "route": "/", "trace_id": "1"}
    usual |= {f"{stage}_ms": 0.0 for stage in Stage} | {"weight": 1.0, "failed": False}
    times = {"start_ns": starts_ms * 1e6, "end_ns": (starts_ms + duration_ms) * 1e6}
    rows = pd.DataFrame(usual | columns | times).astype(dict.fromkeys(times, int))
    return rows.assign(duration_ms=duration_ms, own_time_ms=duration_ms)


def scene_of(normal, during, gauges=None):
    """`gauges` maps (metric, replica) to its normal value and its value in the spike."""
    end_ns = (NORMAL_S + DURING_S) * 10**9

    def readings(side, seconds):
        rows = []
        for (name, replica), values in (gauges or {}).items():
            served = frozenset(("fraud", each) for each in replica or "ab")
            place = "node" if name.startswith(("system.", "hw.")) else replica
            device = "GPU 0" if name.startswith("hw.") else ""
            if values[side] is not None:
                rows += [(name, place, device, served, s * 10**9, values[side]) for s in seconds]
        return pd.DataFrame(rows, columns=GAUGES).astype({"name": str, "value": float})

    links = pd.DataFrame(columns=list(LINKS)).astype(LINKS)
    return Scene(
        ["fraud"],
        end_ns,
        Contrast(normal, during[during["end_ns"] <= end_ns]),
        Contrast(links, links),
        Contrast(readings(0, range(NORMAL_S)), readings(1, range(NORMAL_S, NORMAL_S + DURING_S))),
    )


def served(fault, gauges=None, usual=None, seed=0):
    """`usual` and `fault` are changes to `Server`."""
    random, server = np.random.default_rng(seed), Server(**usual or {})
    normal = serve(server, 0, NORMAL_S, random)
    return scene_of(normal, serve(replace(server, **fault), NORMAL_S, DURING_S, random), gauges)


def generated(fault, gauges=None, seed=0):
    """An LLM, whose answers differ so much in length that durations say little."""
    random = np.random.default_rng(seed)

    def generate(from_s, seconds, per_s=40, prompt=500, answer=60, queue_ms=2, token_ms=10):
        count = per_s * seconds
        prompts, answers = (
            np.ceil(random.lognormal(np.log(n), 0.6, count)) for n in (prompt, answer)
        )
        queue, prefill, token = (
            ms * random.lognormal(0, 0.1, count) for ms in (queue_ms, 5 + prompts / 20, token_ms)
        )
        model_ms = prefill + token * answers
        ends_ms = 1000 * random.uniform(from_s, from_s + seconds, count)
        return requests(
            ends_ms - queue - model_ms,
            queue + model_ms,
            **dict.fromkeys(["input_size", "input_tokens"], prompts),
            output_tokens=answers,
            first_token_ms=queue + prefill,
            per_token_ms=token,
            queue_ms=queue,
            model_ms=model_ms,
        )

    return scene_of(generate(0, NORMAL_S), generate(NORMAL_S, DURING_S, **fault), gauges)
