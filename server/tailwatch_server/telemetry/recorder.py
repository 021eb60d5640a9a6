"""Takes one model's records, and turns them into counts and reports many at a time."""

import random
from collections.abc import Callable, Hashable, Iterable
from operator import attrgetter

import numpy as np
from msgspec.structs import replace

from tailwatch.conventions import NS_PER_MS
from tailwatch.policy import Policy
from tailwatch.replay_record import ARRIVALS, BATCHES
from tailwatch_server.telemetry.facts import BatchRecord, Record, Status
from tailwatch_server.telemetry.reports import Report, Rows
from tailwatch_server.telemetry.sampling import Sampler
from tailwatch_server.telemetry.tally import Tally
from tailwatch_server.telemetry.window import Ints, Window, coded, column


class Recorder:
    """Call `request(Record(…))` as a request ends, and `batch(BatchRecord(…))` as a batch does.

    Both are a list's `append`, and may be kept in a variable. Record every batch that ran, also a
    hedge that lost or a shadow's.
    """

    def __init__(self, model: str, status: Callable[[], Status]) -> None:
        self.model, self.status = model, status
        self._records: list[Record] = []
        self._batches: list[BatchRecord] = []
        self.request: Callable[[Record], None] = self._records.append
        self.batch: Callable[[BatchRecord], None] = self._batches.append
        self.tally = Tally()
        self._sampler = Sampler(random.Random())
        self._policy: tuple[Policy | None, str] = None, ""
        self._lost = False

    @property
    def pending(self) -> int:
        return len(self._records)

    def fold(self, now_ns: int, send: Callable[[Report], bool] | None) -> None:
        """Count what has been recorded, and offer a report of it to `send`."""
        records, batches = self._records.copy(), self._batches.copy()
        self._records.clear()
        self._batches.clear()
        status = self.status()
        policy = status.policy
        deadline_ns = round(policy.deadline_ms * NS_PER_MS)
        window = Window(records, deadline_ns) if records else None
        if window:
            self.tally.add(window, now_ns)
        if batches:
            self.tally.batch_rows.add(column(batches, "rows"))
            self.tally.batch_seconds.add(column(batches, "done_ns") - column(batches, "sent_ns"))
        if not send:
            return
        if self._policy[0] is not policy:
            self._policy = policy, policy.model_dump_json()
        chosen = self._sampler.choose(window, policy.telemetry, now_ns) if window else []
        sampled = [
            ([replace(records[index], batch_key=0, client=0) for index in kept.tolist()], chance)
            for kept, chance in chosen
        ]
        replayed = policy.telemetry.replay and (window or batches)
        report = Report(
            self.model,
            self._policy[1],
            policy.routing,
            deadline_ns,
            status.waiting,
            status.replicas,
            sampled,
            _rows(window or Window([], 0), batches) if replayed else None,
            self._lost,
        )
        if send(report):
            self.tally.traced += sum(len(kept) for kept, _ in chosen)
            self._lost = bool(records) and not replayed
        else:
            self.tally.unsent += len(records)
            self._lost |= bool(records)


def _rows(window: Window, batches: list[BatchRecord]) -> Rows:
    records, names = window.records, dict[str, int]()

    def named(texts: Iterable[str]) -> Ints:
        return np.array([names.setdefault(text, len(names)) for text in texts], np.int64)

    arrived_ns = column(records, "arrived_ns")
    arrivals = {
        **{name: column(records, name) for name in ("rows", "values", "body_bytes", "priority")},
        **{name: _numbers(map(attrgetter(name), records)) for name in ("batch_key", "client")},
        "unix_us": arrived_ns // 1000,
        "waited_us": (arrived_ns - column(records, "received_ns")) // 1000,
        "timeout_us": window.timeout_ns // 1000,
        "latency_us": (window.ended_ns - arrived_ns) // 1000,
        "outcome": named(kind.outcome for kind in window.kinds)[window.kind],
        "version": named(kind.version for kind in window.kinds)[window.kind],
    }
    sent_ns = column(batches, "sent_ns")
    ran = {
        **{name: column(batches, name) for name in ("rows", "values")},
        "unix_us": sent_ns // 1000,
        "service_us": (column(batches, "done_ns") - sent_ns) // 1000,
    }
    for name in ("instance", "version"):
        codes, texts = coded(map(attrgetter(name), batches))
        ran[name] = named(texts)[codes]
    return Rows(
        list(names),
        np.array([arrivals[name] for name in ARRIVALS])[:, arrived_ns > 0].tobytes(),
        np.array([ran[name] for name in BATCHES]).tobytes(),
    )


def _numbers(values: Iterable[Hashable]) -> Ints:
    """0 for None. Python salts the hash of a text anew in each process, so it names nobody."""
    hashes = np.fromiter(map(hash, values), np.int64)
    return np.where(hashes == hash(None), 0, hashes % 0xFFFFFF + 1)
