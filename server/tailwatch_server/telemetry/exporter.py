"""The process that encodes telemetry and posts it to the collector."""

import gc
import os
import secrets
import socket
import time
from collections import defaultdict

import numpy as np

from tailwatch import replay_record
from tailwatch.config import Serve
from tailwatch.conventions import NS_PER_S
from tailwatch.replay_record import ARRIVALS, BATCHES, TEXTS, Chunk, Columns, Setting
from tailwatch_server.telemetry.gauges import ReplicaGauges
from tailwatch_server.telemetry.reports import Node, Report, Rows
from tailwatch_server.telemetry.sender import METRICS, TRACES, Sender
from tailwatch_server.telemetry.spans import Traces
from tailwatch_server.workers import receive

# A little under 0.4 s and 1 s, so that jitter does not skip to the report after the one due.
TRACES_EVERY_NS = 0.35 * NS_PER_S
GAUGES_EVERY_NS = 0.95 * NS_PER_S
# The wall clock is followed only when it is set, or neighbouring rows could change places.
CLOCK_STEP_NS = 50_000_000
# On a shared core requests come first, yet the exporter gets enough of it to report an overload.
NICENESS = 5
# It also leaves the core after about half a millisecond, unless it has fallen behind.
TRACES_IN_A_ROW, PAUSE_S, BEHIND_NS = 20, 0.0002, NS_PER_S


def run_exporter(channel: socket.socket, node: Node, settings: Serve) -> None:
    os.nice(NICENESS)
    sender, gauges, traces = Sender(settings), ReplicaGauges(), Traces(node)
    replays: defaultdict[str, Replay] = defaultdict(Replay)
    latest: dict[str, Report] = {}
    sent_ns = offset_ns = 0
    gc.freeze()

    def export() -> None:
        for replay in replays.values():
            replay.write(traces, offset_ns)
        if body := traces.encode():
            sender.offer(TRACES, body)

    for report in receive(channel, Report):
        now_ns = time.monotonic_ns()
        if abs(time.time_ns() - now_ns - offset_ns) > CLOCK_STEP_NS:
            offset_ns = time.time_ns() - time.monotonic_ns()
        latest[report.model] = report
        for count, record in enumerate(traces.add_requests(report, offset_ns), 1):
            if not count % TRACES_IN_A_ROW and time.monotonic_ns() - record.ended_ns < BEHIND_NS:
                time.sleep(PAUSE_S)
        replays[report.model].add(report, traces, offset_ns)
        if now_ns - sent_ns >= TRACES_EVERY_NS:
            export()
            traces, sent_ns = Traces(node), now_ns
        if now_ns - gauges.read_ns >= GAUGES_EVERY_NS:
            body = gauges.encode(node, list(latest.values()), now_ns, now_ns + offset_ns)
            sender.offer(METRICS, body)
            latest.clear()
    export()
    sender.finish()


class Replay:
    """One model's replay record, until it is written as chunks."""

    def __init__(self) -> None:
        self._run = secrets.token_hex(8)
        self._sequence = 0
        self._model, self._setting, self._set_ns = "", Setting("", ()), 0
        self._parts: list[Rows] = []

    def add(self, report: Report, traces: Traces, offset_ns: int) -> None:
        ready = tuple(replica.instance for replica in report.replicas if replica.ready)
        setting = Setting(report.policy, ready)
        if report.after_loss or setting != self._setting:
            self.write(traces, offset_ns)
            self._sequence += report.after_loss  # The reader sees the gap.
            self._model, self._setting, self._set_ns = report.model, setting, time.monotonic_ns()
        if report.rows:
            self._parts.append(report.rows)

    def write(self, traces: Traces, offset_ns: int) -> None:
        parts, self._parts = self._parts, []
        if not parts:
            return
        names = list(dict.fromkeys(name for part in parts for name in part.names))
        codes = [np.array([names.index(name) for name in part.names], int) for part in parts]

        def joined(tables: list[bytes], columns: tuple[str, ...]) -> Columns:
            read = [np.frombuffer(table, np.int64).reshape(len(columns), -1) for table in tables]
            found = {
                name: np.concatenate(
                    [
                        code[table[index]] if name in TEXTS else table[index]
                        for table, code in zip(read, codes, strict=True)
                    ]
                )
                for index, name in enumerate(columns)
            }
            found["unix_us"] += offset_ns // 1000
            return found

        set_us = (self._set_ns + offset_ns) // 1000
        for first_us, last_us, data in replay_record.write(
            Chunk(self._run, self._sequence, set_us, self._setting, names, b"", b""),
            joined([part.arrivals for part in parts], ARRIVALS),
            joined([part.batches for part in parts], BATCHES),
        ):
            values = {replay_record.DATA: data}
            name = replay_record.SPAN_NAME
            traces.add_note(self._model, name, first_us * 1000, last_us * 1000, values)
            self._sequence += 1
