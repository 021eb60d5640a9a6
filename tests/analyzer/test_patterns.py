"""Patterns: what belongs together, what lasts through re-clustering, and what is known of each."""

import json
from collections import Counter
from datetime import timedelta

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score
from starlette.testclient import TestClient

from tailwatch import Client, api
from tailwatch.errors import NotFound, UserError
from tailwatch_analyzer.api.app import create_app
from tailwatch_analyzer.moments import at_second
from tailwatch_analyzer.patterns.catalog import pattern_message
from tailwatch_analyzer.patterns.clustering import cells_of, cluster
from tailwatch_analyzer.patterns.rhythm import rhythm_of
from tailwatch_store.control.copies import copies
from tailwatch_store.control.models import Action, Incident, Pattern, Spike
from tests.analyzer.made_up import EPOCH_S, Rig
from tests.analyzer.spikes import explanation, filed, noisy_fingerprints
from tests.support.processes import run_cli

MODEL, FEATURES = explanation(model=50), explanation(features=50)
BETWEEN = [explanation(model=ms, features=100 - ms) for ms in (63, 50, 37)]


@pytest.fixture
def rig(tmp_path):
    return Rig(tmp_path)


@pytest.fixture
def client(rig):
    return Client("http://127.0.0.1", http=TestClient(create_app(rig.analyzer, None)))


def file(rig, *explanations, **options):
    """The ids of their patterns, as each page would have told them."""
    with rig.analyzer.control.write() as records:
        return [filed(records, each, **options).pattern.id for each in explanations]


TOGETHER = {
    "mild and severe": (explanation(model=5), explanation(model=5000)),
    "with a queue behind it": (MODEL, explanation(model=50, queue=49)),
    "one cause in two stages": tuple(
        explanation("cpu.contention", **{stage: 9}) for stage in ("model", "other")
    ),
    "a gauge that moved once": (MODEL, explanation(model=50, moved=["system.cpu.utilization"])),
    "only in what the host did": tuple(
        explanation(model=9, moved=[name]) for name in ("system.pressure.io", "hw.gpu.clock")
    ),
    "on one replica, then another": tuple(explanation(model=9, instance=each) for each in "ab"),
}
APART = {
    "two stages": (MODEL, FEATURES),
    "two kinds": (explanation("queue.overload", queue=9), explanation("queue.batch_wait", queue=9)),
    "two services": (MODEL, explanation(service="ads", model=50)),
    "one replica or all": (MODEL, explanation(model=50, instance="a")),
    "a little in stage, and in what the host did": (
        explanation(model=50, moved=["system.pressure.io"]),
        explanation(model=63, features=37, moved=["hw.gpu.clock"]),
    ),
}


@pytest.mark.parametrize(("name", "spikes"), (TOGETHER | APART).items(), ids=TOGETHER | APART)
def test_what_belongs_together(rig, name, spikes):
    assert file(rig, *spikes) == ([1, 1] if name in TOGETHER else [1, 2])


@pytest.mark.parametrize("count", [300, 100_000])
def test_noise_neither_joins_patterns_nor_hides_a_rare_one(count):
    points, faults = noisy_fingerprints(np.random.default_rng(1), count)
    cells, of_spike, weights = np.unique(cells_of(points), return_inverse=True, return_counts=True)
    labels = cluster("unknown", cells, weights)[of_spike]
    assert adjusted_rand_score(faults[faults >= 0], labels[faults >= 0]) > 0.97
    commonest = [Counter(labels[faults == each]).most_common(1)[0][0] for each in {*faults} - {-1}]
    assert len(set(commonest)) == len(commonest)


def test_what_users_wrote_outlasts_a_merge_and_a_split(rig, client):
    assert file(rig, MODEL, MODEL, FEATURES) == [1, 1, 2]
    client.edit_pattern(1, name="Big model", note="Ask Ada.")
    client.edit_pattern(2, name="Redis", note="See the runbook.")

    file(rig, *BETWEEN)
    (merged,) = client.patterns()
    assert (merged.id, merged.name, merged.spike_count) == (1, "Big model", 6)
    assert all(words in merged.note for words in ("Ask Ada.", "Redis", "See the runbook."))
    assert client.pattern(2) == merged
    assert len(client.spikes(pattern_id=2)) == 6

    # They recur, and the spikes between them do not. The second outgrows the first.
    file(rig, *[MODEL] * 8, *[FEATURES] * 30)
    assert file(rig, MODEL, FEATURES) == [1, 2]
    assert (client.pattern(1).name, client.pattern(2).name) == ("Big model", "Redis")
    assert client.pattern(2).note == "See the runbook."


def test_a_name_goes_with_the_larger_part_of_a_split(rig, client):
    assert file(rig, MODEL, *BETWEEN, FEATURES) == [1] * 5
    client.edit_pattern(1, name="Nightly")
    file(rig, *[FEATURES] * 5, *[MODEL] * 25)
    ours, other = map(client.pattern, file(rig, MODEL, FEATURES))
    assert (ours.id, ours.name) == (1, "Nightly")
    assert (other.split_from, other.name) == (1, "unknown in features")


def test_a_spike_that_is_explained_anew_takes_its_link_along(rig, client):
    assert file(rig, FEATURES, MODEL) == [1, 2]
    assert file(rig, explanation("cpu.limit", "ads", model=9), spike_id=2) == [2]
    assert (client.pattern(2).service, client.pattern(2).kind) == ("ads", "cpu.limit")
    client.edit_pattern(2, name="Mine")
    assert file(rig, FEATURES, spike_id=2) == [1]
    assert [(each.id, each.name, each.spike_count) for each in client.patterns()] == [
        (1, "Mine", 2)
    ]
    assert client.pattern(2).id == 1
    assert client.edit_pattern(2, name="").name == "unknown in features"


@pytest.mark.parametrize("seed", range(2))
def test_nothing_is_lost_whatever_the_order(rig, client, seed):
    random, told, notes, spikes = np.random.default_rng(seed), set(), [], 0
    for step in range(70):
        excess = dict(zip(("model", "features", "other"), random.dirichlet([0.5] * 3), strict=True))
        anew = int(random.integers(1, spikes + 1)) if spikes and random.random() < 0.4 else None
        spikes += anew is None
        found = explanation(service=random.choice(["a", "b"]), **excess)
        told |= set(file(rig, found, at_s=step * 100, spike_id=anew))
        if step % 7 == 0:
            pattern = client.pattern(int(random.choice(list(told))))
            notes.append(f"<{step}>")
            client.edit_pattern(pattern.id, note=pattern.note + notes[-1])
    patterns = {each.id: each for each in client.patterns()}
    assert all(client.pattern(each).id in patterns for each in told)
    assert all(any(note in each.note for each in patterns.values()) for note in notes)
    counts = Counter(spike.pattern_id for spike in rig.rows(Spike))
    assert counts == Counter({each.id: each.spike_count for each in patterns.values()})
    assert sum(each.trouble_s for each in patterns.values()) == 10 * spikes


def test_cost_counts_each_spike_once(rig, client):
    file(rig, MODEL)
    file(rig, explanation(model=200), at_s=100, lasting_s=5)
    file(rig, explanation(model=300), at_s=100, lasting_s=20, spike_id=2)
    (pattern,) = client.patterns()
    assert (pattern.excess_request_s, pattern.trouble_s) == pytest.approx((5 + 30, 10 + 20))
    assert pattern.last_seen - pattern.first_seen == timedelta(seconds=100)
    with rig.analyzer.control.read() as records:
        assert copies(records)["spikes"]["pattern_id"].to_pylist() == [1, 1]


def test_the_fixes_that_worked(rig, client):
    def latency(p99_ms, errors=0):
        return {"requests": 100, "errors": errors, "p99_ms": p99_ms}

    tried = [
        (MODEL, "more replicas", latency(20)),
        (MODEL, "more replicas", latency(95)),
        (MODEL, "longer batches", latency(130)),
        (MODEL, "shed", latency(5, errors=40)),
        (MODEL, "too soon to say", {}),
        (FEATURES, "longer cache", latency(20)),
    ]
    with rig.analyzer.control.write() as records:
        for found, summary, after in tried:
            spike, at = filed(records, found), at_second(EPOCH_S)
            texts = dict.fromkeys(("type", "severity", "environment", "summary", "advice"), "")
            times = dict.fromkeys(("started_at", "last_data_at", "opened_at"), at)
            about = {"service": "fraud", "services": [], "explanation": {}}
            incident = Incident(spike=spike, **texts, **times, **about)
            done = {"service": "fraud", "actor": "", "status": "applied", "applied_at": at}
            figures = {"before": latency(100), "after": after}
            policies = {"policy_before": {}, "policy_after": {}}
            records.add(Action(incident=incident, summary=summary, **done, **figures, **policies))
    (fix,) = client.pattern(1).fixes
    assert (fix.summary, fix.helped, fix.tried, fix.after_p99_ms) == ("more replicas", 1, 2, 20)
    assert [fix.summary for fix in client.pattern(2).fixes] == ["longer cache"]


def on_a_clock(random, period_s, beats, jitter=0.0, missed=0.0, strays=0):
    times = period_s * (np.arange(beats) + random.normal(0, jitter, beats))
    kept = times[random.random(beats) >= missed]
    return np.round([*kept, *random.uniform(0, kept[-1], strays)])


CLOCKS = {
    "five on the hour": (3600, lambda r: on_a_clock(r, 3600, 5, jitter=0.0003)),
    "jitter": (600, lambda r: on_a_clock(r, 600, 25, jitter=0.05)),
    "missed beats": (86400, lambda r: on_a_clock(r, 86400, 30, jitter=0.01, missed=0.4)),
    "strays": (300, lambda r: on_a_clock(r, 300, 30, jitter=0.01, missed=0.15, strays=4)),
    "a timer that drifts": (45, lambda r: np.round(r.normal(45, 2, 20).cumsum())),
    "three spikes a night": (
        86400,
        lambda r: np.add.outer(on_a_clock(r, 86400, 6, jitter=0.001), [0, 200, 700]).ravel(),
    ),
}


@pytest.mark.parametrize(("period_s", "times"), CLOCKS.values(), ids=CLOCKS)
def test_a_clock_is_found(period_s, times):
    random = np.random.default_rng(0)
    found = [rhythm.period_s for _ in range(40) if (rhythm := rhythm_of(times(random)))]
    assert len(found) >= 36
    assert found == pytest.approx([period_s] * len(found), rel=0.04)


GAPS = {
    "Poisson": lambda r, n: r.exponential(600, n),
    "never closer than the detector allows": lambda r, n: 15 + r.exponential(30, n),
    "bursty": lambda r, n: 15 + r.lognormal(5, 2, n),
    "uniform": lambda r, n: r.uniform(100, 500, n),
}


@pytest.mark.parametrize("gaps", GAPS.values(), ids=GAPS)
def test_random_times_have_no_period(gaps):
    random = np.random.default_rng(0)
    trials = (np.round(gaps(random, count).cumsum()) for count in random.integers(2, 50, 400))
    assert sum(rhythm_of(times) is not None for times in trials) <= 1


def test_the_next_spike_is_expected_until_many_are_missed(rig):
    for hour in (0, 1, 2, 4, 5, 6):
        file(rig, MODEL, at_s=3600 * hour)
    with rig.analyzer.control.read() as records:
        pattern = records.get(Pattern, 1)
        nows = (at_second(EPOCH_S + hour * 3600) for hour in (6.5, 8.5, 50))
        expected = [pattern_message(pattern, now).next_expected_at for now in nows]
        assert pattern.period_s == 3600
    assert expected == [at_second(EPOCH_S + 7 * 3600), at_second(EPOCH_S + 9 * 3600), None]


def test_mistakes(rig, client):
    file(rig, MODEL)
    with pytest.raises(NotFound, match="no pattern 2"):
        client.edit_pattern(2, name="x")
    for name in ("x" * 201, "two\nlines"):
        with pytest.raises(UserError, match="name"):
            client.edit_pattern(1, name=name)


def test_the_command(rig, client):
    file(rig, MODEL, explanation(features=900))
    client.edit_pattern(1, name="Big model")
    lines = run_cli("patterns", "--data", rig.config.data).stdout.splitlines()
    assert "unknown in features" in lines[2]  # The costliest first.
    assert "Big model" in lines[3]
    one = json.loads(run_cli("patterns", 1, "--json", "--data", rig.config.data).stdout)
    assert api.Pattern(**one) == client.pattern(1)
