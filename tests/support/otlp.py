"""Builders of OTLP exports.

root = span("POST /predict", duration_ms=12, attributes={"http.route": "/predict"})
model = span("model", parent=root, kind="internal", duration_ms=9)
post(url, traces(root, model, service="fraud", instance="replica-0"))
"""

import base64
import os
import time

import httpx
from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.metrics.v1.metrics_pb2 import Metric
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

PROTOBUF = {"content-type": "application/x-protobuf"}
_SCALARS = {bool: "bool", int: "int", float: "double", str: "string", bytes: "bytes"}


def any_value(value):
    if value is None:
        return AnyValue()
    if isinstance(value, list):
        return AnyValue(array_value={"values": [any_value(item) for item in value]})
    if isinstance(value, dict):
        return AnyValue(kvlist_value={"values": pairs(value)})
    name = next(name for kind, name in _SCALARS.items() if isinstance(value, kind))
    return AnyValue(**{f"{name}_value": value})


def pairs(attributes):
    return [KeyValue(key=key, value=any_value(value)) for key, value in (attributes or {}).items()]


def span(
    name="POST /predict",
    *,
    parent=None,
    kind="server",
    start_ns=None,
    duration_ms=10,
    attributes=None,
    failed=False,
    **fields,
):
    """A span that starts with its parent, or else ends now. `fields` are OTLP's own."""
    duration_ns = round(duration_ms * 1e6)
    if start_ns is None:
        start_ns = parent.start_time_unix_nano if parent else time.time_ns() - duration_ns
    defaults = {
        "trace_id": parent.trace_id if parent else os.urandom(16),
        "span_id": os.urandom(8),
        "parent_span_id": parent.span_id if parent else b"",
        "name": name,
        "kind": f"SPAN_KIND_{kind.upper()}",
        "start_time_unix_nano": int(start_ns),
        "end_time_unix_nano": int(start_ns) + duration_ns,
        "attributes": pairs(attributes),
        "status": Status(code=Status.STATUS_CODE_ERROR) if failed else None,
    }
    return Span(**defaults | fields)


def gauge(name, *values, time_ns=None, attributes=None):
    """A gauge with one point for each value, a second apart. The last is at `time_ns`, or now."""
    last_ns = time_ns or time.time_ns()
    points = [
        {
            "time_unix_nano": last_ns - (len(values) - 1 - at) * 10**9,
            "as_double": value,
            "attributes": pairs(attributes),
        }
        for at, value in enumerate(values)
    ]
    return Metric(name=name, gauge={"data_points": points})


def _resource(service="fraud", instance=None, host=None, environment=None, resource=None):
    named = {
        "service.name": service,
        "service.instance.id": instance,
        "host.name": host,
        "deployment.environment.name": environment,
    }
    given = {key: value for key, value in named.items() if value is not None}
    return {"attributes": pairs(given | (resource or {}))}


def traces(*spans, **origin):
    """`origin` is service, instance, host, environment, and `resource` for more attributes."""
    return ExportTraceServiceRequest(
        resource_spans=[{"resource": _resource(**origin), "scope_spans": [{"spans": spans}]}]
    )


def metrics(*series, **origin):
    return ExportMetricsServiceRequest(
        resource_metrics=[{"resource": _resource(**origin), "scope_metrics": [{"metrics": series}]}]
    )


def merged(first, *others):
    """One export with the resources of several."""
    export = type(first)()
    for part in (first, *others):
        export.MergeFrom(part)
    return export


def as_json(export):
    """The export as OTLP/JSON, ready for `json.dumps`."""

    def with_hex_ids(node):
        if isinstance(node, list):
            return [with_hex_ids(item) for item in node]
        if not isinstance(node, dict):
            return node
        return {
            key: base64.b64decode(value).hex()
            if key in ("traceId", "spanId", "parentSpanId")
            else with_hex_ids(value)
            for key, value in node.items()
        }

    return with_hex_ids(MessageToDict(export, use_integers_for_enums=True))


def post(base_url, export, *, json=False, headers=None, client=httpx):
    """Send an export over HTTP. Pass an `httpx.Client` when sending many."""
    url = base_url + ("/v1/traces" if hasattr(export, "resource_spans") else "/v1/metrics")
    if json:
        return client.post(url, json=as_json(export), headers=headers, timeout=30)
    body = export.SerializeToString()
    return client.post(url, content=body, headers=PROTOBUF | (headers or {}), timeout=30)
