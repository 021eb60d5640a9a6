"""One cell's value as fields of an OTLP span or resource. A ValueError says what is wrong."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import orjson
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from tailwatch.conventions import Attribute
from tailwatch_collector.files.cells import ignore
from tailwatch_collector.files.values import key_values
from tailwatch_collector.otlp.attributes import Attributes
from tailwatch_collector.otlp.privacy import public_url

OF_SPAN, OF_RESOURCE = 9, 1  # The numbers of their `attributes` fields.
RESOURCE_KEYS = {
    "service": "service.name",
    "namespace": "service.namespace",
    "environment": "deployment.environment.name",
    "instance": "service.instance.id",
    "host": "host.name",
    "pod": "k8s.pod.name",
}
FAILED = Span(status=Status(code=Status.STATUS_CODE_ERROR)).SerializeToString()

YES = {"true", "yes", "y", "t", "1", "1.0", "wahr", "vrai"}
NO = {"false", "no", "n", "f", "0", "0.0", "falsch", "faux", "none"}
GOOD = {"ok", "unset", "0", "200", "success", "successful", "succeeded", "completed", "done"}
# Words for failure, gRPC's among them.
BAD = re.compile(
    r"err|fail|time.?d?.?out|cancel|abort|reject|shed|drop|throttl|overload|unavailable|"
    r"deadline|exhausted|internal|unknown|unimplemented|data.?loss"
)
# gRPC's words for the caller's own mistake, which like a 404 is no failure of the service.
CALLERS = re.compile(r"invalid|not.?found|already|denied|unauth|out.?of.?range")


def attribute(key: str, number: int) -> Callable[[Any], bytes]:
    return lambda value: key_values({key: value}, number)


def resource(written: bytes, columns: Mapping[str, str | None]) -> bytes:
    """A resource, with what the row's own columns say of it, where they say something else."""
    origin = Attributes(keep_sensitive=True).origin(Resource.FromString(written))
    news = {
        RESOURCE_KEYS[role]: text for role, text in columns.items() if text and text != origin[role]
    }
    return written + key_values(news, OF_RESOURCE)


def path(url: str) -> str:
    return re.sub(r"^[A-Za-z][\w+.-]*://[^/]*", "", public_url(url)) or "/"


def kind(text: str) -> bytes:
    name = "SPAN_KIND_" + re.sub(r"^SPAN_?KIND[._]", "", text.upper())
    kinds = dict(Span.SpanKind.items())
    number = int(text) if text in map(str, kinds.values()) else kinds.get(name)
    if number is None:
        raise ValueError(f"is not a span kind, such as server or client. {ignore('kind')}")
    return bytes(Span(kind=number).SerializeToString())  # type: ignore[arg-type]


def status(text: str, of_span: bool) -> bytes:
    word = re.sub(r"^status_?code[._]", "", text.lower())
    if code := re.match(r"[1-5]\d\d(?!\d)", word):
        marked = key_values({Attribute.STATUS_CODE.value: int(code[0])}, OF_SPAN)
        return marked + bytes(FAILED) * (code[0] >= "500")
    if word in GOOD or CALLERS.match(word) or (of_span and word == "1"):
        return b""
    if BAD.search(word) or (of_span and word == "2"):
        return bytes(FAILED)
    raise ValueError(f"is no HTTP status, nor a word such as ok or error. {ignore('status')}")


def failed(text: str) -> bytes:
    """A column of errors holds either a flag, or the error's text."""
    return b"" if text.lower() in NO | GOOD else bytes(FAILED)


def succeeded(text: str) -> bytes:
    if text.lower() not in YES | NO:
        raise ValueError(f"is neither true nor false. {ignore('succeeded')}")
    return b"" if text.lower() in YES else bytes(FAILED)


def status_message(text: str) -> bytes:
    return bytes(Span(status=Status(message=text)).SerializeToString())


def weight(value: float) -> bytes:
    """As the sampling threshold that gives this weight."""
    if not 1 <= value <= 2**40:
        raise ValueError(f"is not how many requests the row stands for. {ignore('weight')}")
    threshold = 2**56 - round(2**56 / value)
    return bytes(Span(trace_state=f"ot=th:{threshold:014x}").SerializeToString())


def attributes(role: str, number: int) -> Callable[[str], bytes]:
    return _from_json(role, lambda value: key_values(value, number))


def _events(events: list[dict[str, Any]]) -> bytes:
    span = Span()
    for event in events:
        added = span.events.add(name=event["name"], time_unix_nano=int(event["time_ns"]))
        added.MergeFromString(key_values(event.get("attributes", {}), 3))
    return bytes(span.SerializeToString())


def _links(links: list[dict[str, Any]]) -> bytes:
    span = Span()
    for link in links:
        added = span.links.add(**{key: bytes.fromhex(link[key]) for key in ("trace_id", "span_id")})
        added.MergeFromString(key_values(link.get("attributes", {}), 4))
    return bytes(span.SerializeToString())


def _from_json(role: str, convert: Callable[[Any], bytes]) -> Callable[[str], bytes]:
    def read(text: str) -> bytes:
        try:
            return convert(orjson.loads(text) or {})
        except (ValueError, TypeError, KeyError, AttributeError, OverflowError):
            raise ValueError(f"is not JSON as tailwatch writes {role}. {ignore(role)}") from None

    return read


events, links = _from_json("events", _events), _from_json("links", _links)
