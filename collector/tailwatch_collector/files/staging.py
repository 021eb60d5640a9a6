"""Reads files into a scratch file, so that one which turns out bad stores nothing."""

import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import pyarrow as pa

from tailwatch.config import Collector
from tailwatch.errors import UserError
from tailwatch_collector.files.formats import read_exports
from tailwatch_collector.files.source import BadFile, Source
from tailwatch_collector.otlp.admission import Cardinality
from tailwatch_collector.otlp.attributes import Attributes
from tailwatch_collector.otlp.decoded import Decoded, Rejections
from tailwatch_collector.otlp.metrics import decode_metrics
from tailwatch_collector.otlp.signals import TRACES, Export, Signal
from tailwatch_collector.otlp.spans import decode_spans
from tailwatch_collector.writer import SERVICE
from tailwatch_store import schema
from tailwatch_store.folder import Folder
from tailwatch_store.repeats import SERIES
from tailwatch_store.schema import TableSpec

DECODE_ITEMS, DECODE_BYTES = 16_384, 16 << 20
# Each part becomes one commit, and the analyzer takes a commit whole.
PART_ROWS, PART_BYTES = 100_000, 48 << 20
SPECS = {spec.name: spec for spec in (schema.SPANS, schema.METRICS)}
LOGS_NOT_KEPT = "tailwatch does not store logs"


class Staging:
    def __init__(self, folder: Path, settings: Collector) -> None:
        self.rows = Counter[str]()  # By table.
        self._folder, self._settings = folder, settings
        self._services = Cardinality(SERVICE, settings.max_services, "services", "max_services")
        self._series = Cardinality(SERIES, settings.max_series, "metric series", "max_series")
        self._pieces: list[tuple[str, int, int]] = []  # Each one's table, offset and size.
        try:
            folder.mkdir(parents=True, exist_ok=True)
            # Not in the system's temporary folder, which is often in memory.
            self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 (`close` closes it.)
        except OSError as error:
            raise self._cannot_write(error) from None
        self._attributes = Attributes(settings.keep_sensitive, Folder(folder).read_key())

    def close(self) -> None:
        self._file.close()

    def add(self, source: Source, on_progress: Callable[[], None]) -> Rejections:
        """All of the file or, with BadFile, none of it."""
        pieces, rows, rejections = [], Counter[str](), Rejections()
        for signal, exports in _groups(read_exports(source)):
            if signal.table is None:
                rejections[LOGS_NOT_KEPT] += sum(export.items for export in exports)
                continue
            decoded = self._decode(signal, [export.body for export in exports])
            for rejected in decoded.rejections:
                rejections += rejected
            if len(decoded.rows):
                pieces.append((signal.table, *self._write(decoded.rows)))
                rows[signal.table] += len(decoded.rows)
            on_progress()
        if not pieces and rejections:
            why, count = rejections.most_common(1)[0]
            raise BadFile(f"none of it can be stored; {count:,} rejected: {why}. Check its export.")
        if not pieces:
            raise BadFile("it holds no spans, requests or metric points. Check its export.")
        self._pieces += pieces
        self.rows += rows
        return rejections

    def parts(self) -> Iterator[tuple[TableSpec, pa.Table]]:
        for name, spec in SPECS.items():
            held: list[pa.Table] = []
            for _, offset, size_bytes in (piece for piece in self._pieces if piece[0] == name):
                self._file.seek(offset)
                held.append(pa.ipc.open_stream(self._file.read(size_bytes)).read_all())
                if sum(map(len, held)) >= PART_ROWS or sum(t.nbytes for t in held) >= PART_BYTES:
                    yield spec, pa.concat_tables(held)
                    held = []
            if held:
                yield spec, pa.concat_tables(held)

    def _decode(self, signal: Signal, bodies: list[bytes]) -> Decoded:
        attributes = self._attributes
        if signal is TRACES:
            decoded = decode_spans(bodies, attributes, self._settings.sample_rates)
        else:
            decoded = self._series.admit(decode_metrics(bodies, attributes), 0)
        return self._services.admit(decoded, 0)

    def _write(self, rows: pa.Table) -> tuple[int, int]:
        sink = pa.BufferOutputStream()
        options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
        with pa.ipc.new_stream(sink, rows.schema, options=options) as stream:
            stream.write_table(rows)
        try:
            place = self._file.seek(0, 2), self._file.write(sink.getvalue())
            self._file.flush()
        except OSError as error:
            raise self._cannot_write(error) from None
        return place

    def _cannot_write(self, error: OSError) -> UserError:
        return UserError(
            f"Cannot write to the data folder {self._folder}: {error.strerror}. "
            "Make it a writable folder with free space, or choose another with --data."
        )


def _groups(exports: Iterator[Export]) -> Iterator[tuple[Signal, list[Export]]]:
    """Decoding has a fixed cost, and a file may hold a million exports of one span."""
    held: dict[Signal, tuple[list[Export], int, int]] = {}
    for export in filter(lambda each: each.items, exports):
        group, items, size_bytes = held.pop(export.signal, ([], 0, 0))
        group.append(export)
        items, size_bytes = items + export.items, size_bytes + export.size_bytes
        if items >= DECODE_ITEMS or size_bytes >= DECODE_BYTES:
            yield export.signal, group
        else:
            held[export.signal] = group, items, size_bytes
    for signal, (group, _, _) in held.items():
        yield signal, group
