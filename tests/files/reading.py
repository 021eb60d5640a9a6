"""Reads a file as `tailwatch import` does, up to the store."""

from contextlib import closing
from dataclasses import dataclass

from tailwatch.config import Collector
from tailwatch_collector.files.source import Options, Source
from tailwatch_collector.files.staging import Staging


@dataclass
class Read:
    spans: list
    metrics: list
    rejections: dict
    notes: list

    @property
    def requests(self):
        return [span for span in self.spans if span["kind"] == "server"]


def read(folder, content, settings=None, **options):
    """`content` is text, bytes, or the path of a file."""
    path = content
    if isinstance(content, str | bytes):
        path = folder / "input"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    settings = settings or Collector()
    source = Source(path, Options(**options), settings.max_body_bytes)
    rows = {"spans": [], "metrics": []}
    with closing(Staging(folder, settings)) as staging:
        rejections = staging.add(source, lambda: None)
        for spec, part in staging.parts():
            rows[spec.name] += part.to_pylist()
    return Read(**rows, rejections=dict(rejections), notes=source.notes)
