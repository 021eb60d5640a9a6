"""Overload of the front itself, which the scheduler cannot see: requests lie unread in sockets.

Reading them all in turn would answer each just too late. Refusing one unparsed costs a fraction of
serving it, so refusing the stale ones lets the front catch up and serve the rest in time. As in
CoDel, only a delay that lasts counts: after a single pause everything is still served.
"""

import re

from tailwatch.conventions import NS_PER_MS
from tailwatch.policy import Policy
from tailwatch_server.protocol import Call, error_reply

BEHIND_NS = NS_PER_MS
# Slow senders look late too. But a front that is behind reads one request right after another.
LASTING_REQUESTS = 2000
BUSY_GAP_NS = 20 * NS_PER_MS
UPLOAD_BYTES = 64 << 10  # A larger body takes time to arrive, which is no fault of ours.
# The rest of its deadline is for the queue and the model, whose replies wait for the front too.
STALE_RATIO = 0.25
TOO_BUSY = error_reply(503, "The server is too busy to meet the deadline.")

_own_timeout = re.compile(rb'"timeout"\s*:\s*([1-9][0-9]{0,11})').search


class Backlog:
    def __init__(self, policy: Policy) -> None:
        self.late = 0  # In a row. Set it to 0 for each request that was read within `BEHIND_NS`.
        self._last_ns = 0
        self._deadline_ns = policy.deadline_ms * NS_PER_MS
        self._sheds = policy.early_shedding

    def refuses(self, call: Call) -> bool:
        """For a request that took longer."""
        busy = call.received_ns - self._last_ns < BUSY_GAP_NS and len(call.body) < UPLOAD_BYTES
        self.late, self._last_ns = self.late + 1 if busy else 0, call.received_ns
        if self.late < LASTING_REQUESTS or not self._sheds or b"content-encoding" in call.headers:
            return False
        own = _own_timeout(call.body)
        timeout_ns = int(own[1]) * 1000 if own else self._deadline_ns
        return call.received_ns - call.began_ns > STALE_RATIO * timeout_ns
