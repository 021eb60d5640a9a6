"""The fewest replicas that meet an SLO, and the few other settings that they need for it.

For one number of replicas it tries each move in turn, keeps those that help, and stops as soon as
the SLO is met. The number doubles until it is, and is then bisected. No move sheds more, loosens a
deadline or changes the model's answers.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tailwatch import api
from tailwatch.control import patched
from tailwatch.policy import Policy, Routing
from tailwatch_analyzer.replay import settings
from tailwatch_analyzer.replay.prediction import Predictor, overrun

Change = dict[str, Any]

HELPS = 0.9  # A smaller gain may be chance, and is not worth another setting.
BATCH_SIZES = 1, 8, 32, 128
HEDGED_RATIO = 0.05


class Tried(NamedTuple):
    overrun: float
    slow_ms: float  # Tells apart settings under which all requests are late.
    change: Change

    @property
    def meets(self) -> bool:
        return self.overrun <= 1

    def beats(self, other: "Tried") -> bool:
        as_good = self.overrun <= other.overrun and self.slow_ms < HELPS * other.slow_ms
        return self.meets or as_good or self.overrun < HELPS * other.overrun


def cheapest(predictor: Predictor, traffic: float, max_replicas: int) -> api.Prediction:
    """If nothing meets the SLO, it gives what came closest."""
    if settings.unknowable(predictor.record, {}):
        return predictor.predict({}, traffic)
    too_few, count, best_count = 0, 1, 1
    best = tried = _tuned(predictor, traffic, count)
    while not tried.meets and count < max_replicas:
        too_few, count = count, min(2 * count, max_replicas)
        if (tried := _tuned(predictor, traffic, count)).beats(best):
            best, best_count = tried, count
    while best.meets and count - too_few > 1:
        middle = (too_few + count) // 2
        if (tried := _tuned(predictor, traffic, middle)).meets:
            best, count = tried, middle
        else:
            too_few = middle
    found = predictor.predict(best.change, traffic)
    if best.meets:
        return found
    why = (
        f"No settings that were tried, with up to {max_replicas} replicas, meet the SLO. "
        "These came closest. The rest of the time is in the model call or before the queue."
        if best_count < max_replicas
        else f"{max_replicas} replicas are too few to meet the SLO. Let the search try more."
    )
    return found.model_copy(update={"notes": [why, *found.notes]})


def _tuned(predictor: Predictor, traffic: float, replicas: int) -> Tried:
    def judged(change: Change) -> Tried:
        for run in predictor.runs(change, traffic):
            if (spent := overrun(run, predictor.slo_ms)) > 1:
                break
        slow_ms = np.quantile(run.ms, 0.99, method="higher") if len(run.ms) else 0
        return Tried(spent, float(slow_ms), change)

    policies = [each.policy for server in predictor.record.servers for each in server.periods]
    dumps = [policy.model_dump(mode="json") for policy in policies]
    fixed: Change = {"replicas": replicas, "max_replicas": None, "spares": 0, "schedule": []}
    best = judged(_news(dumps, {"scaling": fixed}))
    for move in _moves(policies, replicas):
        if best.meets:
            break
        if news := _news(dumps, move):
            # Not one merge of all, in which a null would remove its key.
            change = best.change | {k: patched(best.change.get(k), v) for k, v in news.items()}
            if (tried := judged(change)).beats(best):
                best = tried
    return best


def _moves(policies: list[Policy], replicas: int) -> Iterator[Change]:
    yield {"batching": {"max_wait_ms": 0}}
    if replicas > 1:
        yield {"isolated": []}
        yield {"routing": Routing.LEAST_OUTSTANDING.value}
        yield {"routing": Routing.LATENCY_AWARE.value}
    for size in BATCH_SIZES:
        yield {"batching": {"max_size": size}}
    if replicas > 1 and all(each.hedging.budget_ratio < HEDGED_RATIO for each in policies):
        yield {"hedging": {"budget_ratio": HEDGED_RATIO}}


def _news(policies: list[Change], change: Change) -> Change:
    """The keys of the change that some recorded policy has otherwise."""
    found: Change = {}
    for key, value in change.items():
        olds = [policy[key] for policy in policies]
        if isinstance(value, dict):
            found |= {key: news} if (news := _news(olds, value)) else {}
        elif any(old != value for old in olds):
            found[key] = value
    return found
