"""A trace as Jaeger's UI and query API write it, as OTLP. Jaeger's times are microseconds."""

from decimal import Decimal
from typing import Any

from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status, TracesData

from tailwatch_collector.files.source import BadFile, shown
from tailwatch_collector.files.values import key_values
from tailwatch_collector.otlp.json_encoding import NOT_AN_ID
from tailwatch_collector.otlp.signals import TRACES, Export, parse_export

Json = dict[str, Any]

KINDS = {name.removeprefix("SPAN_KIND_").lower(): kind for name, kind in Span.SpanKind.items()}
# Tags that Jaeger made of OTLP's own fields, and that become those fields again.
FIELDS = {
    *("span.kind", "error", "otel.status_code", "otel.status_description", "w3c.tracestate"),
    *("otel.scope.name", "otel.library.name", "internal.span.format"),
}
# OpenTracing's names for what the privacy rules know under OpenTelemetry's.
LOG_FIELDS = {
    "message": "exception.message",
    "error.object": "exception.message",
    "stack": "exception.stacktrace",
}
_BOOLEANS = {"true": True, "false": False}
_NUMBERS = {"int64": int, "float64": float}


def jaeger_export(trace: Any, line: int) -> Export:
    export = TracesData()
    where = f"line {line}"
    try:
        scopes: dict[tuple[str, str], Any] = {}
        for number, span in enumerate(trace["spans"] or ()):
            where = f"line {line}, span {shown(span.get('spanID', number + 1))}"
            process = span.get("process") or trace["processes"][span["processID"]]
            tags = _tags(span.get("tags"))
            scope = str(tags.get("otel.scope.name") or tags.get("otel.library.name") or "")
            key = (span.get("processID") or repr(process), scope)
            if key not in scopes:
                resource = export.resource_spans.add()
                resource.resource.MergeFromString(key_values(_resource(process), 1))
                scopes[key] = resource.scope_spans.add(scope={"name": scope})
            _add_span(scopes[key].spans, span, tags)
        return parse_export(TRACES, export.SerializeToString())
    except KeyError as error:
        problem = f"{shown(error.args[0])} is missing"
    except (TypeError, ValueError, AttributeError, ArithmeticError, RecursionError) as error:
        problem = shown(error)
    raise BadFile(f"{where}: it is not a Jaeger trace: {problem}. Download it from Jaeger again.")


def _resource(process: Json) -> Json:
    tags = _tags(process.get("tags"))
    if "hostname" in tags:
        tags.setdefault("host.name", tags.pop("hostname"))
    return tags | {"service.name": process["serviceName"]}


def _add_span(spans: Any, span: Json, tags: Json) -> None:
    trace_id = _id(span["traceID"], 16)
    references = [
        (ref.get("refType") != "CHILD_OF", _id(ref["traceID"], 16), _id(ref["spanID"], 8))
        for ref in span.get("references") or ()
    ]
    # As in Jaeger, a span that only follows from another in its trace hangs below that one.
    parent = min((ref for ref in references if ref[1] == trace_id), key=_first, default=None)
    failed = str(tags.get("error")).lower() == "true" or tags.get("otel.status_code") == "ERROR"
    start_ns = _ns(span["startTime"])
    added = spans.add(
        trace_id=trace_id,
        span_id=_id(span["spanID"], 8),
        parent_span_id=parent[2] if parent else _id(span.get("parentSpanID") or "0", 8),
        name=span["operationName"],
        kind=KINDS.get(str(tags.get("span.kind")).lower()),
        trace_state=str(tags.get("w3c.tracestate", "")),
        # Out of range, a time becomes one that rejects this span alone.
        start_time_unix_nano=min(max(start_ns, 0), 2**64 - 1),
        end_time_unix_nano=min(max(start_ns + _ns(span["duration"]), 0), 2**64 - 1),
    )
    if failed:
        added.status.code = Status.STATUS_CODE_ERROR
        added.status.message = str(tags.get("otel.status_description", ""))
    for reference in references:
        if reference is not parent:
            added.links.add(trace_id=reference[1], span_id=reference[2])
    added.MergeFromString(key_values({k: v for k, v in tags.items() if k not in FIELDS}, 9))
    for entry in span.get("logs") or ():
        fields = {LOG_FIELDS.get(k, k): v for k, v in _tags(entry.get("fields")).items()}
        name = str(fields.pop("event", ""))
        event = added.events.add(name=name, time_unix_nano=_ns(entry["timestamp"]))
        event.MergeFromString(key_values(fields, 3))


def _first(reference: tuple[bool, bytes, bytes]) -> bool:
    return reference[0]


def _ns(microseconds: Any) -> int:
    if type(microseconds) is not float:
        return int(microseconds) * 1000
    return int(Decimal(microseconds) * 1000)  # The product of two floats would lose digits.


def _id(text: str, size_bytes: int) -> bytes:
    """Jaeger leaves out leading zeros, and some trace ids have only 64 bits."""
    try:
        return bytes.fromhex(text.zfill(2 * size_bytes))
    except ValueError:
        return NOT_AN_ID


def _tags(tags: list[Json] | None) -> Json:
    found = {}
    for tag in tags or ():
        value, kind = tag.get("value"), tag.get("type")
        if kind in _NUMBERS and value is not None:  # Large integers are written as strings.
            value = _NUMBERS[kind](value)
        elif kind == "bool" and type(value) is str:
            value = _BOOLEANS.get(value.lower(), value)
        found[tag["key"]] = value
    return found
