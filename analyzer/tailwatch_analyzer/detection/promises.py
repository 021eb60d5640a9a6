"""Watches the requests that an SLO covers against its limits, from the first one on.

This is the quick test, for a budget that is being spent clearly faster than it lasts. Burn rates
over hours find the rest.
"""

import math
from collections.abc import Mapping

from tailwatch_analyzer.detection.excursion import Excursion, Rule
from tailwatch_analyzer.detection.lane import Lane
from tailwatch_analyzer.detection.signals import Samples, Signal
from tailwatch_analyzer.detection.watch import Watch

# As if a service that meets its SLO spent a quarter of the budget. The larger the budget, the
# less one slow request says.
EVIDENCE = math.log(4)


class PromiseWatch(Watch):
    def __init__(self, signal: Signal, limits_ms: Mapping[float, float]) -> None:
        super().__init__(signal)
        self._rules = [Rule("slo", p, ms, EVIDENCE * p / 100) for p, ms in limits_ms.items()]

    def drop_outdated_rules(self) -> list[Excursion]:
        """End the excursions against limits that the config has since changed or removed."""
        return [
            excursion
            for lane in self.lanes
            for excursion in lane.close(
                [name for name, each in lane.open.items() if each.rule not in self._rules]
            )
        ]

    def _judge(self, lane: Lane, samples: Samples, now_s: int) -> list[Excursion]:
        return lane.judge(samples, self._rules)
