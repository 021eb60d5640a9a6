"""Deploy markers, from the versions that requests carry and from the API."""

import numpy as np
import pyarrow as pa
import pytest
from starlette.testclient import TestClient

from tailwatch import Client, api
from tailwatch.errors import NotFound, UserError
from tailwatch_analyzer.api.app import create_app
from tailwatch_analyzer.comparison.deploys import VersionWatch, post
from tailwatch_analyzer.moments import at_second
from tailwatch_store.control.database import Control
from tailwatch_store.control.deploys import deploys_between
from tailwatch_store.folder import Folder
from tests.analyzer.made_up import EPOCH_S, Rig


@pytest.fixture
def control(tmp_path):
    Control(Folder(tmp_path)).migrate()
    return Control(Folder(tmp_path))


def batches(phases, rate=20, model="m", seed=0):
    """Phases are (seconds, each version's share). Gives a table for every 20 seconds."""
    random, now_s, found = np.random.default_rng(seed), 0, []
    for seconds, shares in phases:
        for start_s in range(now_s, now_s + seconds if shares else 0, 20):
            at_s = EPOCH_S + start_s + np.sort(random.uniform(0, 20, random.poisson(20 * rate)))
            versions = random.choice(list(shares), len(at_s), p=list(shares.values()))
            same = {"environment": "", "service": "fraud", "model": model}
            columns = {name: pa.repeat(value, len(at_s)) for name, value in same.items()}
            columns |= {"model_version": pa.array(versions, pa.string())}
            found.append(pa.table(columns | {"start_ns": (at_s * 1e9).astype(np.int64)}))
        now_s += seconds
    return found


def feed(control, tables, restarting=False):
    watch = VersionWatch(control)
    for number, table in enumerate(tables):
        watch = VersionWatch(control) if restarting else watch
        watch.observe(table, 20 * number)


def markers(control):
    with control.read() as records:
        return [
            (
                f"{each.previous_version} {'back to' if each.rollback else 'to'} {each.version}",
                round((each.at.timestamp() - EPOCH_S) / 20) * 20,
            )
            for each in reversed(deploys_between(records, None, None))
        ]


ONE, TWO, THREE, CANARY = {"1": 1}, {"2": 1}, {"3": 1}, {"1": 0.95, "2": 0.05}
CASES = {
    "one version": ([(200, ONE)], []),
    "two from the start": ([(200, {"1": 0.5, "2": 0.5})], []),
    "a quiet night": ([(100, CANARY), (30_000, {}), (100, CANARY)], []),
    "two deploys": ([(100, ONE), (100, TWO), (100, THREE)], [("1 to 2", 100), ("2 to 3", 200)]),
    "a canary that takes over": (
        [(100, ONE), (200, CANARY), (100, {"1": 0.3, "2": 0.7}), (100, TWO)],
        [("1 to 2", 100)],
    ),
    "a canary that is withdrawn": (
        [(100, ONE), (100, CANARY), (100, ONE)],
        [("1 to 2", 100), ("2 back to 1", 200)],
    ),
    "a second canary": (
        [(100, ONE), (100, CANARY), (100, {"1": 0.9, "3": 0.1})],
        [("1 to 2", 100), ("1 to 3", 200)],
    ),
    "a rollback and a second try": (
        [(100, ONE), (100, TWO), (100, ONE), (100, TWO)],
        [("1 to 2", 100), ("2 back to 1", 200), ("1 to 2", 300)],
    ),
    "a quick rollback": (
        [(100, ONE), (20, TWO), (100, ONE)],
        [("1 to 2", 100), ("2 back to 1", 120)],
    ),
    "a straggler": (
        [(100, ONE), (100, TWO), (200, {"1": 0.002, "2": 0.998}), (100, TWO)],
        [("1 to 2", 100)],
    ),
}


@pytest.mark.parametrize("how", ["live", "restarting", "twice", "all at once"])
@pytest.mark.parametrize(("phases", "expected"), CASES.values(), ids=CASES)
def test_markers(control, phases, expected, how):
    tables = batches(phases)
    ways = {"twice": tables * 2, "all at once": [pa.concat_tables(reversed(tables))]}
    feed(control, ways.get(how, tables), restarting=how == "restarting")
    assert markers(control) == expected


def test_a_rare_canary_on_thin_traffic_is_one_deploy(control):
    feed(control, batches([(100, ONE), (3000, {"1": 0.99, "2": 0.01})], rate=1))
    assert [what for what, _ in markers(control)] == ["1 to 2"]


def test_history_that_comes_late(control):
    tables = batches([(100, ONE), (100, TWO), (200, THREE)])
    feed(control, tables[15:] + tables[:15])
    assert markers(control) == [("1 to 2", 100), ("2 to 3", 200)]


def test_a_canary_whose_telemetry_is_held_up_was_not_rolled_back(control):
    tables = batches([(100, ONE), (400, CANARY)])
    held = [table.filter(pa.compute.field("model_version") == "2") for table in tables[10:20]]
    rest = [table.filter(pa.compute.field("model_version") == "1") for table in tables[10:20]]
    feed(control, tables[:10] + rest + tables[20:] + held)
    assert markers(control) == [("1 to 2", 100)]


def test_models_have_their_own_versions_or_share_the_services(control):
    shared = [(100, ONE), (100, TWO)]
    of_models = batches(shared, model="a"), batches(shared, model="b"), batches([(200, THREE)])
    feed(control, map(pa.concat_tables, zip(*of_models, strict=True)))
    assert markers(control) == [("1 to 2", 100)]


def test_a_label_that_is_no_version_makes_no_flood(control):
    feed(control, batches([(20, ONE), (200, {str(each): 1 / 5000 for each in range(5000)})]))
    assert len(markers(control)) <= 20


@pytest.mark.parametrize("first", [True, False], ids=["posted first", "seen first"])
def test_a_deploy_that_is_posted_and_seen_has_one_marker(control, first):
    def pipeline():
        deploy = api.NewDeploy(service="fraud", version="2", description="Build 7")
        with control.write() as records:
            return post(records, deploy, "", at_second(EPOCH_S + (40 if first else 180)), "ci").id

    ids = {pipeline()} if first else set()
    feed(control, batches([(100, ONE), (100, TWO)]))
    assert len(ids | {pipeline(), pipeline()}) == 1
    assert markers(control) == [("1 to 2", 100)]


def test_the_api(tmp_path):
    app = create_app(Rig(tmp_path).analyzer, None)
    client = Client("http://127.0.0.1", http=TestClient(app))
    for second, version in ((0, "1"), (100, "2"), (100, "2"), (200, "1")):
        at = at_second(EPOCH_S + second)
        client.mark_deploy(api.NewDeploy(service="fraud", version=version, at=at))
    assert [each.version for each in client.deploys("fraud")] == ["1", "2", "1"]
    assert len(client.deploys(start=at_second(EPOCH_S + 50), end=at_second(EPOCH_S + 150))) == 1
    assert client.deploys("ads") == []
    with pytest.raises(UserError, match="between the years"):
        client.mark_deploy(api.NewDeploy(service="fraud", at="0001-01-01T00:00:00+05:00"))
    with pytest.raises(NotFound, match="No traced requests"):
        client.compare(api.ComparisonRequest())
