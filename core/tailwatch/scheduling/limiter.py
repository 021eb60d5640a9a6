"""Rate limits for each client, by the generic cell rate algorithm: one number for each."""

import math
from collections import OrderedDict
from collections.abc import Hashable

from tailwatch.conventions import NS_PER_S
from tailwatch.policy import RateLimit


class RateLimiter:
    """Past `max_clients` it forgets the client seen longest ago, which is never a busy one."""

    def __init__(self) -> None:
        # When each client's allowance is whole again.
        self._whole_at_ns: OrderedDict[Hashable, int] = OrderedDict()

    def __len__(self) -> int:
        return len(self._whole_at_ns)

    def allows(self, client: Hashable, limit: RateLimit, now_ns: int) -> bool:
        if limit.per_s is None:
            return True
        gap_ns = int(NS_PER_S / limit.per_s)
        burst_ns = gap_ns * (limit.burst or math.ceil(limit.per_s))
        # The cap forgives debt from a stricter limit that has since been raised.
        owed_ns = min(max(self._whole_at_ns.pop(client, now_ns) - now_ns, 0), burst_ns)
        allowed = owed_ns + gap_ns <= burst_ns
        self._whole_at_ns[client] = now_ns + owed_ns + gap_ns * allowed
        while len(self._whole_at_ns) > limit.max_clients:
            self._whole_at_ns.popitem(last=False)
        return allowed
