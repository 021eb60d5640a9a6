"""What the front does when it falls behind on reading."""

import pytest

from tailwatch.conventions import NS_PER_MS
from tailwatch.policy import Policy
from tailwatch_server.backlog import Backlog
from tailwatch_server.http import Exchange

TIGHT = Policy(deadline_ms=20)
CASES = {  # So many requests, so many ms apart, each read 9 ms late. Is the last one refused?
    "a lasting delay": (TIGHT, b"{}", 3000, 0.03, True),
    "one pause": (TIGHT, b"{}", 500, 0.03, False),
    "a slow sender": (TIGHT, b"{}", 3000, 40, False),
    "uploads": (TIGHT, b" " * 100_000, 3000, 1, False),
    "a deadline far away": (Policy(), b"{}", 3000, 0.03, False),
    "its own long timeout": (TIGHT, b'{"parameters": {"timeout": 900000}}', 3000, 0.03, False),
    "its own short one": (Policy(), b'{"parameters":{"timeout":20000}}', 3000, 0.03, True),
    "shedding is off": (Policy(deadline_ms=20, early_shedding=False), b"{}", 3000, 0.03, False),
}


@pytest.mark.parametrize(
    ("policy", "body", "count", "gap_ms", "refused"), CASES.values(), ids=CASES
)
def test_only_a_lasting_delay_is_refused(policy, body, count, gap_ms, refused):
    backlog = Backlog(policy)
    began = (int(number * gap_ms * NS_PER_MS) for number in range(count))
    calls = [Exchange(None, at_ns, at_ns + 9 * NS_PER_MS, {}, body=body) for at_ns in began]
    assert list(map(backlog.refuses, calls))[-1] is refused
