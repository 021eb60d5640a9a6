"""Other explanations of a change that followed an action. Each check gives a sentence, or None.

A setting works around a fault: it sends less to the slow replica, or asks the slow store less
often. So while the fault lasts, whatever still meets it is still slow. If that too has become
quick, the fault has ended.
"""

import numpy as np
import pandas as pd

from tailwatch.conventions import NS_PER_S, Stage
from tailwatch_analyzer.remediation.changes import short
from tailwatch_analyzer.remediation.levers import IN_REPLICA
from tailwatch_analyzer.remediation.trial import Trial
from tailwatch_analyzer.wording import milliseconds, percent

LOAD_FACTOR = 1.25  # Near capacity, a smaller change of load than this seldom halves a queue.
BUSY = 0.6  # Below this utilization, more traffic makes little queue.
SPEED_FACTOR = 1.5
NOTABLE = 0.2  # The share of a gain that a rival must account for.
CELL_SAMPLES = 10
SIGMAS = 3
PAUSED = 0.05  # Of a replica's time.


def of_gain(trial: Trial, in_answers: bool) -> str | None:
    if rival := _load_moved(trial, rose=False) or _pauses_ended(trial) or _replicas_came(trial):
        return rival
    if not all(map(len, trial.answered)):
        return None
    return _sped_up(trial) or (None if in_answers else _out_of_reach(trial, -1))


def of_harm(trial: Trial, in_answers: bool) -> str | None:
    """A setting can do harm in more ways than it can help, so fewer excuses hold."""
    if in_answers:  # Refused callers may retry, which is more traffic of the action's own making.
        return None if trial.reach.refuses else _load_moved(trial, rose=True)
    return _load_moved(trial, rose=True) or _out_of_reach(trial, 1)


def _load_moved(trial: Trial, rose: bool) -> str | None:
    """By arrivals, since a backlog bunches the ends."""
    rates, errors = [], []
    for from_ns, to_ns in trial.stretches:
        weights = trial.rows["weight"][trial.rows["start_ns"].between(from_ns, to_ns)]
        rates.append(max(weights.sum(), 1) * NS_PER_S / (to_ns - from_ns))
        errors.append((weights**2).sum() / max(weights.sum(), 1) ** 2)
    rise = np.log(rates[1] / rates[0])
    if (rise if rose else -rise) < max(np.log(LOAD_FACTOR), SIGMAS * np.sqrt(sum(errors))):
        return None
    if rose and _utilization(trial.answered[0], rates[1]) < BUSY:
        return None
    return (
        f"But traffic {'rose' if rose else 'fell'} from {rates[0]:,.0f} to {rates[1]:,.0f} "
        "requests a second, which may account for that."
    )


def _utilization(rows: pd.DataFrame, rate_per_s: float) -> float:
    """Of the replicas that served these requests, at that rate."""
    if rows.empty:
        return 0
    work_ms = rows[[f"{stage}_ms" for stage in IN_REPLICA]].sum(axis=1) / 2 ** rows["batch"]
    each_s = np.average(work_ms, weights=rows["weight"]) / 1000
    return float(rate_per_s * each_s / rows["instance"].nunique())


def _pauses_ended(trial: Trial) -> str | None:
    """A stopped process shows in its gauge even when it is given no work."""
    if trial.reach.speeds & IN_REPLICA:
        return None
    pauses = trial.pauses
    before, after = (
        pauses[pauses["time_ns"].between(*stretch)].groupby("instance")["value"].mean()
        for stretch in trial.stretches
    )
    for instance, share in before[before > PAUSED].items():
        if after.get(instance, share) < share / 2:
            return (
                f"But the fault has eased by itself: {short(str(instance))} was stopped "
                f"{percent(share)} of the time, and now is {percent(after[instance])}."
            )
    return None


def _replicas_came(trial: Trial) -> str | None:
    before, after = (rows["instance"].nunique() for rows in trial.answered)
    if trial.reach.steers or after < LOAD_FACTOR * before or not before:
        return None
    return f"But {after} replicas serve where {before} did, which was not its doing."


def _sped_up(trial: Trial) -> str | None:
    """Sets like against like, for each stage that the action cannot have made quicker."""
    changes = _stage_changes(trial)
    work_ms = sum(_mean(trial.answered[0], f"{stage}_ms") for stage in IN_REPLICA)
    for stage in sorted(set(Stage) - trial.reach.speeds - {Stage.QUEUE}):
        before_ms, after_ms, error_ms = _like_for_like(trial, stage)
        saved_ms = before_ms - after_ms
        # Time in a replica also makes a queue, so a little of it can account for a large gain.
        whole_ms = min(-changes.sum(), work_ms) if stage in IN_REPLICA else -changes.sum()
        matters = saved_ms > NOTABLE * abs(whole_ms) and saved_ms > SIGMAS * error_ms
        if matters and before_ms > SPEED_FACTOR * after_ms:
            return (
                f"But the fault has eased by itself: the {stage} stage of like requests went from "
                f"{milliseconds(before_ms)} to {milliseconds(after_ms)}, which it cannot have done."
            )
    return None


def _like_for_like(trial: Trial, stage: Stage) -> tuple[float, float, float]:
    """Mean times at the mix from before, and the standard error of their difference."""
    before, after = trial.answered
    keys = ["route"]
    if stage in IN_REPLICA:
        keys += ["instance", "version", "batch"]
        # One that is now spared may be quick only for having little to do.
        was, now = (
            r.groupby("instance")["weight"].sum() / r["weight"].sum() for r in (before, after)
        )
        spared = was.index[now.reindex(was.index, fill_value=0) < was / 2]
        before = before[~before["instance"].isin(spared)]
    elif stage is Stage.FEATURES and stage in trial.reach.stages:
        keys.append("cache")
    old, new = (_cells(rows, keys, f"{stage}_ms") for rows in (before, after))
    both = old.join(new.add_suffix("_after"), how="inner")
    share = both["weight"] / max(both["weight"].sum(), 1e-9)
    variance = share**2 @ (both["variance"] + both["variance_after"])
    return float(share @ both["ms"]), float(share @ both["ms_after"]), float(np.sqrt(variance))


def _cells(rows: pd.DataFrame, keys: list[str], column: str) -> pd.DataFrame:
    cells = rows.assign(total=rows[column] * rows["weight"]).groupby(keys)
    weight, samples = cells["weight"].sum(), cells.size()
    figures = {"ms": cells["total"].sum() / weight, "variance": cells[column].var() / samples}
    return pd.DataFrame(figures | {"weight": weight})[samples >= CELL_SAMPLES]


def _out_of_reach(trial: Trial, sign: int) -> str | None:
    changes = (sign * _stage_changes(trial)).clip(lower=0)
    # Spans that name no stage say nothing of where the time went.
    outside = changes.drop([*trial.reach.stages | {Stage.OTHER}])
    if sign > 0:
        outside = outside[outside.index.isin([Stage.NETWORK, Stage.FEATURES])]
    if outside.sum() <= changes.sum() / 2:
        return None
    return f"But that was in the {outside.idxmax()} stage, where these settings have no say."


def _stage_changes(trial: Trial) -> "pd.Series[float]":
    before, after = trial.answered
    return pd.Series({s: _mean(after, f"{s}_ms") - _mean(before, f"{s}_ms") for s in Stage})


def _mean(rows: pd.DataFrame, column: str) -> float:
    return float(np.average(rows[column], weights=rows["weight"]))
