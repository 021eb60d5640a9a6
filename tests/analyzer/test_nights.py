"""What on-call is told, from stored spans through the real monitor and every real check."""

import shutil

import pytest

from tailwatch_analyzer.monitor import Monitor
from tests.analyzer.made_up import EPOCH_S, Rig, span

HOOK = [{"url": "http://127.0.0.1:9/never-started"}]
HOUR_S, DAY_S = 3600, 86400
THIN = 0.2  # Requests a second that just fill each of a trend's points.


class Night(Rig):
    def __init__(self, data, now_s=100, **settings):
        """It starts where one of a trend's steps does."""
        super().__init__(data, **{"webhook": HOOK} | settings)
        self.now_s, self.saving = now_s, True
        self._start()

    @property
    def clock_s(self):
        return EPOCH_S + self.now_s + 1

    def restart(self, **settings):
        super().restart(**settings)
        self._start()

    def step(self, delay_s=0):
        """Unless it is `saving`, it saves only when a running analyzer would."""
        monitor = self.analyzer.monitor
        for later_s in (0,) if self.saving else (0, 3):
            monitor.step(self.clock_s + delay_s + later_s, last=self.saving)
            while monitor.behind:
                monitor.step(self.clock_s + delay_s + later_s, last=self.saving)
        self.analyzer.check(self.clock_s + delay_s + later_s)

    def serve(self, seconds, trace, rate=2, every_s=None):
        for _ in range(seconds // (every_s or seconds)):
            self.play(every_s or seconds, trace, rate)

    def wait(self, seconds):
        for _ in range(seconds // 60):
            self.now_s += 60
            self.step()

    def accept(self, incident_id):
        self.analyzer.accept(incident_id, "ada", self.clock_s)

    def story(self):
        types = {each.id: each.type for each in self.incidents()}
        return [f"{types[incident_id]} {notice}" for incident_id, notice in self.notices()]

    def taking(self, ms, route="GET /"):
        return lambda at_ms: [span(route, at_ms, self.jitter(ms))]

    def calling(self, ms, own_ms=40):
        """`web` waits for `fraud`, or fails where `ms` is None."""

        def trace(at_ms):
            own, theirs = self.jitter(own_ms), self.jitter(ms or 1)
            root = span("GET /", at_ms, own + theirs + 1, service="web", failed=not ms)
            call = span("POST", at_ms + own, theirs + 1, root, kind="client", failed=not ms)
            answer = span("POST /x", at_ms + own + 0.5, theirs, call, service="fraud")
            return [root, call, answer] if ms else [root, call]

        return trace

    def _start(self):
        of = self.analyzer
        of.monitor = Monitor(of.config, of.telemetry, of.control, of.outbox, self.clock_s)


def exactly(ms):
    return lambda at_ms: [span("GET /", at_ms, ms)]


def steady(tmp_path):
    night = Night(tmp_path)
    night.serve(110, night.taking(50), every_s=10)
    return night


def test_a_gap_in_an_incident_is_no_recovery_and_no_second_incident(tmp_path):
    night = steady(tmp_path)
    night.serve(30, night.taking(500))
    night.wait(600)
    (incident,) = night.incidents()
    assert incident.status == "firing"
    assert night.clock_s - incident.last_data_at.timestamp() >= 600
    night.serve(60, night.taking(500))
    assert night.story() == ["latency firing"]


def test_hovering_at_the_slo_is_one_page_and_one_resolved_notice(tmp_path):
    night = Night(tmp_path, slo=[{"service": "fraud", "p99_ms": 1000}])
    night.serve(60, exactly(1200))
    night.serve(1200, lambda at_ms: exactly((980, 1020)[int(at_ms // 60_000) % 2])(at_ms), rate=1)
    assert night.story() == ["latency firing"]
    night.serve(1200, exactly(500), rate=1)
    assert night.story() == ["latency firing", "latency resolved"]


def test_one_bad_request_of_five_pages_nobody_and_spends_budget(tmp_path):
    night = Night(tmp_path, slo=[{"service": "fraud", "p99_9_ms": 1000}])
    for ms in (10, 10, 5000, 10, 10):
        night.serve(720, exactly(ms), rate=1 / 720)
    night.wait(120)
    assert night.incidents() == []
    (status,) = night.analyzer.budgets.statuses(night.clock_s)
    budget = status.objectives[0].budget
    assert (budget.state, budget.requests, budget.bad) == ("too_few_requests", 5, 1)


def test_a_long_incident_does_not_hide_a_milder_one(tmp_path):
    night = steady(tmp_path)
    night.serve(1200, night.taking(2000))
    assert night.story() == ["latency firing"]
    night.serve(600, night.taking(50))
    night.serve(300, night.taking(250))
    assert night.story() == ["latency firing", "latency resolved", "latency firing"]


def test_steady_failures_page_through_the_budget_once(tmp_path):
    night = Night(tmp_path, slo=[{"service": "fraud", "p99_9_ms": 1000}])

    def failing(at_ms):
        return [span("GET /", at_ms, night.jitter(10), failed=night.random.random() < 0.05)]

    night.serve(HOUR_S, failing, rate=0.5)
    night.restart()
    night.wait(60)
    assert night.story() == ["budget firing"]
    night.serve(HOUR_S, night.taking(10), rate=0.5)
    assert night.story() == ["budget firing", "budget resolved"]


def test_a_silence_pages_once_and_ends_with_a_request_or_by_being_accepted(tmp_path):
    night = steady(tmp_path)
    night.wait(360)
    night.restart()
    night.wait(360)
    assert night.story() == ["silence firing"]
    night.serve(10, night.taking(50))
    night.wait(360)
    night.accept(2)
    night.restart()
    night.wait(600)
    assert night.story() == ["silence firing", "silence resolved"] * 2


@pytest.mark.slow
def test_an_accepted_pause_between_bursts_does_not_page_again(tmp_path):
    night = steady(tmp_path)
    night.wait(600)
    night.accept(1)
    night.serve(10, night.taking(50))
    night.wait(600)
    assert night.story() == ["silence firing", "silence resolved"]
    night.wait(900)
    assert night.story()[2:] == ["silence firing"]


@pytest.mark.slow
def test_a_machine_that_was_suspended_finds_no_silence(tmp_path):
    night = steady(tmp_path)
    night.now_s += HOUR_S
    night.step()
    assert night.story() == []
    night.wait(360)
    assert night.story() == ["silence firing"]


TEAMS = [{"url": f"http://127.0.0.1:9/{name}", "services": name} for name in ("web", "fraud")]


@pytest.mark.parametrize(("webhook", "severity"), [(HOOK, "warning"), (TEAMS, "critical")])
@pytest.mark.slow
def test_a_dead_service_whose_caller_fails_wakes_each_team_once(tmp_path, webhook, severity):
    night = Night(tmp_path, webhook=webhook)
    night.serve(60, night.calling(50), rate=1)
    for pulse in night.analyzer.monitor._detector.pulses.values():
        pulse.covered_s, pulse.beats = DAY_S, DAY_S / 5
    night.serve(180, night.calling(None), rate=1, every_s=45)
    found = [(each.type, each.severity) for each in night.incidents()]
    assert found == [("errors", "critical"), ("silence", severity)]
    night.serve(60, lambda at_ms: [span("GET /", at_ms, night.jitter(40), service="web")])
    night.now_s += 400
    night.step()
    assert [each.severity for each in night.incidents() if not each.ended_at] == ["critical"]


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    night = Night(tmp_path_factory.mktemp("history"))
    night.serve(6 * HOUR_S, night.calling(100), THIN)
    assert night.incidents() == []
    return night


@pytest.fixture
def later(history, tmp_path):
    def copy(**settings):
        shutil.copytree(history.config.data, tmp_path, dirs_exist_ok=True)
        return Night(tmp_path, history.now_s, **settings)

    return copy


def drifting(later):
    night = later()
    night.serve(1800, night.calling(150), THIN)
    return night


def test_a_drift_and_its_callers_are_one_incident_until_it_is_accepted(later):
    night = drifting(later)
    (incident,) = night.incidents()
    assert (incident.service, incident.services) == ("fraud", ["fraud", "web"])
    assert incident.summary.startswith("p50 of fraud POST /x has")
    night.accept(1)
    night.restart()
    night.serve(2 * HOUR_S, night.calling(150), THIN)
    assert night.story() == ["drift firing", "drift resolved"]


@pytest.mark.slow
def test_a_crash_just_after_a_drift_has_paged_does_not_resolve_it(later):
    night = later()
    night.saving = False
    night.serve(240, night.calling(150), THIN * 2)
    while not night.incidents():
        assert night.now_s < 7 * HOUR_S
        night.serve(60, night.calling(150), THIN * 2)
    night.restart()
    night.step()
    assert night.story() == ["drift firing"]


@pytest.mark.slow
def test_accepting_a_drift_does_not_accept_an_outage(later):
    night = drifting(later)
    night.serve(60, night.calling(3000))
    night.accept(1)
    night.serve(60, night.calling(3000))
    assert [each.type for each in night.incidents() if not each.ended_at] == ["latency"]


@pytest.mark.slow
def test_an_incident_is_not_followed_by_a_drift(later):
    night = later(slo=[{"service": "fraud", "p50_ms": 125}])
    night.serve(900, night.calling(170), THIN, every_s=300)
    night.serve(600, night.calling(100), THIN, every_s=300)
    assert night.story() == ["latency firing", "latency resolved"]


@pytest.mark.slow
def test_a_route_that_is_gone_lets_go_of_its_drift(later):
    night = drifting(later)
    night.now_s += DAY_S
    night.step()
    assert night.story() == ["drift firing"]
    others = [night.taking(10), lambda at_ms: [span("GET /new", at_ms, 10, service="web")]]
    night.serve(60, lambda at_ms: [each for trace in others for each in trace(at_ms)])
    assert night.story() == ["drift firing", "drift resolved"]


def test_a_drift_in_old_history_pages_nobody(later):
    night = later()
    night.play(1800, night.calling(150), THIN, delay_s=7 * DAY_S)
    assert night.story() == []
