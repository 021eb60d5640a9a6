"""Which version gets a request that names none, and which requests are copied to the shadow."""

from collections.abc import Collection

from tailwatch.policy import Versions


class Splitter:
    """Smooth weighted round-robin, as in nginx: exact shares, evenly mixed, and no randomness.

    Make a new one when the settings, the default or the set of versions that can serve changes.
    The share of a version that cannot serve goes to the others, or else to `default`.
    """

    def __init__(self, settings: Versions, ready: Collection[str], default: str) -> None:
        shares = {name: w for name, w in settings.weights.items() if w and name in ready}
        self._weights = shares or {default: 1.0}
        self._total = sum(self._weights.values())
        self._credits = dict.fromkeys(self._weights, 0.0)
        self._only = next(iter(self._weights)) if len(self._weights) == 1 else None
        can_shadow = settings.shadow in ready and settings.shadow not in self._weights
        self._shadow = settings.shadow if can_shadow else None
        self._shadow_ratio = settings.shadow_ratio
        self._shadow_credit = 0.0

    def pick(self) -> str:
        if self._only is not None:
            return self._only
        credits = self._credits
        for name, weight in self._weights.items():
            credits[name] += weight
        picked = max(credits, key=credits.__getitem__)
        credits[picked] -= self._total
        return picked

    def shadow(self, primary_waiting: int) -> str | None:
        """The version that gets a copy of this request, if any. Ask before telling `Arrived`.

        Versions share cores, so nothing is copied while requests wait for the primary.
        """
        if self._shadow is None:
            return None
        self._shadow_credit = min(self._shadow_credit + self._shadow_ratio, 2)
        if primary_waiting or self._shadow_credit < 1:
            return None
        self._shadow_credit -= 1
        return self._shadow
