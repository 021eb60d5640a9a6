"""A file to import, what the user says about it, and how it can be bad."""

import io
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa

from tailwatch.errors import UserError

GZIP, ZSTD = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"
HEAD_BYTES = 1 << 16


class BadFile(UserError):
    """Says where in the file, what is wrong and the cure. The importer adds the file's name."""


@dataclass(frozen=True)
class Options:
    fill: Mapping[str, str] = field(default_factory=dict)  # By role, for what a table lacks.
    columns: Mapping[str, str] = field(default_factory=dict)  # Headers by role; "" for none.
    duration_unit: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    timezone: str | None = None
    encoding: str | None = None


@dataclass
class Source:
    path: Path
    options: Options
    max_export_bytes: int
    read_ratio: float = 0
    notes: list[str] = field(default_factory=list)  # What the user should know of the reading.

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def head(self) -> bytes:
        with self.open(track=False) as stream:
            return stream.read(HEAD_BYTES)

    @contextmanager
    def open(self, track: bool = True) -> Iterator[BinaryIO]:
        """The content, inflated if it is compressed."""
        with self.path.open("rb") as file:
            start = file.peek(4)
            codec = "gzip" if start.startswith(GZIP) else "zstd" if start.startswith(ZSTD) else None
            stream = pa.input_stream(file, compression=codec)
            yield io.BufferedReader(_Tracked(stream, file, self if track else None), 1 << 20)

    @contextmanager
    def open_text(self, track: bool = True) -> Iterator[io.TextIOWrapper]:
        encoding = self.options.encoding or json.detect_encoding(self.head())  # By the BOM.
        with self.open(track) as stream:
            try:
                yield io.TextIOWrapper(stream, encoding, newline="")
            except UnicodeError as error:
                start = getattr(error, "start", 0)
                near = getattr(error, "object", b"")[max(start - 20, 0) : start + 20]
                raise BadFile(
                    f"it is not {encoding} text, near {near!r}. If it is text, name its encoding, "
                    "as in --encoding cp1252."
                ) from None

    def too_large(self, where: str) -> BadFile:
        return BadFile(
            f"{where}: it is over {self.max_export_bytes} bytes, or the file is damaged. "
            "Export smaller batches, or raise collector.max_body_bytes."
        )


class _Tracked(io.RawIOBase):
    def __init__(self, stream: Any, file: BinaryIO, source: Source | None) -> None:
        self._stream, self._file, self._source = stream, file, source

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = int(self._stream.readinto(buffer))
        if self._source and count:
            self._source.read_ratio = self._file.tell() / self._source.path.stat().st_size
        return count


def shown(value: object) -> str:
    """A value from a file, short and harmless enough for a one-line message."""
    text = str(value)
    return repr(text if len(text) <= 60 else f"{text[:57]}...")
