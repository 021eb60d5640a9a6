"""Refuses, unparsed, a body of so many tiny messages that it would swell a hundredfold in memory.

Only a body with millions of bytes that could open a message is looked into.
"""

from functools import cache

from google.protobuf.descriptor import Descriptor

from tailwatch_collector.otlp.errors import TooLarge

HARMLESS_MESSAGES = 2_000_000
# Parsed, a body may take this much and so many times its size. Dense real ones take 7 times.
FREE_BYTES, MOST_GROWTH = 32 << 20, 12
MOST_DEPTH = 100  # The parser's own limit.
VARINT, SIZED, FIXED_BYTES = 0, 2, {1: 8, 5: 4}  # By wire type.
_NO_OPENING = bytes(byte for byte in range(256) if byte & 7 != SIZED)


def check_json(body: bytes) -> None:
    if len(body) > HARMLESS_MESSAGES:
        nested = body.count(b"{") + body.count(b"[")
        if nested > max(HARMLESS_MESSAGES, len(body) // MOST_GROWTH):
            raise _refusal()


def check_protobuf(body: bytes, kind: Descriptor) -> None:
    if (
        len(body) <= HARMLESS_MESSAGES
        or len(body.translate(None, _NO_OPENING)) <= HARMLESS_MESSAGES
    ):
        return
    at = parsed_bytes = 0
    inside = [(len(body), _parts(kind))]
    try:
        while at < len(body) and len(inside) <= MOST_DEPTH + 1:
            while at >= inside[-1][0]:
                inside.pop()
            tag, at = _varint(body, at)
            if tag & 7 not in (VARINT, SIZED):
                at += FIXED_BYTES.get(tag & 7, 0)
                continue
            number, at = _varint(body, at)
            if part := inside[-1][1].get(tag):
                parsed_bytes += part[1]
                if parsed_bytes > FREE_BYTES + MOST_GROWTH * at:
                    raise _refusal()
                inside.append((at + number, _parts(part[0])))
            elif tag & 7 == SIZED:
                at += number
    except IndexError:
        return  # It is damaged, and the parser gets no further.


@cache
def _parts(kind: Descriptor) -> dict[int, tuple[Descriptor, int]]:
    """The fields that are messages, by tag, each with about the bytes that an empty one takes."""
    return {
        field.number << 3 | SIZED: (
            part,
            16 + 12 * len({each.containing_oneof or each for each in part.fields}),
        )
        for field in kind.fields
        if (part := field.message_type)
    }


def _varint(body: bytes, at: int) -> tuple[int, int]:
    if (byte := body[at]) < 0x80:
        return byte, at + 1
    number = 0
    for place in range(10):
        number |= (body[at + place] & 0x7F) << 7 * place
        if body[at + place] < 0x80:
            return number, at + place + 1
    raise IndexError


def _refusal() -> TooLarge:
    return TooLarge(
        "The body holds millions of nearly empty items. Check its sender, or send smaller batches."
    )
