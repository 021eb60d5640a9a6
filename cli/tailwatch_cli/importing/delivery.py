"""Sees rows through from the inbox to the analysts' file, with or without `tailwatch up`."""

import time
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from pathlib import Path

from tailwatch.analysts import connect
from tailwatch.config import Config
from tailwatch.errors import NotFound, UserError
from tailwatch_store import inbox
from tailwatch_store.control.database import Control
from tailwatch_store.folder import Folder
from tailwatch_store.queries import Telemetry
from tailwatch_store.schema import SPANS

POLL_S = 0.2
STALLED_S = 120


def deliver(
    config: Config, parts: Mapping[Path, str], on_progress: Callable[[float], None]
) -> Counter[str]:
    """`parts` are files in the inbox, with their tables. Returns the new rows by table."""
    folder = Folder(config.data)
    telemetry, control = Telemetry(folder), Control(folder)
    new, waiting = Counter[str](), dict(parts)
    first_seq = telemetry.requests.position()
    last_seq: int | None = None
    newest_seqs: dict[str, int] | None = None
    state, moved_s = None, time.monotonic()
    while True:
        # Asked every time: `up` may stop while this waits, or the holder may be another import.
        is_done = _run_alone(config, folder)
        for path in list(waiting):
            if (count := inbox.new_rows(path)) is not None:
                new[waiting.pop(path)] += count
        if is_done:
            return new
        if not waiting and last_seq is None:
            last_seq = telemetry.spans.position() if SPANS.name in parts.values() else 0
        derived_seq = telemetry.requests.position()
        if last_seq and derived_seq < last_seq:
            # Spans that make no request leave that table as it is. This is saved less often.
            with control.read() as records:
                derived_seq = max(derived_seq, records.cursors().get(SPANS.name, 0))
        if last_seq is not None and derived_seq >= last_seq:
            newest_seqs = newest_seqs or _newest_seqs(telemetry)
            if _are_published(folder, newest_seqs):
                return new
        derived = (derived_seq - first_seq) / max(last_seq - first_seq, 1) if last_seq else 0
        on_progress((1 - len(waiting) / len(parts) + min(derived, 1)) / 2)

        if state != (now := (len(waiting), min(derived_seq, last_seq or 0))):
            state, moved_s = now, time.monotonic()
        elif time.monotonic() - moved_s > STALLED_S:
            raise UserError(
                f"The rows are safe in {folder.root}, but the tailwatch that runs there has not "
                f"moved them on for {STALLED_S} s. Look at its log, or restart it."
            )
        time.sleep(POLL_S)


def _run_alone(config: Config, folder: Folder) -> bool:
    """Do the work of `tailwatch up`, unless another process holds the folder."""
    with ExitStack() as held:
        try:
            held.enter_context(folder.claim())
        except UserError:
            return False
        from tailwatch_analyzer.analyzer import Analyzer

        Control(folder).migrate()
        inbox.adopt_all(folder)
        analyzer = Analyzer(config)  # Its outbox is never started, so no webhook is called.
        analyzer.analyze(last=True)
        analyzer.publish()
        return True


def _newest_seqs(telemetry: Telemetry) -> dict[str, int]:
    tables = (telemetry.spans, telemetry.metrics, telemetry.requests, telemetry.links)
    return {
        table.spec.name: max((file.last_seq for file in table.snapshot().files), default=0)
        for table in tables
    }


def _are_published(folder: Folder, seqs: Mapping[str, int]) -> bool:
    try:
        with closing(connect(folder.root)) as db:
            return all(
                db.execute(f"SELECT 1 FROM {view} WHERE seq >= {seq} LIMIT 1").fetchall()
                for view, seq in seqs.items()
                if seq
            )
    except NotFound:
        return False
