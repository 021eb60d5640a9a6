"""One trace and one gauge, in every form that a file can hold them."""

import gzip
import io
import json

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from google.protobuf.proto import serialize_length_prefixed

from tests.support import otlp

START_NS = 1_710_421_509_250_000_000
TRACE, ROOT, CHILD = "0" * 16 + "5b8efff798038103", "00000000000000a1", "10f067aa0ba902b8"
ATTRIBUTES = {"n": 2**53 + 1, "gen_ai.prompt": "SECRET", "url.full": "http://a/b?key=SECRET"}

root = otlp.span(
    start_ns=START_NS,
    attributes=ATTRIBUTES,
    trace_id=bytes.fromhex(TRACE),
    span_id=bytes.fromhex(ROOT),
)
child = otlp.span(
    "model", parent=root, kind="internal", duration_ms=6, failed=True, span_id=bytes.fromhex(CHILD)
)
EXPORTS = [otlp.traces(span, host="n1") for span in (root, child)]
GAUGE = otlp.metrics(otlp.gauge("load", 0.5, time_ns=START_NS))


def as_line(export):
    return json.dumps(otlp.as_json(export)).encode() + b"\n"


def as_protobuf(export):
    return export.SerializeToString()


def zstd(body):
    return pa.compress(body, "zstd", asbytes=True)


def framed(bodies):
    return b"".join(len(body).to_bytes(4) + body for body in bodies)


def delimited(exports):
    file = io.BytesIO()
    for export in exports:
        serialize_length_prefixed(export, file)
    return file.getvalue()


OTLP_FORMS = {
    "JSON Lines": lambda exports: b"".join(map(as_line, exports)),
    "JSON, indented": lambda exports: "".join(
        f"\n{json.dumps(otlp.as_json(export), indent=2)}" for export in exports
    ).encode(),
    "a JSON array": lambda exports: b"[%s]" % b",".join(map(as_line, exports)),
    "JSON Lines, gzip": lambda exports: b"".join(gzip.compress(as_line(e)) for e in exports),
    "JSON Lines, zstd": lambda exports: zstd(b"".join(map(as_line, exports))),
    "JSON, framed zstd": lambda exports: framed(zstd(as_line(e)) for e in exports),
    "protobuf": lambda exports: b"".join(map(as_protobuf, exports)),
    "protobuf, gzip": lambda exports: gzip.compress(b"".join(map(as_protobuf, exports))),
    "protobuf, framed": lambda exports: framed(map(as_protobuf, exports)),
    "protobuf, framed zstd": lambda exports: framed(zstd(as_protobuf(e)) for e in exports),
    "protobuf, delimited": delimited,
}


def _tags(values):
    kinds = {str: "string", int: "int64", bool: "bool"}
    return [{"key": k, "type": kinds[type(v)], "value": v} for k, v in values.items()]


def _jaeger_span(span_id, name, duration_us, tags, references=()):
    return {
        "traceID": TRACE.lstrip("0"),
        "spanID": span_id.lstrip("0"),
        "operationName": name,
        "references": references,
        "startTime": START_NS // 1000,
        "duration": duration_us,
        "tags": _tags(tags),
        "logs": None,
        "processID": "p1",
    }


JAEGER = {
    "spans": [
        _jaeger_span(ROOT, "POST /predict", 10_000, ATTRIBUTES | {"span.kind": "server"}),
        _jaeger_span(
            CHILD,
            "model",
            6000,
            {"error": True},
            [{"refType": "CHILD_OF", "traceID": TRACE, "spanID": ROOT}],
        ),
    ],
    "processes": {"p1": {"serviceName": "fraud", "tags": _tags({"hostname": "n1"})}},
}
TABLE = pa.table(
    {
        "TraceId": [TRACE, TRACE.upper()],
        "SpanId": [ROOT, CHILD],
        "ParentSpanId": [None, ROOT],
        "ServiceName": ["fraud"] * 2,
        "host": ["n1"] * 2,
        "name": ["POST /predict", "model"],
        "kind": ["SPAN_KIND_SERVER", None],
        "status_code": ["Unset", "Error"],
        "start_ns": [START_NS] * 2,
        "end_ns": [START_NS + 10**7, START_NS + 6 * 10**6],
        "attributes": [json.dumps(ATTRIBUTES), None],
    }
)


def _written(write):
    write(TABLE, file := io.BytesIO())
    return file.getvalue()


TRACE_FILES = {
    **{name: form(EXPORTS) for name, form in OTLP_FORMS.items()},
    "Jaeger": json.dumps({"data": [JAEGER], "total": 0, "errors": None}).encode(),
    "Jaeger, one trace": json.dumps(JAEGER, indent=1).encode(),
    "Parquet": _written(pq.write_table),
    "CSV": _written(pyarrow.csv.write_csv),
}
LOG = b"""Date,Time,Service,Status,Latency,Queue (ms),TTFT ms,input_tokens,weight,trace_id
14/03/2024,1:05:09.25 PM +01:00,fraud,200,12.5 ms,1.5,3,"1,200",2,
15/03/2024,13:05:09,fraud,error,0:00:01.5,"1,000.5",,7,1,5b8efff798038103
"""
