"""A real data folder with requests written straight into it, and a clock that the test moves."""

import numpy as np

from tailwatch.config import Config
from tailwatch_analyzer.moments import at_second
from tailwatch_analyzer.slo.budgets import Budgets
from tailwatch_analyzer.slo.check import BudgetCheck
from tailwatch_store.control.database import Control
from tailwatch_store.control.models import Incident
from tailwatch_store.folder import Folder
from tailwatch_store.queries import Telemetry
from tests.store.rows import THIS_HOUR_NS, requests

NOW_S = THIS_HOUR_NS // 10**9
HOUR, DAY = 60, 1440  # In minutes.


class Record:
    """Times are in minutes from NOW_S."""

    def __init__(self, data, *slos):
        self.folder = Folder(data)
        self.telemetry, self.control = Telemetry(self.folder), Control(self.folder)
        self.control.migrate()
        self.held, self.notices = {}, []
        self.restart(*slos)

    def restart(self, *slos):
        self.slos = Config(slo=[{"service": "fraud"} | each for each in slos]).slo
        self.budgets = Budgets(self.slos, self.telemetry)
        self.check = BudgetCheck(self.budgets, self.control)

    def add(self, minutes, ms=10.0, table="requests", **columns):
        table = self.telemetry.tables[table]
        seq = table.position() + 1
        ends_ns = THIS_HOUR_NS + (np.atleast_1d(minutes) * 60e9).astype(np.int64) + 10**9
        table.append(requests(seq, ends_ns, ms, **columns), seq)

    def add_counts(self, minutes, each, bad_ratio, seed=0):
        """`each` requests a minute on average, of which some take 5 s and the rest 10 ms."""
        random = np.random.default_rng(seed)
        counts = random.poisson(each, len(minutes))
        bad = random.binomial(counts, bad_ratio)
        ms = np.repeat([10.0, 5000.0], len(minutes))
        self.add(np.tile(minutes, 2), ms, "buckets", weight=np.append(counts - bad, bad) * 1.0)

    def budgets_at(self, minute=0):
        statuses = self.budgets.statuses(NOW_S + minute * 60)
        return [objective.budget for status in statuses for objective in status.objectives]

    def incident(self, kind, from_minute, to_minute=None):
        start = at_second(NOW_S + from_minute * 60)
        row = Incident(
            **dict.fromkeys(("started_at", "opened_at", "last_data_at"), start),
            **dict.fromkeys(("environment", "summary", "advice"), ""),
            ended_at=to_minute and at_second(NOW_S + to_minute * 60),
            type=kind,
            severity="critical",
            service="fraud",
            services=["fraud"],
            explanation={},
        )
        with self.control.write() as records:
            records.add(row)

    def watch(self, from_minute, to_minute, every=1):
        """Each change so far, as its minute and a severity or `resolved`."""
        for minute in range(from_minute, to_minute, every):
            found = {each.key: each for each in self.check(NOW_S + minute * 60 + 30, self.held)}
            for key in self.held.keys() - found.keys():
                self.notices.append((minute, "resolved"))
                self.incident("budget", (self.held[key].since_s - NOW_S) / 60, minute)
            for key, condition in found.items():
                if key not in self.held or self.held[key].severity != condition.severity:
                    self.notices.append((minute, str(condition.severity)))
            self.held = found
        return self.notices

    @property
    def story(self):
        return [what for _, what in self.notices]
