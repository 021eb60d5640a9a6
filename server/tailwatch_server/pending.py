"""A request between its check and its end."""

from collections.abc import Hashable

from msgspec import Struct

from tailwatch_server.features.lookups import Lookup
from tailwatch_server.protocol import Call, Checked, Reply

FORWARDED = b"tailwatch-forwarded"  # The header of a request that another front has passed on.


class Pending(Struct):
    call: Call | None  # None for a shadow's copy.
    checked: Checked
    client: Hashable = None
    # Another front's request, or a replay. Its sender needs the truth, so it gets no fallback,
    # and it leaves no dead letter.
    direct: bool = False
    body_bytes: int = 0
    arrived_ns: int = 0
    queue_depth: int = 0
    lookup: Lookup | None = None
    cache_key: bytes | None = None
    error: Reply | None = None  # From the last replica on which it failed.
    hedged: bool = False
