"""The driver, where it tells the scheduler of a finished batch only at the end of its turn."""

import time
from unittest.mock import Mock

import uvloop

from tailwatch.control import Resources
from tailwatch.policy import Policy
from tailwatch.scheduling import messages
from tailwatch.scheduling.limiter import RateLimiter
from tailwatch_server.driver import Driver
from tailwatch_server.pending import Pending


def test_on_one_core_a_late_answer_is_not_also_timed_out(monkeypatch):
    monkeypatch.setattr("tailwatch_server.driver.has_one_core", lambda: True)
    ends, replica, clock = Mock(), Mock(), Mock(return_value=time.monotonic_ns())
    monkeypatch.setattr("tailwatch_server.driver.time", Mock(monotonic_ns=clock))

    async def main():
        plan = Mock(resources=Resources(), replicas=1, inherited=0)
        driver = Driver(plan, Policy(deadline_ms=20), RateLimiter(), ends)
        driver.replicas[0], driver.signature = replica, Mock()
        driver.tell(messages.ReplicaUp(0))
        checked = Mock(rows=1, batch_key=0, values=1, timeout_ns=None, priority=0)
        for _ in range(2):  # The first shows the model's pace.
            driver.submit(Pending(Mock(), checked, "a", False, 1), None)
            driver.flush()
            if ends.end.called:
                clock.return_value += 10**9
                driver.post(messages.Isolate(0, False))  # As whenever a replica is started.
            clock.return_value += 10**6
            times = ("decoded_ns", "preprocess_ns", "computed_ns", "postprocess_ns")
            done = Mock(replies=[Mock(status=200)], **dict.fromkeys(times, 0))
            driver.finish(replica.run.call_args.args[0], "replica-0", 1, 0, done)
            driver.flush()
        return driver.scheduler.counts

    counts = uvloop.run(main())
    assert ends.end.call_count + ends.shed.call_count == 2
    assert counts.served == ends.end.call_count
