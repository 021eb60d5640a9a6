"""Against the real Alertmanager."""

import json
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from subprocess import DEVNULL

import httpx

from tailwatch.api import Severity
from tests.analyzer.on_call import Desk, condition
from tests.analyzer.receivers import mocked
from tests.support.processes import free_port, running, wait_for
from tests.support.programs import program


@contextmanager
def alertmanager(folder, port, receiver):
    folder.mkdir()
    route = {"receiver": "mock", "group_by": ["..."], "group_wait": "0s", "group_interval": "1s"}
    receivers = [{"name": "mock", "webhook_configs": [{"url": receiver.url}]}]
    (folder / "config.yml").write_text(json.dumps({"route": route, "receivers": receivers}))
    command = [
        program("prometheus-alertmanager", "alertmanager"),
        f"--config.file={folder}/config.yml",
        f"--storage.path={folder}",
        f"--web.listen-address=127.0.0.1:{port}",
        "--cluster.listen-address=",
    ]
    with running(*command, stderr=DEVNULL):
        wait_for(lambda: httpx.get(f"http://127.0.0.1:{port}/-/ready").is_success)
        yield lambda: httpx.get(f"http://127.0.0.1:{port}/api/v2/alerts").json()


def test_an_alert_fires_outlasts_restarts_of_both_and_resolves(tmp_path):
    port = free_port()
    with mocked() as theirs, mocked() as ours:
        api = {"url": f"http://127.0.0.1:{port}", "format": "alertmanager_api"}
        desk = Desk(tmp_path / "data", webhook=[api, ours.table()])
        with alertmanager(tmp_path / "first", port, theirs) as alerts:
            desk.find(condition(severity=Severity.WARNING))
            desk.send()
            wait_for(lambda: theirs.bodies)
            _assert_alike(ours.bodies[0], theirs.bodies[0])
            desk.find(condition())
            desk.acknowledge()
            desk.send()
            (alert,) = alerts()
            assert alert["labels"]["severity"] == "critical"
            assert alert["annotations"]["acknowledged_by"] == "ada"
            # If tailwatch dies now, nobody is told that all is well.
            assert datetime.fromisoformat(alert["endsAt"]) > datetime.now(UTC) + timedelta(hours=1)

        desk.restart()
        with desk.analyzer.control.read() as records:
            next(iter(desk.analyzer.outbox.senders.values())).load(records)
        desk.send()
        with alertmanager(tmp_path / "second", port, theirs) as alerts:
            theirs.calls.clear()
            assert alerts() == []
            desk.send(later_s=61)
            assert [each["fingerprint"] for each in alerts()] == [alert["fingerprint"]]
            wait_for(lambda: theirs.bodies)
            desk.find()
            desk.send(later_s=62)
            assert alerts() == []
            wait_for(lambda: theirs.bodies[-1]["status"] == "resolved")
            assert [each.error for each in desk.analyzer.outbox.test(f"127.0.0.1:{port}")] == [None]
            assert [each["labels"]["alertname"] for each in alerts()] == ["TailwatchTest"]


def _assert_alike(ours, theirs):
    """Our webhook has the fields of the one that Alertmanager sends, and the same alert."""
    (mine,), (real,) = ours["alerts"], theirs["alerts"]
    assert (set(ours), set(mine)) == (set(theirs) & set(ours), set(real))
    assert {"version", "groupKey", "status", "commonLabels", "externalURL"} <= set(ours)
    assert mine | {"fingerprint": "", "endsAt": ""} == real | {"fingerprint": "", "endsAt": ""}
