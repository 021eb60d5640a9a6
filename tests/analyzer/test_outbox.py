from tailwatch_store.control.models import Delivery
from tests.analyzer.made_up import Rig, span
from tests.support.processes import wait_for
from tests.support.receiver import receiving


def with_a_past_incident(data, *receivers):
    rig = Rig(data, webhook=[{"url": receiver.url} for receiver in receivers])
    for seconds, ms in ((60, 10), (20, 50), (20, 10)):
        rig.play(seconds, lambda at_ms, ms=ms: [span("GET /", at_ms, ms)])
    return rig


def test_notices_outlast_a_restart_and_a_failing_receiver_and_keep_their_order(tmp_path):
    with receiving() as failing, receiving() as working:
        failing.status = 503
        rig = with_a_past_incident(tmp_path, failing, working)
        rig.restart()
        rig.analyzer.outbox.start()
        wait_for(lambda: failing.refused and len(working.notices) == 2)
        failing.status = 200
        wait_for(lambda: {each.status for each in rig.rows(Delivery)} == {"delivered"})
        assert failing.statuses == working.statuses == ["firing", "resolved"]
    assert not any(b"s3cret" in file.read_bytes() for file in tmp_path.glob("control.db*"))


def test_notices_for_a_removed_webhook_are_abandoned(tmp_path):
    with receiving() as receiver:
        rig = with_a_past_incident(tmp_path, receiver)
        rig.restart(webhook=[])
        rig.analyzer.outbox.start()
    assert [each.status for each in rig.rows(Delivery)] == ["abandoned", "abandoned"]
