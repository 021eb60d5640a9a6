"""What a lookup gives, and how a store's value becomes one."""

from enum import StrEnum
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from tailwatch.config.features import Features
from tailwatch_server.features.stores import BadValue

ENTRY_BYTES = 500  # What Python needs for an entry besides its key and data.


class Result(StrEnum):
    HIT = "hit"
    STALE = "stale"  # Past its TTL, and being refetched.
    MISS = "miss"  # Fetched for this request.
    DEFAULT = "default"  # The store has no such key, and `features.default` stands in.
    # These are refusals.
    BAD_KEY = "bad_key"
    UNKNOWN = "unknown"
    BAD_VALUE = "bad_value"
    UNAVAILABLE = "unavailable"


class Lookup(Struct, frozen=True, gc=False):
    result: str  # A `Result`.
    status: int = 200
    values: Any = None  # A read-only NumPy array.
    message: str = ""

    @property
    def failure(self) -> str | None:
        return "features_unavailable" if self.status >= 500 else None


class Entry(Struct, gc=False):
    hit: Lookup
    found: bool
    asked_s: float  # Its age counts from the question, since the answer may have been slow.
    bytes: int = ENTRY_BYTES

    def named(self, result: Result) -> Lookup:
        return replace(self.hit, result=result)


UNKNOWN = Lookup(Result.UNKNOWN, 404, message="The feature store has no such key.")


def unavailable(why: str) -> Lookup:
    return Lookup(Result.UNAVAILABLE, 503, message=f"The feature store is unavailable: {why}.")


def entry_of(value: bytes | BadValue | None, config: Features, asked_s: float) -> Entry:
    if value is None and config.default is None:
        return Entry(UNKNOWN, False, asked_s)
    try:
        if isinstance(value, BadValue):
            raise value
        if value is None:
            lookup = replace(_row(config.default), result=Result.DEFAULT)
        elif len(value) > config.max_value_bytes:
            raise BadValue(f"it is over {config.max_value_bytes} bytes (`max_value_bytes`)")
        else:
            lookup = _row(msgspec.json.decode(value))
    except (BadValue, ValueError, RecursionError, msgspec.DecodeError) as error:
        why = error if isinstance(error, BadValue) else "it is not numbers in JSON"
        message = f"The feature store's value for this key cannot be used: {why}."
        return Entry(Lookup(Result.BAD_VALUE, 502, message=message), False, asked_s)
    return Entry(lookup, value is not None, asked_s, ENTRY_BYTES + lookup.values.nbytes)


def _row(values: Any) -> Lookup:
    """An array takes a quarter of a list's memory, and is quick to convert to the input's type."""
    kinds = set(map(type, np.array(values, object).ravel()))
    array = np.array(values)
    if not (kinds <= {int, float} or kinds == {bool}) or array.dtype == object or not array.size:
        raise ValueError
    array.flags.writeable = False
    return Lookup(Result.HIT, 200, array)
