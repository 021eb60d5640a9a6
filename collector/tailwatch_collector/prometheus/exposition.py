"""Reads Prometheus's text format.

From one scrape to the next, and from one replica to the next, a page mostly differs in its values
alone. So prometheus-client parses the page with each value replaced by its position, and that
layout is used again until the series change.
"""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from weakref import WeakValueDictionary

from prometheus_client.parser import text_string_to_metric_families

from tailwatch_collector.prometheus.fetch import ScrapeError

MOST_LINE_CHARS = 8192  # The parser's time grows with the square of this.

_NAME = re.compile(r"[a-zA-Z_:][\w:]*")
_SAMPLE = re.compile(r'([\w:]*+(?:\s*+\{(?:[^"}]++|"(?:[^"\\]++|\\.)*+")*+\}|(?=\s)))\s*(\S+)')
_PART_LABELS = {"histogram": "le", "summary": "quantile"}

SeriesKey = tuple[str, frozenset[tuple[str, str]]]


@dataclass
class Series:
    """The numbers are positions in a page's values."""

    name: str
    type: str  # gauge, counter, histogram or summary.
    labels: Mapping[str, str]
    value: int | None = None
    count: int | None = None
    sum: int | None = None
    parts: dict[float, int] = field(default_factory=dict)  # By bound, or by quantile.

    @cached_property
    def key(self) -> SeriesKey:
        return self.name, frozenset(self.labels.items())


@dataclass(frozen=True, eq=False)
class Layout:
    by_name: dict[str, list[Series]]


@dataclass(frozen=True)
class Page:
    layout: Layout
    values: list[float]

    def read(self, name: str) -> list[tuple[Series, float]]:
        """The finite values of a gauge or a counter."""
        return [
            (series, self.values[series.value])
            for series in self.layout.by_name.get(name, ())
            if series.value is not None and math.isfinite(self.values[series.value])
        ]


_layouts: WeakValueDictionary[tuple[str, ...], Layout] = WeakValueDictionary()


def parse(body: bytes, is_wanted: Callable[[str], bool], max_series: int) -> Page:
    """One bad line refuses the page, as in Prometheus: half a histogram is worse than none."""
    outline: list[str] = []
    values: list[float] = []
    for number, line in enumerate(body.decode("utf-8-sig", "replace").split("\n"), 1):
        line = line.strip()
        if line.startswith("# TYPE ") and len(line) <= MOST_LINE_CHARS:
            if not (name := _NAME.match(line, 7)) or is_wanted(name[0]):
                outline.append(line)
        elif line and line[0] != "#" and (not (name := _NAME.match(line)) or is_wanted(name[0])):
            if len(line) > MOST_LINE_CHARS:
                raise ScrapeError(f"Line {number} is over {MOST_LINE_CHARS} characters. Drop it.")
            try:
                series, value = sample.groups() if (sample := _SAMPLE.match(line)) else ("", "")
                values.append(float(value))
            except ValueError:
                raise ScrapeError(
                    f"Line {number} is not in Prometheus's text format. Check the path."
                ) from None
            outline.append(series)
        if len(values) > max_series or len(outline) > 2 * max_series + 1000:
            raise ScrapeError(f"It has over {max_series:,} series. Drop some, or raise max_series.")
    key = tuple(outline)
    layout = _layouts.get(key) or _layouts.setdefault(key, _lay_out(outline))
    return Page(layout, values)


def _lay_out(outline: list[str]) -> Layout:
    positions = iter(range(len(outline)))
    text = "\n".join(line if line[0] == "#" else f"{line} {next(positions)}" for line in outline)
    types = dict(line.split()[2:4] for line in outline if line[0] == "#" and len(line.split()) > 3)
    found: dict[SeriesKey, Series] = {}
    try:
        for family in text_string_to_metric_families(text):
            for sample in family.samples:
                name = sample.name
                if family.type == "counter" and name not in types:
                    name = family.name  # The parser adds a `_total` that the target does not have.
                _place(found, name, sample.labels, int(sample.value), types)
    except (ValueError, IndexError):
        raise ScrapeError("A name, label or type is not valid. Check the exporter.") from None
    by_name: dict[str, list[Series]] = {}
    for series in found.values():
        series.parts = dict(sorted(series.parts.items()))
        by_name.setdefault(series.name, []).append(series)
    return Layout(by_name)


def _place(
    found: dict[SeriesKey, Series],
    name: str,
    labels: Mapping[str, str],
    position: int,
    types: Mapping[str, str],
) -> None:
    """Types go by name, since some exporters interleave the lines of their families."""
    stem, _, suffix = name.rpartition("_")
    kind = types.get(name) or ("counter" if suffix == "total" else "gauge")
    if (
        name not in types
        and suffix in ("bucket", "count", "sum")
        and types.get(stem) in _PART_LABELS
    ):
        name, kind = stem, types[stem]
    else:
        suffix = ""
    labels = {key: value for key, value in labels.items() if value}  # Empty means absent.
    part = labels.pop(_PART_LABELS[kind], "nan") if kind in _PART_LABELS else None
    new = Series(name, kind if kind in ("counter", *_PART_LABELS) else "gauge", labels)
    series = found.setdefault(new.key, new)
    if suffix in ("count", "sum"):
        setattr(series, suffix, position)
    elif part is None:
        series.value = position
    elif math.isnan(float(part)):
        raise ValueError(part)
    else:
        series.parts[float(part)] = position
