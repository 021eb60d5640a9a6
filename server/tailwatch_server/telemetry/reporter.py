"""The front's side of telemetry: sample the records and hand them over."""

import asyncio
import random

from tailwatch.config import Serve
from tailwatch_server.driver import Driver
from tailwatch_server.telemetry.exporter import run_exporter
from tailwatch_server.telemetry.records import Report
from tailwatch_server.workers import Worker

EVERY_S = 0.5
BUDGET_PER_S = 1000
MAX_UNSENT_BYTES = 4 << 20  # Past this the exporter is stuck, and new reports are dropped.
LAST_EXPORT_S = 2


async def report(driver: Driver, settings: Serve) -> None:
    """Report until cancelled, and once more then."""
    exporter = Worker("exporter", run_exporter, driver.identity, settings)
    running = asyncio.create_task(exporter.keep_running(LAST_EXPORT_S))
    driver.records = []
    try:
        while not running.done():
            await asyncio.sleep(EVERY_S)
            _hand_over(driver, exporter)
        running.result()
    finally:
        _hand_over(driver, exporter)
        running.cancel()
        await asyncio.wait([running])


def _hand_over(driver: Driver, exporter: Worker) -> None:
    records, driver.records = driver.records or [], []
    if exporter.unsent_bytes() > MAX_UNSENT_BYTES:
        return
    # Sampling after the fact knows the count, so a burst cannot overrun the budget.
    budget, kept_ratio = int(BUDGET_PER_S * EVERY_S), 1.0
    if len(records) > budget:
        records, kept_ratio = random.sample(records, budget), budget / len(records)
    version = driver.signature.version if driver.signature else None
    exporter.send(Report(records, kept_ratio, version, [each.pid for each in driver.replicas]))
