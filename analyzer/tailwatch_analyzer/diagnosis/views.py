"""The times by which a service is judged: its requests' own time, and an LLM's token times.

An LLM's duration is mostly the length of its answer. That hides a first token which is ten times
late, and makes a spike of a few long answers.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from tailwatch.conventions import Stage
from tailwatch_analyzer.diagnosis.breakdown import COLUMNS, SLOW_RATIO
from tailwatch_analyzer.diagnosis.scene import Contrast, Scene
from tailwatch_analyzer.diagnosis.suspects import Suspect
from tailwatch_analyzer.percentiles import p90_by

TIMES = (*COLUMNS, "duration_ms", "own_time_ms")
NAMES = ("route", "instance", "host", "trace_id")
SIZES = ("input_size", "output_tokens")
# Histograms lack these.
OPTIONAL = (*SIZES, "batch_size", "input_tokens", "first_token_ms", "per_token_ms")
OPTIONAL_TEXTS = ("model_version", "cache_result")
# Where a wait for another service is likeliest to have been counted.
CALLING = (Stage.OTHER, Stage.FEATURES, Stage.MODEL, *Stage)
BEFORE_A_TOKEN = (Stage.ROUTING, Stage.QUEUE, Stage.FEATURES, Stage.PREPROCESS)
ENOUGH_NORMAL = 8000  # More would only cost time.
TOKEN_RISE = 0.1  # Token times that rose by less are not worth a look of their own.


@dataclass(frozen=True)
class View:
    name: str
    rows: Contrast  # Their stages add up to `time_ms`.
    rise: float
    sizes: tuple[str, ...]  # The columns that this time grows with.
    of_tokens: bool = False
    sizes_only: bool = False  # Its token times tell all but the length of the answers.
    measured: bool = True  # False: its normal rows are stand-ins.


def completed(requests: Contrast) -> Contrast:
    def complete(rows: pd.DataFrame) -> pd.DataFrame:
        missing = {name: np.nan for name in (*OPTIONAL, *OPTIONAL_TEXTS) if name not in rows}
        return rows.assign(**missing).fillna(dict.fromkeys(NAMES, ""))

    return requests.map(complete)


def without_quick_failures(scene: Scene) -> Scene:
    """A request that is turned away at once would make its service look faster."""
    normal = scene.requests.normal
    if not scene.requests.during["failed"].any():
        return scene
    usual_ms = p90_by(normal[~normal["failed"]], "duration_ms", "service")

    def timed(rows: pd.DataFrame) -> pd.DataFrame:
        limit_ms = SLOW_RATIO * rows["service"].map(usual_ms).astype(float)
        return rows[~(rows["failed"] & (rows["duration_ms"] <= limit_ms))]

    return replace(scene, requests=scene.requests.map(timed))


def requests_of(scene: Scene, suspect: Suspect) -> Contrast:
    """With stand-ins for a side that has none, so that the gauges and links can still be read."""
    rows = completed(scene.requests.where(service=suspect.service))
    normal, during = rows.normal, rows.during
    step = len(normal) // ENOUGH_NORMAL + 1
    normal = normal.iloc[np.argsort(normal["start_ns"].to_numpy())[::step]]
    normal = normal.assign(weight=normal["weight"] * step, measured=True)
    if during.empty:  # It is suspected for its calls alone.
        nothing = dict.fromkeys([*TIMES, "start_ns", "end_ns"], 0)
        names = dict.fromkeys(NAMES, "")
        during = pd.DataFrame([nothing | names | {"weight": 1.0, "failed": False}])
        normal, during = normal[:0], completed(Contrast(during, during)).during
    if normal.empty:
        quicker = {name: during[name] * np.exp(-suspect.own_rise) for name in TIMES}
        unknown = dict.fromkeys((*OPTIONAL, *OPTIONAL_TEXTS), np.nan)
        normal = during.assign(**quicker, **unknown, measured=False)
    return Contrast(normal, during)


def views_of(requests: Contrast, suspect: Suspect) -> list[View]:
    whole = requests.map(lambda rows: _whole(rows, suspect.untraced))
    calls_others = (whole.during["time_ms"] < whole.during["duration_ms"]).any()
    name = "time outside calls to other services" if calls_others else "request duration"
    measured = bool(whole.normal["measured"].all())
    timed = (rows["per_token_ms"].notna().mean() > 0.5 for rows in (whole.normal, whole.during))
    only = all(timed) and not (suspect.link and suspect.link.rise > suspect.own_rise)
    views = [View(name, whole, suspect.own_rise, SIZES, sizes_only=only, measured=measured)]
    if (rise := suspect.token_rises.get("first_token_ms", 0)) >= TOKEN_RISE:
        rows = requests.map(_first_token)
        views.append(View("time to first token", rows, rise, ("input_size",), of_tokens=True))
    if (rise := suspect.token_rises.get("per_token_ms", 0)) >= TOKEN_RISE:
        rows = requests.map(_per_token)
        views.append(View("time per output token", rows, rise, (), of_tokens=True))
    return [view for view in views if len(view.rows.normal) and len(view.rows.during)]


def _whole(rows: pd.DataFrame, with_calls: bool) -> pd.DataFrame:
    stages = {column: rows[column].to_numpy(float) for column in COLUMNS}
    time_ms = rows["duration_ms" if with_calls else "own_time_ms"]
    waited_ms = (rows["duration_ms"] - time_ms).to_numpy()
    for column in (f"{stage}_ms" for stage in CALLING):
        taken_ms = np.minimum(stages[column], waited_ms)
        stages[column], waited_ms = stages[column] - taken_ms, waited_ms - taken_ms
    return rows.assign(**stages, time_ms=time_ms)


def _first_token(rows: pd.DataFrame) -> pd.DataFrame:
    rows = rows[rows["first_token_ms"].notna()]
    stages = {column: np.zeros(len(rows)) for column in COLUMNS}
    left_ms = rows["first_token_ms"].to_numpy(float)
    for column in (f"{stage}_ms" for stage in BEFORE_A_TOKEN):
        stages[column] = np.minimum(rows[column].to_numpy(float), left_ms)
        left_ms = left_ms - stages[column]
    return rows.assign(**stages | {"model_ms": left_ms}, time_ms=rows["first_token_ms"])


def _per_token(rows: pd.DataFrame) -> pd.DataFrame:
    rows = rows[rows["per_token_ms"].notna()]
    each_ms = rows["per_token_ms"]
    return rows.assign(**dict.fromkeys(COLUMNS, 0.0)).assign(model_ms=each_ms, time_ms=each_ms)
