"""Tells a file's format by its content, since exporters name files as they please."""

import json
from collections.abc import Iterator

import pyarrow as pa

from tailwatch_collector.files.json_files import read_json
from tailwatch_collector.files.otlp_binary import is_framed, read_binary
from tailwatch_collector.files.sheets import open_csv, open_parquet
from tailwatch_collector.files.source import BadFile, Source, shown
from tailwatch_collector.files.tables import read_table
from tailwatch_collector.otlp.errors import Malformed
from tailwatch_collector.otlp.signals import Export

ARCHIVES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\xfd7zXZ", b"BZh9")
# Protobuf has this byte before every attribute's value and every list of spans. Text never does.
PROTOBUF_TAG = b"\x12"


def read_exports(source: Source) -> Iterator[Export]:
    try:
        if source.path.is_dir():
            raise BadFile(f"it is a folder. Name its files, as in {source.path}/*.")
        if source.path.exists() and not source.path.is_file():
            raise BadFile("it is a pipe or a device. Save the data to a file first.")
        yield from _reader(source)
    except (OSError, UnicodeError, pa.ArrowException, Malformed) as error:
        if isinstance(error, OSError) and error.strerror:
            raise BadFile(f"cannot read it: {error.strerror}. Check the path.") from None
        raise BadFile(f"it is damaged or cut short: {shown(error)}. Copy it again.") from None


def _reader(source: Source) -> Iterator[Export]:
    head = source.head()
    if not head.strip():
        raise BadFile("it is empty. Check the export that made it.")
    if head.startswith(b"PAR1"):
        return read_table(open_parquet(source))
    if head.startswith(ARCHIVES):
        raise BadFile("it is a workbook or an archive. Save it as CSV, or unpack it.")
    encoding = source.options.encoding or json.detect_encoding(head)
    text = head.decode(encoding, "replace").lstrip()
    is_wide = encoding.startswith(("utf-16", "utf-32")) and head[0] != 0
    if is_framed(head) or (PROTOBUF_TAG in head[:4096] and not is_wide):
        return read_binary(source)
    if text.startswith("{") or (text.startswith("[") and text[1:].lstrip()[:1] in "{]"):
        return read_json(source)
    return read_table(open_csv(source))
