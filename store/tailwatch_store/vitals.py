"""The collector's own counters, in Prometheus text format, for the other processes to read."""

from pathlib import Path

from tailwatch_store.folder import Folder


def write_vitals(folder: Folder, text: bytes) -> None:
    draft = _path(folder).with_suffix(".draft")
    draft.write_bytes(text)
    draft.replace(_path(folder))


def read_vitals(folder: Folder) -> str:
    """They are at most a second or two old while a collector runs, and "" before its start."""
    try:
        return _path(folder).read_text()
    except FileNotFoundError:
        return ""


def _path(folder: Folder) -> Path:
    return folder.root / "collector.prom"
