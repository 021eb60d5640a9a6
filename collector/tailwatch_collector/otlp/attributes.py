"""OTLP attributes as values of strict JSON, one at a time."""

import base64
import hashlib
import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import orjson
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.resource.v1.resource_pb2 import Resource

from tailwatch_collector.otlp import privacy

# For each column: the resource attributes that fill it, best first, and its value without them.
ORIGIN = {
    "environment": (("deployment.environment.name", "deployment.environment"), ""),
    "namespace": (("service.namespace", "k8s.namespace.name"), ""),
    "service": (("service.name",), "unknown_service"),
    "instance": (("service.instance.id", "k8s.pod.name", "host.name"), ""),
    # In a pod, `host.name` is the pod's own name.
    "host": (("k8s.node.name", "host.name"), ""),
    "pod": (("k8s.pod.name",), ""),
}
SERIES_TAG = "tailwatch.series"


def to_json(value: Any) -> str:
    return orjson.dumps(value).decode()


@dataclass(frozen=True)
class Attributes:
    keep_sensitive: bool
    secret: bytes = field(default=os.urandom(32), repr=False)  # Of the tags that `labels` adds.

    def keeps(self, key: str) -> bool:
        return self.keep_sensitive or not privacy.is_sensitive(key)

    def read(self, pairs: Iterable[KeyValue], within: str = "") -> dict[str, Any]:
        """The attributes that are kept. Of two with the same key, the last counts."""
        return {
            pair.key: self.value(within + pair.key, pair.value)
            for pair in pairs
            if self.keeps(pair.key) and (not within or self.keeps(within + pair.key))
        }

    def labels(self, pairs: Sequence[KeyValue]) -> dict[str, Any]:
        """What is kept of attributes that name a series, with a tag in place of what is not.

        Without the tag, series that differ only in what is dropped would pass for repeats. It is a
        keyed hash, so it cannot be matched against guesses.
        """
        kept = self.read(pairs)
        if self.keep_sensitive or kept == (whole := _EVERYTHING.read(pairs)):
            return kept
        text = orjson.dumps(whole, option=orjson.OPT_SORT_KEYS)
        return kept | {
            SERIES_TAG: hashlib.blake2b(text, key=self.secret, digest_size=8).hexdigest()
        }

    def value(self, key: str, value: AnyValue) -> Any:
        match value.WhichOneof("value"):
            case "string_value":
                if self.keep_sensitive:
                    return value.string_value
                return privacy.public_value(key, value.string_value)
            case "int_value":
                return value.int_value
            case "bool_value":
                return value.bool_value
            case "double_value":
                return json_number(value.double_value)
            case "bytes_value":
                return base64.b64encode(value.bytes_value).decode()
            case "array_value":
                return [self.value(key, item) for item in value.array_value.values]
            case "kvlist_value":
                return self.read(value.kvlist_value.values, f"{key}.")
        return None

    def origin(self, resource: Resource) -> dict[str, str]:
        """The columns that say where a row comes from, `resource` among them."""
        found = self.read(resource.attributes)
        columns = {"resource": to_json(found)}
        for column, (keys, default) in ORIGIN.items():
            value = next((found[key] for key in keys if found.get(key) not in (None, "")), default)
            columns[column] = value if isinstance(value, str) else to_json(value)
        return columns


_EVERYTHING = Attributes(keep_sensitive=True)


def json_number(number: float) -> float | str:
    """JSON has no NaN or infinity, so they are spelled as protobuf's JSON spells them."""
    if math.isfinite(number):
        return number
    return "NaN" if math.isnan(number) else "Infinity" if number > 0 else "-Infinity"
