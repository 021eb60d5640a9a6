"""The analyzer's parts, and the threads that keep them going."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

import pyarrow as pa

from tailwatch import api
from tailwatch.config import Config
from tailwatch.conventions import NS_PER_MS, NS_PER_S
from tailwatch.errors import Unavailable
from tailwatch_analyzer import scenes
from tailwatch_analyzer.alerting.checker import Checker
from tailwatch_analyzer.alerting.condition import Check, Condition
from tailwatch_analyzer.alerting.faults import Faults
from tailwatch_analyzer.alerting.heartbeat import Heart
from tailwatch_analyzer.alerting.lifeline import Lifeline
from tailwatch_analyzer.alerting.outbox import Outbox
from tailwatch_analyzer.alerting.pager import Pager
from tailwatch_analyzer.alerting.watchdog import ANALYZE_JOB, Passes, Watchdog
from tailwatch_analyzer.monitor import Monitor
from tailwatch_analyzer.remediation.actions import Actions
from tailwatch_analyzer.remediation.targets import Targets
from tailwatch_analyzer.slo.budgets import Budgets
from tailwatch_analyzer.slo.check import BudgetCheck
from tailwatch_store.control.copies import copies
from tailwatch_store.control.database import Control
from tailwatch_store.control.models import Incident
from tailwatch_store.folder import Folder
from tailwatch_store.publish import publish
from tailwatch_store.queries import Telemetry, Window
from tailwatch_store.retention import retain

STEP_EVERY_S = 0.35
CHECK_EVERY_S = 2
WATCH_EVERY_S = 2
PUBLISH_EVERY_S = 1.5
UPKEEP_EVERY_S = 2
ROLL_UP_EVERY_S = 20  # Readers add what is not yet rolled up, so this delays nothing.
RETAIN_EVERY_S = 5
PAUSE_AFTER_FAULT_S = 5
STALLED_AFTER_S = 60
CURRENT_S = 15


class Analyzer:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.folder = Folder(config.data)
        self.telemetry = Telemetry(self.folder)
        self.control = Control(self.folder)
        self.targets = Targets(config.target)
        self.actions = Actions(self.telemetry, self.control, self.targets)
        self.faults, self.passes = Faults(), Passes()
        self.outbox = Outbox(self.control, config, self.faults)
        self.pager = Pager(self.outbox, config.dashboard_url)
        self.monitor = self._new_monitor()
        self.watchdog = Watchdog(config, self.passes, self.faults, self.outbox, time.time())
        self.lifeline = Lifeline(self.folder, self.outbox, self.watchdog)
        self.heart = Heart(config.heartbeat, self.watchdog.is_working)
        self.budgets = Budgets(config.slo, self.telemetry)
        # Incidents are stored under these names. The monitor is made anew after a fault, so it is
        # looked up on each call.
        checks: dict[str, Check] = {
            "tailwatch": self.lifeline.check,  # First: a dead collector accounts for all silence.
            "silence": self._caught_up(lambda now_s, held: self.monitor.silences(now_s, held)),
            "budget": self._caught_up(BudgetCheck(self.budgets, self.control)),
            "drift": self._caught_up(lambda now_s, held: self.monitor.drifts(now_s, held)),
        }
        self.checker = Checker(self.control, self.pager, checks, self._explain, self.faults)
        self._spoiled = False
        self._stopping = threading.Event()
        self._published: object = None
        self._copies: tuple[int, dict[str, pa.Table]] = -1, {}

    @property
    def analyzed_s(self) -> float | None:
        """Between the faults of a monitor that keeps failing there are passes that do nothing."""
        streak = self.faults.current(time.time()).get(ANALYZE_JOB)
        return streak.first_s if streak and streak.lasting else self.passes.analyzed_s

    @property
    def stalled(self) -> bool:
        return self.analyzed_s is None or time.time() - self.analyzed_s > STALLED_AFTER_S

    @contextmanager
    def running(self) -> Iterator[None]:
        """On the way out, whatever the collector has stored is analyzed and published."""
        with suppress(Unavailable):  # On a full disk, retention must still get to run.
            self.publish()
        self.outbox.start()
        jobs = {
            self.analyze: STEP_EVERY_S,
            self.check: CHECK_EVERY_S,
            self.publish: PUBLISH_EVERY_S,
            self._keep_up: UPKEEP_EVERY_S,
            self._roll_up: ROLL_UP_EVERY_S,
            self._retain: RETAIN_EVERY_S,
        }
        threads = [threading.Thread(target=self._repeat, args=job) for job in jobs.items()]
        for thread in threads:
            thread.start()
        for job in (self._watch, self._sound_alarm, self._beat):
            # They wait on the network, which must not hold up a stop.
            threading.Thread(target=self._repeat, args=(job, WATCH_EVERY_S), daemon=True).start()
        try:
            yield
        finally:
            self._stopping.set()
            for thread in threads:
                thread.join()
            self.analyze(last=True)
            self.publish()

    def analyze(self, last: bool = False) -> None:
        if self._spoiled:
            self.monitor = self._new_monitor()
        self._spoiled = True
        while True:
            self.monitor.step(time.time(), last)
            self.passes.analyzed_s = time.time()
            if not self.monitor.behind or self._stopping.is_set():
                break
        self._spoiled, self.passes.caught_up_s = False, time.time()

    def check(self, now_s: float | None = None) -> None:
        self.checker.step(now_s or time.time())
        self.pager.sweep(self.control, now_s or time.time())
        self.passes.checked_s = now_s or time.time()

    def accept(self, incident_id: int, actor: str, now_s: float) -> None:
        with self.control.read() as records:
            is_spike = records.get(Incident, incident_id).spike_id is not None
        if is_spike:
            self.monitor.accept(incident_id, actor, now_s)
        else:
            self.checker.accept(
                incident_id, actor, now_s, lambda held: self.monitor.accept_condition(held, now_s)
            )
            self.outbox.wake()

    def publish(self) -> None:
        changes = self.control.changes
        state = changes, [table.files() for table in self.telemetry.tables.values()]
        if state == self._published:
            return
        if changes != self._copies[0]:
            with self.control.read() as records:
                self._copies = changes, copies(records)
        publish(self.folder, self.telemetry, self._copies[1])
        self._published = state

    def _caught_up(self, check: Check) -> Check:
        """While the monitor is behind, what it has not read would pass for silence or be news."""

        def waiting(now_s: float, held: Mapping[str, Condition]) -> list[Condition]:
            current = now_s - self.monitor.caught_up_s < CURRENT_S
            return check(now_s, held) if current else list(held.values())

        return waiting

    def _watch(self) -> None:
        self.watchdog.look(time.time())

    def _sound_alarm(self) -> None:
        self.lifeline.step(time.time())

    def _beat(self) -> None:
        self.heart.beat(time.time())

    def _keep_up(self) -> None:
        telemetry = self.telemetry
        try:
            for table in (telemetry.links, *telemetry.rolled_up, *telemetry.rollups):
                table.maintain()
        finally:
            self.actions.measure(datetime.now(UTC))

    def _roll_up(self) -> None:
        for rollup in self.telemetry.rollups:
            rollup.feed()

    def _retain(self) -> None:
        with self.control.read() as records:
            read_seq = records.cursors()
        # The cursors are saved only now and then.
        read_seq["spans"] = max(read_seq.get("spans", 0), self.telemetry.requests.position())
        now_ms = time.time_ns() // NS_PER_MS
        retain(self.folder, self.telemetry, self.config.store, read_seq, now_ms)

    def _explain(self, condition: Condition) -> api.Explanation:
        during, normal = (
            span_s and Window(span_s[0] * NS_PER_S, span_s[1] * NS_PER_S)
            for span_s in (condition.during_s, condition.normal_s)
        )
        assert during
        return scenes.explained_window(
            self.telemetry, self.control, condition.environment, condition.service, during, normal
        )

    def _new_monitor(self) -> Monitor:
        return Monitor(self.config, self.telemetry, self.control, self.outbox, time.time())

    def _repeat(self, job: Callable[[], None], every_s: float) -> None:
        while not self._stopping.is_set():
            pause_s = every_s
            try:
                job()
            except Exception as error:
                self.faults.note(f"{job.__name__.strip('_')} step", error, time.time())
                pause_s = PAUSE_AFTER_FAULT_S
            self._stopping.wait(pause_s)
