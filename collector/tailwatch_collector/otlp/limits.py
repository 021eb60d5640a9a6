"""How large one span or point may be. SDKs stop at 128 attributes, events and links by default."""

from tailwatch_collector.otlp.decoded import OVER_LIMIT

MAX_ATTRIBUTES = 4096
MAX_EVENTS = 16_384  # A streamed reply may have an event for each token.
MAX_LINKS = 4096  # A batch may have a link to each of its requests.
MAX_NAME_BYTES = 4096
MAX_DETAIL_BYTES = 1 << 20  # Of what is stored, so a prompt that is dropped does not count.

TOO_MANY_ATTRIBUTES = f"{OVER_LIMIT}more than {MAX_ATTRIBUTES} attributes"
TOO_MANY_EVENTS = f"{OVER_LIMIT}more than {MAX_EVENTS} events"
TOO_MANY_LINKS = f"{OVER_LIMIT}more than {MAX_LINKS} links"
NAME_TOO_LONG = f"{OVER_LIMIT}a name is longer than {MAX_NAME_BYTES} bytes"
TOO_MUCH_DETAIL = (
    f"{OVER_LIMIT}attributes, resource, events and links take more than {MAX_DETAIL_BYTES} bytes"
)
