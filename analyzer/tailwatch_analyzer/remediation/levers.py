"""Where in a request each setting can make a difference."""

from collections.abc import Iterable
from dataclasses import dataclass

from tailwatch.conventions import Stage

RESTART = "restart"
IN_REPLICA = frozenset({Stage.PREPROCESS, Stage.MODEL, Stage.POSTPROCESS, Stage.SERIALIZE})
SERVING = IN_REPLICA | {Stage.QUEUE}


@dataclass(frozen=True)
class Reach:
    stages: frozenset[Stage] = frozenset()  # It can change how much time goes to these.
    # It can make these quicker even for the same replica, version, batch size and cache result.
    speeds: frozenset[Stage] = frozenset()
    steers: bool = False  # It decides which replicas work.
    refuses: bool = False
    gradual: bool = False  # Its effect builds up.


_STEERING, _REFUSING = Reach(SERVING, steers=True), Reach(refuses=True)
_FEATURES = frozenset({Stage.FEATURES})
_ANYTHING = Reach(frozenset(Stage), IN_REPLICA, steers=True)

# By key, or else by its table.
LEVERS = {
    **dict.fromkeys(("routing", "isolated", "breaker", "scaling", "versions"), _STEERING),
    **dict.fromkeys(("hedging", "hung_after_s", RESTART), Reach(SERVING, IN_REPLICA, steers=True)),
    **dict.fromkeys(("batching", "queue_order", "max_overtake_ms"), Reach(SERVING)),
    **dict.fromkeys(("max_queue", "max_queue_bytes", "rate_limit", "fallback"), _REFUSING),
    **dict.fromkeys(("deadline_ms", "early_shedding"), Reach(SERVING, refuses=True)),
    **dict.fromkeys(("dead_letters", "telemetry"), Reach()),
    "scaling.max_replicas": Reach(SERVING, steers=True, gradual=True),
    "feature_cache": Reach(_FEATURES, gradual=True),
    "feature_cache.timeout_ms": Reach(_FEATURES, _FEATURES, refuses=True),
}


def reach_of(keys: Iterable[str]) -> Reach:
    levers = [LEVERS.get(key) or LEVERS.get(key.partition(".")[0], _ANYTHING) for key in keys]
    return Reach(
        frozenset().union(*(each.stages for each in levers)),
        frozenset().union(*(each.speeds for each in levers)),
        any(each.steers for each in levers),
        any(each.refuses for each in levers),
        any(each.gradual for each in levers),
    )
