"""Reads the attributes and the metrics of the service that an explanation blames."""

from collections.abc import Collection, Sequence
from functools import cache
from typing import Any

import numpy as np
import orjson
import pandas as pd

from tailwatch.conventions import NS_PER_S, Metric
from tailwatch_analyzer.diagnosis.attributes import NO_ATTRIBUTES
from tailwatch_analyzer.diagnosis.movers import SERIES
from tailwatch_analyzer.hardware import CEILINGS
from tailwatch_store.queries import Telemetry, Window
from tailwatch_store.queries.readings import CPU_TIME, other_series
from tailwatch_store.queries.samples import span_attributes, spans_within

COLUMNS = (
    *("route", "model", "model_version", "instance", "host", "pod", "hardware", "gpu", "failed"),
    *("input_size", "input_tokens", "output_tokens", "batch_size", "queue_depth", "cache_result"),
)
MOST_SPANS = 400_000  # To read through. Of a busier window, a part stands for the whole.
MOST_REQUESTS = 500  # On each side.
MOST_ATTRIBUTES = 200
MOST_STEPS = 300


def with_attributes(
    telemetry: Telemetry, requests: pd.DataFrame, wanted: pd.Series
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Some of one service's wanted requests and of its others, as `distinctions` takes them.

    They have the attributes of their spans and their resource. Of two with one name, that of the
    outer span counts.
    """
    if len(requests):
        affordable = _affordable(telemetry, requests, wanted)
        requests, wanted = requests[affordable], wanted[affordable]
    sides = [
        rows.sample(min(len(rows), MOST_REQUESTS), random_state=0)
        for rows in (requests[wanted], requests[~wanted])
    ]
    rows = pd.concat(sides, ignore_index=True)
    own = rows[[*NO_ATTRIBUTES, *(name for name in COLUMNS if name in rows)]].replace("", None)
    if "span_id" in rows and len(rows):
        found = pd.DataFrame(_of_spans(telemetry, rows), dtype=object)
        own = own.join(found[[name for name in found if name not in own]])
    return own[: len(sides[0])], own[len(sides[0]) :]


def _affordable(telemetry: Telemetry, requests: pd.DataFrame, wanted: pd.Series) -> pd.Series:
    """Those in the stretch with the most wanted ones that is short enough to read."""
    ends_ns = requests["end_ns"]
    window = Window(int(ends_ns.min()), int(ends_ns.max()))
    share = min(MOST_SPANS / max(spans_within(telemetry, window), 1), 1)
    if share == 1:
        return ends_ns >= window.from_ns
    length_ns = int(share * (window.to_ns - window.from_ns))
    lasts_ns = np.sort(ends_ns[wanted if wanted.any() else ~wanted].to_numpy())[::-1]
    counts = np.searchsorted(-lasts_ns, length_ns - lasts_ns, "right") - np.arange(len(lasts_ns))
    last_ns = max(lasts_ns[counts.argmax()], window.from_ns + length_ns)
    return ends_ns.between(last_ns - length_ns, last_ns)


def _of_spans(telemetry: Telemetry, requests: pd.DataFrame) -> list[dict[str, Any]]:
    window = Window(int(requests["start_ns"].min()), int(requests["end_ns"].max()))
    found = span_attributes(telemetry, requests["service"][0], window, set(requests["trace_id"]))
    spans: dict[tuple[str, str], tuple[str, str]] = {}
    children: dict[tuple[str, str], list[str]] = {}
    for trace, span, parent, *texts in zip(*found.to_pydict().values(), strict=True):
        spans[trace, span] = texts[0], texts[1]
        children.setdefault((trace, parent), []).append(span)
    names: set[str] = set()

    @cache
    def read(text: str | None) -> dict[str, Any]:
        pairs = orjson.loads(text or "{}")
        names.update(list(pairs.keys() - names)[: max(MOST_ATTRIBUTES - len(names), 0)])
        return {
            name: orjson.dumps(value).decode() if isinstance(value, list | dict) else value
            for name, value in pairs.items()
            if name in names
        }

    def of_request(trace: str, entry: str) -> dict[str, Any]:
        order = [entry]
        for span in order:  # It grows. `pop` ends a loop of parents.
            order += children.pop((trace, span), ())
        merged = dict(read(spans.get((trace, entry), (None, None))[1]))
        for span in reversed(order):
            merged |= read(spans.get((trace, span), (None, None))[0])
        return merged

    return list(map(of_request, requests["trace_id"].tolist(), requests["span_id"].tolist()))


def metrics_of(
    telemetry: Telemetry,
    requests: pd.DataFrame,
    gauges: pd.DataFrame,
    window: Window,
    without: Sequence[Window] = (),
) -> pd.DataFrame:
    """Readings of all that bears on these requests of one service, as `movers` takes them.

    `gauges` are those of the window that have been tied to replicas already.
    """
    environment, service = requests[["environment", "service"]].iloc[0]
    step_ns = max((window.to_ns - window.from_ns) // MOST_STEPS, NS_PER_S)
    pods, hosts = (requests[name].dropna().unique().tolist() for name in ("pod", "host"))
    known = [*Metric, CPU_TIME]
    found = other_series(telemetry, window, step_ns, environment, service, pods, hosts, known)
    others = found.to_pandas()
    others["unit"] = others["unit"].str.replace(r"^(1|\{.*\})(?=/|$)", "", regex=True)
    for gap in without:
        others = others[~others["time_ns"].between(*gap)]

    def serves(replicas: Collection[tuple[str, str]]) -> bool:
        return any(each == service for each, _ in replicas)

    own = gauges[gauges["replicas"].isin(list(filter(serves, set(gauges["replicas"]))))]
    is_share = own["name"].map(CEILINGS).lt(2) | (own["name"] == Metric.CONTAINER_CPU)
    own = own.assign(
        place=(own["place"] + " " + own["device"]).str.strip(),
        labels="{}",
        unit=np.where(is_share, "%", ""),
        value=own["value"] * np.where(is_share, 100, 1),
    )
    return pd.concat([own[[*SERIES, "time_ns", "value"]], others], ignore_index=True)
