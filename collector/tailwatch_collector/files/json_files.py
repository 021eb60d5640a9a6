"""JSON files: OTLP exports and Jaeger traces."""

import io
from collections.abc import Iterator
from typing import Any, TextIO

from tailwatch_collector.files.jaeger import jaeger_export
from tailwatch_collector.files.json_stream import Item, JsonStream
from tailwatch_collector.files.source import BadFile, Source, shown
from tailwatch_collector.otlp.errors import Malformed
from tailwatch_collector.otlp.json_encoding import json_to_protobuf
from tailwatch_collector.otlp.signals import LOGS, METRICS, TRACES, Export, parse_export

RESOURCES = {
    **dict.fromkeys(("resourceSpans", "resource_spans"), TRACES),
    **dict.fromkeys(("resourceMetrics", "resource_metrics"), METRICS),
    **dict.fromkeys(("resourceLogs", "resource_logs"), LOGS),
}
JAEGER_TRACES = "data"


def read_json(source: Source) -> Iterator[Export]:
    with source.open_text() as file:
        yield from _exports(source, file)


def exports_in_json(source: Source, body: bytes, where: str) -> Iterator[Export]:
    try:
        yield from _exports(source, io.StringIO(body.decode()))
    except (BadFile, UnicodeError) as error:
        raise BadFile(f"{where}, {error}") from None


def _exports(source: Source, file: TextIO) -> Iterator[Export]:
    stream = JsonStream(source, file, [*RESOURCES, JAEGER_TRACES])
    for members in stream.objects():
        line, is_known = stream.line(), False
        others: dict[str, Any] = {}
        for item in members:
            if item.key not in RESOURCES and item.key != JAEGER_TRACES:
                others[item.key] = item.value
                continue
            is_known = True
            if item.value is not None:
                yield _otlp(item) if item.key in RESOURCES else jaeger_export(item.value, item.line)
        if "spans" in others:  # One Jaeger trace, without the envelope of its API.
            yield jaeger_export(others, line)
        elif others and not is_known:
            raise BadFile(
                f"line {line}: an object with {shown(', '.join(others))} is neither OTLP "
                '("resourceSpans", "resourceMetrics") nor Jaeger ("data"). '
                "Export it in one of those, or save a request log as CSV."
            )


def _otlp(item: Item) -> Export:
    signal = RESOURCES[item.key]
    body = f'{{"{item.key}":[{item.text}]}}'.encode()
    try:
        export = parse_export(signal, json_to_protobuf(body, signal.request))
    except Malformed as error:
        problem = str(error).replace("The body is", "it is")
        raise BadFile(f"line {item.line}: {problem} Correct or delete it.") from None
    if type(item.value) is dict and any(key.startswith("instrumentationLib") for key in item.value):
        raise BadFile(
            f"line {item.line}: it has the names of OTLP before 0.15, which would be skipped. "
            "Replace instrumentationLibrary with scope in them."
        )
    return export
