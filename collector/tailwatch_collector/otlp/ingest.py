"""The one way in, which both transports call."""

import asyncio
from concurrent.futures import Future
from typing import Protocol

from google.protobuf.message import Message

from tailwatch_collector.otlp import counters, errors, json_encoding
from tailwatch_collector.otlp.decoded import OVER_LIMIT, Rejections
from tailwatch_collector.otlp.signals import SIGNALS, Export, Signal, parse_export

INLINE_BYTES = 512 << 10  # A larger body is parsed in a thread, so that others are still answered.
LOGS_NOT_KEPT = "tailwatch does not store logs. Set OTEL_LOGS_EXPORTER=none to stop sending them"

json_encoding.prepare(*(signal.request for signal in SIGNALS))


class Sink(Protocol):
    """Where the receivers put exports: the collector's writer, or a relay's buffer."""

    def submit(self, export: Export) -> Future[Rejections]:
        """The future is done once the export is durable. `Unavailable` makes senders retry."""

    def is_ready(self) -> bool: ...


def refuse(error: Exception) -> errors.Refusal:
    refusal = errors.refusal(error)
    counters.REFUSED.labels(errors.REASONS[refusal.http_status]).inc()
    return refusal


async def ingest(sink: Sink, signal: Signal, body: bytes, *, is_json: bool = False) -> Message:
    """Store an export, and give the reply once it is committed."""

    def parse() -> Export:
        protobuf = json_encoding.json_to_protobuf(body, signal.request) if is_json else body
        return parse_export(signal, protobuf)

    export = parse() if len(body) <= INLINE_BYTES else await asyncio.to_thread(parse)
    if not export.items:
        return signal.reply(Rejections())
    if signal.table is None:
        counters.REJECTED.labels(signal.name, "not_kept").inc(export.items)
        return signal.reply(Rejections({LOGS_NOT_KEPT: export.items}))
    rejections = await asyncio.wrap_future(sink.submit(export))
    counters.ACCEPTED.labels(signal.name).inc(export.items - rejections.total())
    count_rejections(signal, rejections)
    return signal.reply(rejections)


def count_rejections(signal: Signal, rejections: Rejections) -> None:
    for why, count in rejections.items():
        reason = "over_limit" if why.startswith(OVER_LIMIT) else "invalid"
        counters.REJECTED.labels(signal.name, reason).inc(count)
