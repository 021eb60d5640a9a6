"""A plain, slow reading of a trace export, which the fast decoder must agree with."""

from tailwatch_collector.otlp import privacy
from tailwatch_collector.otlp.attributes import to_json
from tailwatch_collector.otlp.spans import sampling_weight

KINDS = ["internal", "internal", "server", "client", "producer", "consumer"]


def decode(export, attributes):
    """The rows of an export, and how many of its spans are rejected."""
    rows, rejected = [], 0
    for resource in export.resource_spans:
        for scope in resource.scope_spans:
            for span in scope.spans:
                if is_valid(span):
                    shared = attributes.origin(resource.resource) | {"scope": scope.scope.name}
                    rows.append(shared | row(span, attributes))
                else:
                    rejected += 1
    return rows, rejected


def is_valid(span):
    start_ns, end_ns = span.start_time_unix_nano, span.end_time_unix_nano
    return (
        len(span.trace_id) == 16
        and any(span.trace_id)
        and len(span.span_id) == 8
        and any(span.span_id)
        and len(span.parent_span_id) in (0, 8)
        and 0 < start_ns <= end_ns < 2**63
        and end_ns - start_ns <= 30 * 86_400 * 10**9
    )


def row(span, attributes):
    keep = attributes.keep_sensitive
    named = str if keep else privacy.public_name
    events = [
        {
            "name": named(e.name),
            "time_ns": e.time_unix_nano,
            "attributes": attributes.read(e.attributes),
        }
        for e in span.events
        if keep or e.name not in privacy.CONTENT_EVENTS
    ]
    links = [
        {
            "trace_id": link.trace_id.hex(),
            "span_id": link.span_id.hex(),
            "attributes": attributes.read(link.attributes),
        }
        for link in span.links
    ]
    return {
        "trace_id": span.trace_id.hex(),
        "span_id": span.span_id.hex(),
        "parent_span_id": span.parent_span_id.hex() if any(span.parent_span_id) else None,
        "name": named(span.name),
        "kind": KINDS[span.kind] if 0 <= span.kind < len(KINDS) else "internal",
        "start_ns": span.start_time_unix_nano,
        "end_ns": span.end_time_unix_nano,
        "failed": span.status.code == 2,
        "weight": sampling_weight(span.trace_state) or 1,
        "attributes": to_json(attributes.read(span.attributes)),
        "status_message": span.status.message
        if keep
        else privacy.public_status(span.status.message),
        "events": to_json(events),
        "links": to_json(links),
    }
