"""Scrapes every target on its own timer, in one thread."""

import asyncio
import logging
import ssl
import threading
import time
import zlib
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from tailwatch.config import Config
from tailwatch.config.scrape import Scrape
from tailwatch.errors import Unavailable, UserError
from tailwatch.scraping import Health
from tailwatch_collector.prometheus.discovery import Discovery, Target, job_resource
from tailwatch_collector.prometheus.export import Export
from tailwatch_collector.prometheus.fetch import ScrapeError, fetch, new_client
from tailwatch_collector.prometheus.recorder import Recorder, Selection

SEND_EVERY_S = 1.0  # Storing an export has a fixed cost, so scrapes share one.
EXPORT_BYTES = 1 << 20
MOST_HELD_BYTES = 32 << 20  # While the collector refuses. Past this the oldest are lost.
WARN_EVERY_S = 600
ACCEPT = "text/plain;version=0.0.4,*/*;q=0.1"

log = logging.getLogger("tailwatch")


class Scraper:
    def __init__(self, config: Config, submit: Callable[[bytes], Iterable[str] | None]) -> None:
        """`submit` stores an export, and says why points were rejected, or raises UserError."""
        self._jobs = [(job, _tls(job)) for job in config.scrape]
        self._submit = submit
        self._said_s: dict[str, float] = {}
        self._scraped: deque[bytes] = deque()
        self._stopping = threading.Event()
        # Daemons, since a name look-up cannot be interrupted.
        self._threads = [
            threading.Thread(target=run, name=name, daemon=True)
            for name, run in (("scraper", self._scrape_all), ("scrape-sender", self._send_all))
            if self._jobs
        ]
        for thread in self._threads:
            thread.start()

    def close(self) -> None:
        self._stopping.set()
        for thread in self._threads:
            thread.join(2)

    def _send_all(self) -> None:
        held: deque[bytes] = deque()
        stopping = False
        while not stopping:
            stopping = self._stopping.wait(SEND_EVERY_S)
            while self._scraped:
                export = bytearray()
                while self._scraped and len(export) < EXPORT_BYTES:
                    export += self._scraped.popleft()
                held.append(bytes(export))
            with suppress(Unavailable):
                while held:
                    self._send(held[0])
                    held.popleft()
            while sum(map(len, held)) > MOST_HELD_BYTES:
                held.popleft()
                self._warn(
                    "The collector has taken nothing for too long, so the oldest are dropped."
                )

    def _send(self, export: bytes) -> None:
        try:
            for why in self._submit(export) or ():
                self._warn(f"They were rejected: {why}.")
        except Unavailable:
            raise
        except UserError as refusal:
            self._warn(str(refusal))

    def _warn(self, cause: str) -> None:
        now_s = time.monotonic()
        self._said_s = {said: at for said, at in self._said_s.items() if at > now_s - WARN_EVERY_S}
        if cause not in self._said_s:
            self._said_s[cause] = now_s
            log.warning("Some scraped points were not stored. %s", cause)

    def _scrape_all(self) -> None:
        async def run() -> None:
            jobs = [asyncio.create_task(self._run_job(*job)) for job in self._jobs]
            await asyncio.to_thread(self._stopping.wait)
            for job in jobs:
                job.cancel()

        # Apart from the loop's own threads, which slow name look-ups can fill.
        with ThreadPoolExecutor(2, "scrape-parser") as self._parsers:
            asyncio.run(run())

    async def _run_job(self, job: Scrape, tls: ssl.SSLContext) -> None:
        selection = Selection(job)
        running: dict[Target, asyncio.Task[None]] = {}
        complaint = _Complaint(f"Cannot discover all targets of {job.service}")
        async with new_client(tls, "application/json") as client:
            discovery = Discovery(job, client)
            while True:
                try:
                    targets, error = await discovery.refresh()
                except Exception as bug:
                    targets, error = set(running), complaint.about(bug)
                complaint.note(error)
                for gone in running.keys() - targets:
                    running.pop(gone).cancel()
                for new in targets - running.keys():
                    running[new] = asyncio.create_task(self._run_target(job, tls, selection, new))
                export = Export(job_resource(job), time.time_ns())
                labels = [("error", error)] if error else []
                export.gauge(Health.DISCOVERY_UP, not error, labels=labels)
                self._scraped.append(export.to_bytes())
                await asyncio.sleep(min(job.refresh_s, job.interval_s if error else 60))

    async def _run_target(
        self, job: Scrape, tls: ssl.SSLContext, selection: Selection, target: Target
    ) -> None:
        loop = asyncio.get_running_loop()
        recorder = Recorder(job, selection, target, time.time_ns())
        instance = dict(target.resource)["service.instance.id"]
        complaint = _Complaint(f"Cannot scrape {instance!r} of {job.service}")
        phase_s = zlib.crc32(target.url.encode()) / 2**32 * job.interval_s  # Spreads the load.
        async with new_client(tls, ACCEPT) as client:
            while True:
                await asyncio.sleep(job.interval_s - (loop.time() - phase_s) % job.interval_s)
                began_s = loop.time()
                try:
                    limits = job.timeout_s, job.max_body_bytes
                    page = await fetch(client, target.url, _token(job), *limits)
                    timing = time.time_ns(), loop.time() - began_s
                    export = await loop.run_in_executor(
                        self._parsers, recorder.record, page, *timing
                    )
                    error = ""
                except Exception as fault:
                    error = complaint.about(fault)
                    export = recorder.failed(error, time.time_ns(), loop.time() - began_s)
                complaint.note(error)
                self._scraped.append(export)
                await asyncio.sleep(job.interval_s / 10)  # A timer may fire a little early.


class _Complaint:
    """Logs a fault when it begins or changes, not at every scrape."""

    def __init__(self, subject: str) -> None:
        self._subject, self._last = subject, ""

    def about(self, fault: Exception) -> str:
        if isinstance(fault, ScrapeError):
            return str(fault)
        error = "A bug in tailwatch. Its log has the traceback."
        if error != self._last:
            log.error("%s.", self._subject, exc_info=fault)
        return error

    def note(self, error: str) -> None:
        if error and error != self._last:
            log.warning("%s. %s", self._subject, error)
        self._last = error


def _token(job: Scrape) -> str | None:
    if not job.token_file:
        return job.token.get_secret_value() if job.token else None
    try:
        return job.token_file.read_text(errors="replace").strip()
    except OSError as error:
        raise ScrapeError(f"Cannot read token_file: {error.strerror}. Check it.") from None


def _tls(job: Scrape) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=job.ca_file)
    except OSError:
        raise UserError(f"Cannot read certificates from {job.ca_file}. Give a PEM file.") from None
