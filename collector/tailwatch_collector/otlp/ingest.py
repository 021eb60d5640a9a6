"""The one way in, which both transports call."""

import asyncio

from google.protobuf.message import Message

from tailwatch_collector.otlp import json_encoding
from tailwatch_collector.otlp.decoded import Rejections
from tailwatch_collector.otlp.signals import SIGNALS, Export, Signal, parse_export
from tailwatch_collector.writer import Writer

INLINE_BYTES = 512 << 10  # A larger body is parsed in a thread, so that others are still answered.
LOGS_NOT_KEPT = "tailwatch does not store logs. Set OTEL_LOGS_EXPORTER=none to stop sending them"

json_encoding.prepare(*(signal.request for signal in SIGNALS))


async def ingest(writer: Writer, signal: Signal, body: bytes, *, is_json: bool = False) -> Message:
    """Store an export, and give the reply once it is committed."""

    def parse() -> Export:
        protobuf = json_encoding.json_to_protobuf(body, signal.request) if is_json else body
        return parse_export(signal, protobuf)

    export = parse() if len(body) <= INLINE_BYTES else await asyncio.to_thread(parse)
    if not export.items:
        return signal.reply(Rejections())
    if signal.destination is None:
        return signal.reply(Rejections({LOGS_NOT_KEPT: export.items}))
    return signal.reply(await asyncio.wrap_future(writer.submit(export)))
