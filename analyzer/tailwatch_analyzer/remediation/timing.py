"""Whether a change came when the action did. Requests are marked, as slow or as unanswered."""

import numpy as np
import pandas as pd

from tailwatch.conventions import NS_PER_MS, NS_PER_S
from tailwatch_analyzer.remediation.trial import Trial

LEAST_LEAD_NS = 2 * NS_PER_S  # Clocks differ, and a queue empties now and then by itself.
LEAST_LAG_NS = 3 * NS_PER_S
DRAIN_TIMES = 5  # With a fifth to spare, a backlog takes this many times its length to clear.
CLEAR_STEP = 4  # Times the share of marked requests.
CLIMB = 0.2  # Of the median latency, from each third of a stretch to the next.
PART_SAMPLES = 10


def earlier_onset(trial: Trial, marks: "pd.Series[bool]") -> int | None:
    """When trouble began, if that was before the action. It must then be set against that."""
    rows = trial.before.sort_values("end_ns")
    marked = marks[rows.index].to_numpy()
    if not (at := _step(marked, rising=True)):
        return None
    onset_ns = int(rows["end_ns"].iloc[at])
    as_bad = marked[at:].mean() > marks[trial.after.index].mean() / 2
    lasted = trial.sent_ns - onset_ns > LEAST_LEAD_NS and onset_ns > trial.start_ns
    return onset_ns if as_bad and lasted else None


def earlier_climb(trial: Trial) -> str | None:
    """A backlog that was growing makes every later stretch slower, whatever is done."""
    before, after = trial.answered
    if min(len(before), len(after)) < 3 * PART_SAMPLES:
        return None
    thirds = before.groupby(pd.cut(before["end_ns"], 3, labels=False))[["end_ns", "queue_ms"]]
    times_ns, waits_ms = thirds.median().to_numpy().T
    steps_ms = np.diff(waits_ms)
    if len(steps_ms) < 2 or steps_ms.min() < CLIMB * before["duration_ms"].median():
        return None
    ahead = (after["end_ns"].median() - times_ns[-1]) / (times_ns[-1] - times_ns[0])
    expected_ms = before["duration_ms"].median() + (ahead + 0.5) * steps_ms.sum()
    if after["duration_ms"].median() > (1 + 2 * CLIMB) * expected_ms:
        return None
    return "But its queue was already growing at least that fast."


def mistimed_recovery(trial: Trial, marks: "pd.Series[bool]") -> str | None:
    before, after = trial.before.sort_values("end_ns"), trial.after.sort_values("start_ns")
    was, now = marks[before.index].to_numpy(), marks[after.index].to_numpy()
    if at := _step(was, rising=False):
        lead_ns = trial.sent_ns - int(before["end_ns"].iloc[at])
        # Trouble that comes in bursts has had such lulls before.
        lull_ns = np.diff(before["end_ns"].to_numpy()[:at][was[:at]]).max(initial=0)
        if lead_ns > max(LEAST_LEAD_NS, 2 * lull_ns):
            return f"But it had begun to recover {lead_ns / NS_PER_S:.0f} s before the action."
    if not trial.reach.gradual and (at := _step(now, rising=False)):
        lag_ns = int(after["start_ns"].iloc[at]) - trial.effective_ns
        backlog_ns = before["queue_ms"].tail(len(before) // 4).median() * NS_PER_MS
        as_bad = now[:at].mean() > was.mean() / 2
        if as_bad and lag_ns > max(LEAST_LAG_NS, DRAIN_TIMES * backlog_ns):
            return f"But it recovered only {lag_ns / NS_PER_S:.0f} s later, so perhaps by itself."
    return None


def _step(marked: np.ndarray, rising: bool) -> int | None:
    """The first index after a clear step in the share that is marked, by cumulative sums."""
    sums = np.cumsum(marked - marked.mean())[:-1]
    at = int(np.argmin(sums) if rising else np.argmax(sums)) + 1
    fewer, more = (marked[:at], marked[at:]) if rising else (marked[at:], marked[:at])
    expected = more.mean() * len(fewer)
    return at if more.sum() >= 5 and expected > CLEAR_STEP * (fewer.sum() + 1) else None
