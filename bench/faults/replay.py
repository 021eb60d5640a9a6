"""Feeds a kept run's telemetry through a fresh analyzer, on a clock that skips ahead."""

import asyncio
import math
import time
from unittest.mock import patch

import httpx
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from starlette.responses import Response

from bench.faults.pages import Pages
from bench.faults.score import LATE_S, QUICKEST_S
from tailwatch.config import Config
from tailwatch.conventions import NS_PER_S
from tailwatch_analyzer.analyzer import CHECK_EVERY_S, Analyzer
from tailwatch_analyzer.api.app import create_app
from tailwatch_store.control.database import Control
from tailwatch_store.folder import Folder
from tailwatch_store.queries import Telemetry

STORING_S = 0.2  # About how long after its newest row a commit could be read.
UPKEEP_EVERY_S = 20
STRIDE_S = 4


class Tape:
    """A table's rows, by the time at which they came."""

    def __init__(self, table, left_out):
        rows = pa.concat_tables(pq.ParquetFile(file).read() for file in table.files())
        self._rows = rows.filter(~pc.field("service").isin(pa.array(left_out, pa.string())))
        self._rows = self._rows.sort_by("seq")
        seqs, newest_ns = (self._rows[name].to_numpy() for name in ("seq", table.spec.last_ns))
        last_of_commit = np.searchsorted(seqs, seqs, "right") - 1
        self.came_s = np.maximum.accumulate(newest_ns)[last_of_commit] / NS_PER_S + STORING_S
        self._played = 0

    def play(self, into, now_s):
        upto = int(np.searchsorted(self.came_s, now_s))
        if rows := self._rows.slice(self._played, upto - self._played):
            into.append(rows, rows["seq"][-1].as_py())
        self._played = upto


def replay(kept, fresh, record, left_out, step_s):
    """The pages that today's analyzer sends. `left_out` names services to do without."""
    stored = Telemetry(Folder(kept))
    spans, metrics = Tape(stored.spans, left_out), Tape(stored.metrics, left_out)
    now_s = math.floor(spans.came_s[0])
    fresh.mkdir(parents=True)
    Control(Folder(fresh)).migrate()
    with (
        patch.object(time, "time", lambda: now_s),
        patch.object(time, "time_ns", lambda: int(now_s * NS_PER_S)),
    ):
        analyzer = Analyzer(Config(data=fresh))
        telemetry, changes = analyzer.telemetry, None
        app = httpx.ASGITransport(create_app(analyzer, Response()))
        http = httpx.AsyncClient(transport=app, base_url="http://127.0.0.1")
        pages = Pages(lambda path, params: asyncio.run(http.get(path, params=params)))
        while (last_s := now_s) < record["end_s"]:
            now_s += _stride_s(record["trials"], pages, now_s, step_s)
            metrics.play(telemetry.metrics, now_s)
            spans.play(telemetry.spans, now_s)
            analyzer.analyze()
            if last_s // CHECK_EVERY_S < now_s // CHECK_EVERY_S:
                analyzer.check()
            if changes != (changes := analyzer.control.changes):
                pages.note(now_s)
            if last_s // UPKEEP_EVERY_S < now_s // UPKEEP_EVERY_S:
                for table in telemetry.tables.values():
                    table.maintain()
                for rollup in telemetry.rollups:
                    rollup.feed()
        return pages.final()


def _stride_s(trials, pages, now_s, step_s):
    """Nearly all of the cost is by the step, so they are short only while a page is awaited."""
    awaited_s = [
        each["start_s"] + QUICKEST_S - now_s
        for each in trials
        if now_s < each["end_s"] + LATE_S and not pages.since(each["service"], each["start_s"])
    ]
    return max(step_s, min([STRIDE_S, *awaited_s]))
