"""OTLP in binary files: bare protobuf, or messages that each follow their length.

The OpenTelemetry Collector's file exporter writes the length as 4 bytes, and may compress each
message with zstd. The specification's file exporter writes it as a varint.
"""

import itertools
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, BinaryIO

import pyarrow as pa
from google.protobuf.message import DecodeError

from tailwatch_collector.files.json_files import exports_in_json
from tailwatch_collector.files.source import ZSTD, BadFile, Source
from tailwatch_collector.otlp.signals import LOGS, METRICS, TRACES, Export, parse_export, points_of

RESOURCES_TAG = b"\x0a"  # The one field of every export: its repeated resources.


def is_framed(head: bytes) -> bool:
    """Of a length in 4 bytes, the first is smaller than any varint length, tag or letter."""
    return head[0] < 9


def read_binary(source: Source) -> Iterator[Export]:
    head = source.head()
    with source.open() as stream:
        for number in itertools.count(1):
            where = f"message {number}"
            if not stream.peek(1):  # type: ignore[attr-defined]
                return
            if head.startswith(RESOURCES_TAG):
                # One resource at a time, so that a large export needs little memory.
                if stream.read(1) != RESOURCES_TAG:
                    raise _not_otlp(where)
                size_bytes, written = _varint(stream)
                prefix = RESOURCES_TAG + written
            elif is_framed(head):
                size_bytes, prefix = int.from_bytes(stream.read(4).ljust(4, b"\x01")), b""
            else:
                size_bytes, prefix = _varint(stream)[0], b""
            if size_bytes > source.max_export_bytes:
                raise source.too_large(where)
            body = stream.read(size_bytes)
            if len(body) < size_bytes:
                raise BadFile(f"{where}: it is cut short. Copy the file again, once it is whole.")
            yield from _exports(source, prefix + body, where)


def _varint(stream: BinaryIO) -> tuple[int, bytes]:
    written = stream.read(1) or b"\x01"  # At the end of the file: a message that is cut short.
    while written[-1] & 0x80 and len(written) < 10:
        written += stream.read(1) or b"\x01"
    return sum((byte & 0x7F) << 7 * at for at, byte in enumerate(written)), written


def _exports(source: Source, body: bytes, where: str) -> Iterator[Export]:
    if body.startswith(ZSTD):
        body = pa.input_stream(pa.py_buffer(body), "zstd").read(source.max_export_bytes + 1)
        if len(body) > source.max_export_bytes:
            raise source.too_large(where)
    if body.startswith(b"{"):
        yield from exports_in_json(source, body, where)
        return
    # The three signals have the same outline, so only their items tell them apart.
    for signal, fits in (
        (TRACES, lambda request: any(span.start_time_unix_nano for span in _spans(request))),
        (METRICS, _has_points),
        (LOGS, _has_records),
        (TRACES, lambda request: all(len(span.span_id) == 8 for span in _spans(request))),
        (METRICS, lambda request: all(metric.name for metric in _metrics(request))),
    ):
        with suppress(DecodeError):
            if fits(signal.request.FromString(body)):
                yield parse_export(signal, body)
                return
    raise _not_otlp(where)


def _spans(request: Any) -> Iterator[Any]:
    scopes = (scope for resource in request.resource_spans for scope in resource.scope_spans)
    return (span for scope in scopes for span in scope.spans)


def _metrics(request: Any) -> Iterator[Any]:
    scopes = (scope for resource in request.resource_metrics for scope in resource.scope_metrics)
    return (metric for scope in scopes for metric in scope.metrics)


def _has_points(request: Any) -> bool:
    return any(metric.name and points_of(metric) for metric in _metrics(request))


def _has_records(request: Any) -> bool:
    scopes = (scope for resource in request.resource_logs for scope in resource.scope_logs)
    records = (record for scope in scopes for record in scope.log_records)
    return any(record.time_unix_nano or record.observed_time_unix_nano for record in records)


def _not_otlp(where: str) -> BadFile:
    return BadFile(
        f"{where}: it is not OTLP protobuf, or it is damaged. "
        "`tailwatch import --help` lists the formats."
    )
