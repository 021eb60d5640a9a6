"""Seeded properties: the fast decoder equals a plain one, and no damaged input crashes either."""

import json
import math
import random
import struct
from contextlib import suppress

import pytest
from opentelemetry.proto.common.v1.common_pb2 import KeyValue

from tailwatch_collector.otlp.attributes import Attributes
from tailwatch_collector.otlp.errors import Malformed
from tailwatch_collector.otlp.json_encoding import convert_any, json_to_protobuf
from tailwatch_collector.otlp.json_traces import UNUSUAL, traces_to_protobuf
from tailwatch_collector.otlp.metrics import decode_metrics
from tailwatch_collector.otlp.signals import METRICS, TRACES, parse_export
from tailwatch_collector.otlp.spans import decode_spans
from tests.collector import oracle
from tests.collector.samples import every_metric_type
from tests.support import otlp

TEXTS = [
    "",
    "a",
    'say "hi"',
    "back\\slash",
    "line\nbreak",
    "\x00\x1f\x7f",
    "é日本😀",
    "a,b",
    "\u2028",
]
TEXTS += ["https://user:pw@host/path?key=1", "ValueError: the input", "gen_ai.choice"]
KEYS = [*TEXTS, "batch.size", "service.name", "host.name", "gen_ai.prompt.0.content", "url.full"]
NUMBERS = [0, -1, 2**53 + 1, -(2**63), 0.0, -0.0, 25.0, 1e-7, 1e22, math.nan, math.inf, -math.inf]


def value(rng, depth=0):
    makers = [
        lambda: rng.choice(TEXTS),
        lambda: rng.choice(NUMBERS),
        lambda: struct.unpack("d", rng.randbytes(8))[0],
        lambda: rng.choice([True, False, None, b"", b"\xff\x00"]),
        lambda: [value(rng, depth + 1) for _ in range(rng.randrange(3))],
        lambda: {rng.choice(KEYS): value(rng, depth + 1) for _ in range(rng.randrange(3))},
    ]
    return rng.choice(makers if depth < 2 else makers[:4])()


def some(rng, make, most=3):
    return [make() for _ in range(rng.randrange(most + 1))]


def attributes(rng):
    def pair():
        given = otlp.any_value(value(rng)) if rng.random() < 0.95 else None
        return KeyValue(key=rng.choice(KEYS), value=given)

    return some(rng, pair, 6)


def mostly(rng, good, *odd):
    return good if rng.random() < 0.93 else rng.choice(odd)


def random_span(rng):
    start_ns = mostly(rng, 1_700_000_000 * 10**9 + rng.randrange(10**12), 0, 1, 2**63)
    return {
        "trace_id": mostly(rng, rng.randbytes(16), b"", bytes(16), rng.randbytes(24)),
        "span_id": mostly(rng, rng.randbytes(8), b"", bytes(8), rng.randbytes(3)),
        "parent_span_id": mostly(rng, rng.choice([b"", rng.randbytes(8)]), bytes(8), b"x"),
        "name": rng.choice(TEXTS),
        "kind": mostly(rng, rng.randrange(8), -1),
        "flags": rng.choice([0, 0x301]),
        "dropped_events_count": rng.choice([0, 0, 300]),
        "trace_state": rng.choice(["", "ot=th:c", "a=b,ot=rv:12;th:e666", "ot=th:zz"]),
        "start_time_unix_nano": start_ns,
        "end_time_unix_nano": mostly(rng, start_ns + rng.randrange(9), 0, 10**18, 2**64 - 1),
        "attributes": attributes(rng),
        "status": rng.choice([None, {"code": rng.randrange(4), "message": rng.choice(TEXTS)}]),
        "events": some(
            rng,
            lambda: {
                "name": rng.choice(TEXTS),
                "time_unix_nano": rng.randrange(2**64),
                "attributes": attributes(rng),
            },
            2,
        ),
        "links": some(
            rng,
            lambda: {"trace_id": rng.randbytes(rng.choice([0, 16])), "attributes": attributes(rng)},
            1,
        ),
    }


def random_export(rng):
    def scope():
        named = rng.choice([None, {"name": rng.choice(TEXTS)}])
        return {"scope": named, "spans": some(rng, lambda: random_span(rng))}

    def resource():
        described = rng.choice([None, {"attributes": attributes(rng)}])
        return {"resource": described, "scope_spans": some(rng, scope, 2)}

    return TRACES.request(resource_spans=some(rng, resource))


def comparable(row):
    """JSON columns without their key order, but with the types and digits of their values."""

    def unique(members):
        assert len(dict(members)) == len(members)
        return sorted((key, repr(item)) for key, item in members)

    return row | {
        name: json.loads(row[name], object_pairs_hook=unique, parse_constant=pytest.fail)
        for name in ("attributes", "resource", "events", "links")
    }


def assert_same_as_oracle(exports, reader, seed):
    decoded = decode_spans([export.SerializeToString() for export in exports], reader)
    expected = [oracle.decode(export, reader) for export in exports]
    rows = [comparable(row) for rows, _ in expected for row in rows]
    assert [comparable(row) for row in decoded.rows.to_pylist()] == rows, f"seed {seed}"
    assert [each.total() for each in decoded.rejections] == [count for _, count in expected]
    return len(rows)


@pytest.mark.parametrize("seeds", [range(200), pytest.param(range(10_000), marks=pytest.mark.slow)])
def test_the_fast_decoder_equals_the_plain_one(seeds):
    rows = 0
    for seed in seeds:
        rng = random.Random(seed)
        exports = [random_export(rng) for _ in range(rng.randint(1, 4))]
        rows += assert_same_as_oracle(exports, Attributes(keep_sensitive=seed % 2 == 0), seed)
    assert rows > len(seeds)


def test_json_gives_the_same_bytes_as_protobuf():
    fast = 0
    for seed in range(100):
        export = random_export(random.Random(seed))
        body = json.dumps(otlp.as_json(export)).encode()
        again = TRACES.request.FromString(json_to_protobuf(body, TRACES.request))
        assert str(again) == str(export), f"seed {seed}"
        with suppress(*UNUSUAL):
            assert str(TRACES.request.FromString(traces_to_protobuf(body, convert_any))) == str(
                export
            )
            fast += 1
    assert fast > 50
    export = every_metric_type()
    body = json.dumps(otlp.as_json(export)).encode()
    assert json_to_protobuf(body, METRICS.request) == export.SerializeToString()


def damage_bytes(rng, export):
    body = bytearray(export.SerializeToString())
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(body) + 1)
        body[at : at + 1] = rng.randbytes(rng.choice([0, 1, 1, 1, 1, 5]))
    return bytes(body)


def damage_json(rng, export):
    def damaged(node):
        if rng.random() < 0.01:
            return rng.choice([None, [], {}, [None], "x", "é", -1, 1.5, 1e300, 2**64 - 1, True])
        if isinstance(node, dict):
            return {key: damaged(item) for key, item in node.items()}
        return [damaged(item) for item in node] if isinstance(node, list) else node

    body, kind = json.dumps(damaged(otlp.as_json(export))).encode(), type(export)
    converted = json_to_protobuf(body, kind)
    try:
        assert str(kind.FromString(converted)) == str(kind.FromString(convert_any(body, kind)))
    except Malformed as error:
        pytest.fail(f"The fast converter took what the general one refuses: {error}")
    return converted


def damage_json_text(rng, export):
    body = bytearray(json.dumps(otlp.as_json(export)).encode())
    at = rng.randrange(len(body))
    body[at : at + 1] = rng.choice([b"", b'"', b"\\", b"\xff", b"9" * 30, b"[", b"\\ud800", b"a"])
    return json_to_protobuf(bytes(body), type(export))


@pytest.mark.parametrize("damage", [damage_bytes, damage_json, damage_json_text])
def test_damaged_input_is_refused_or_fully_accounted_for(damage):
    reader, accepted, seeds = Attributes(keep_sensitive=False), 0, range(500)
    for seed in seeds:
        rng = random.Random(seed)
        signal, whole = (TRACES, random_export(rng)) if seed % 2 else (METRICS, every_metric_type())
        with suppress(Malformed):
            export = parse_export(signal, damage(rng, whole))
            decoded = (decode_spans if signal is TRACES else decode_metrics)([export.body], reader)
            assert len(decoded.rows) + decoded.rejections[0].total() == export.items
            if signal is TRACES:
                assert_same_as_oracle([TRACES.request.FromString(export.body)], reader, seed)
            accepted += 1
    assert 0 < accepted < len(seeds)
