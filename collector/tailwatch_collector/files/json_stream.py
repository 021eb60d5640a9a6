"""Walks JSON text of any size, holding one list item of it at a time."""

import json
import re
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple, TextIO

from tailwatch_collector.files.source import BadFile, Source, shown

CHUNK_CHARS = 4 << 20
LOOKAHEAD_CHARS = 16  # Nearer than this to the buffer's end, a token may be cut in two.

_SPACE = re.compile(r"[ \t\r\n\ufeff]*")
_decode = json.JSONDecoder().raw_decode


class Item(NamedTuple):
    key: str
    value: Any
    text: str
    line: int


class JsonStream:
    """Takes one object, many in a row (as in JSON Lines), or an array of them."""

    def __init__(self, source: Source, file: TextIO, lists: Collection[str]) -> None:
        self._source, self._file, self._lists = source, file, lists
        self._text = ""
        self._at = self._counted = 0
        self._line = 1
        self._ended = False

    def objects(self) -> Iterator[Iterator[Item]]:
        """Each object's members. A member named in `lists` comes as its items, one by one."""
        while self._peek():
            if self._peek() == "[":
                for _ in self._sequence("[]"):
                    yield self._members()
            else:
                yield self._members()

    def line(self) -> int:
        self._line += self._text.count("\n", self._counted, self._at)
        self._counted = self._at
        return self._line

    def _members(self) -> Iterator[Item]:
        for _ in self._sequence("{}"):
            if self._peek() != '"':
                raise self._bad("expected a name in double quotes")
            key = self._item("").value
            self._take(":")
            if key in self._lists and self._peek() == "[":
                yield Item(key, None, "null", self.line())  # So that an empty list is seen too.
                for _ in self._sequence("[]"):
                    yield self._item(key)
            else:
                yield self._item(key)

    def _sequence(self, brackets: str) -> Iterator[None]:
        self._take(brackets[0])
        if self._peek() == brackets[1]:
            self._at += 1
            return
        yield None
        while self._take("," + brackets[1]) == ",":
            yield None

    def _item(self, key: str) -> Item:
        self._peek()
        while True:
            try:
                value, end = _decode(self._text, self._at)
            except json.JSONDecodeError as error:
                if self._is_settled(error.pos) and (self._ended or "Unterminated" not in error.msg):
                    self._at = error.pos
                    raise self._bad(error.msg.lower().removesuffix(" at")) from None
            except (RecursionError, ValueError):
                raise self._bad("it is nested too deeply, or a number is too long") from None
            else:
                if self._is_settled(end):
                    item = Item(key, value, self._text[self._at : end], self.line())
                    self._at = end
                    return item
            if len(self._text) - self._at > self._source.max_export_bytes:
                raise self._source.too_large(f"line {self.line()}")
            self._read_more()

    def _is_settled(self, position: int) -> bool:
        return self._ended or position < len(self._text) - LOOKAHEAD_CHARS

    def _take(self, allowed: str) -> str:
        found = self._peek()
        if not found or found not in allowed:
            raise self._bad(f"expected {' or '.join(allowed)}")
        self._at += 1
        return found

    def _peek(self) -> str:
        while True:
            self._at = _SPACE.match(self._text, self._at).end()  # type: ignore[union-attr]
            if self._at < len(self._text) or self._ended:
                return self._text[self._at : self._at + 1]
            self._read_more()

    def _read_more(self) -> None:
        self.line()
        more = self._file.read(max(CHUNK_CHARS, len(self._text) - self._at))
        self._text, self._ended = self._text[self._at :] + more, not more
        self._at = self._counted = 0

    def _bad(self, problem: str) -> BadFile:
        rest = self._text[self._at : self._at + 30]
        where = f"at {shown(rest)}" if rest else "where the file ends"
        return BadFile(
            f"line {self.line()}: it is not JSON {where}: {problem}. "
            "Correct or delete that line, or export the file again."
        )
