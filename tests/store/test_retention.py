import subprocess
import time

import duckdb
import numpy as np
import pytest

import tailwatch
from tailwatch.analysts import refresh
from tailwatch.config.store import Store
from tailwatch.errors import Unavailable
from tailwatch_store import table
from tailwatch_store.folder import Folder, Usage
from tailwatch_store.publish import publish
from tailwatch_store.queries import Telemetry
from tailwatch_store.retention import plan, retain
from tailwatch_store.table_files import MS_PER_DAY, NS_PER_DAY, DataFile
from tests.store.rows import THIS_HOUR_NS, ask, maintain, requests, roll_up

COUNTS = """SELECT (SELECT count(*) FROM requests), (SELECT count(*) FROM latency_1m),
    (SELECT count(*) FROM latency_1h)"""


@pytest.fixture
def no_grace(monkeypatch):
    monkeypatch.setattr(table, "SHORT_GRACE_S", -1)


def keep_up(folder, telemetry, days_on=0, **settings):
    now_ms = time.time_ns() // 10**6 + days_on * MS_PER_DAY
    retain(folder, telemetry, Store(**settings), {}, now_ms)
    maintain(telemetry)


def noisy(seq, count):
    rng = np.random.default_rng(seq)
    return requests(seq, THIS_HOUR_NS + rng.integers(10**9, size=count), 1 + rng.random(count))


def test_last_years_import_ages_from_its_arrival_and_rollups_outlive_it(folder, telemetry):
    telemetry.requests.append(requests(1, THIS_HOUR_NS - 400 * NS_PER_DAY), 1)
    keep_up(folder, telemetry, days_on=5000)
    assert ask(folder, telemetry, COUNTS) == [(1, 1, 1)]  # It is not rolled up yet.
    roll_up(telemetry)
    for days_on, left in {13: (1, 1, 1), 15: (0, 1, 1), 91: (0, 0, 1), 731: (0, 0, 0)}.items():
        keep_up(folder, telemetry, days_on)
        assert ask(folder, telemetry, COUNTS) == [left]
    assert Telemetry(folder).requests.position() == 1


def files(*sizes_mb):
    """One a day, oldest first."""
    return [
        DataFile(str(day), "", 1, size_mb * 10**6, day * MS_PER_DAY, day, 0, 0)
        for day, size_mb in enumerate(sizes_mb, 1)
    ]


# Under a cap of 1 GB, 750 MB may be live. Each file's number is its day of arrival and its seq.
PLANS = {
    "all fits": ({"spans": (300, 300)}, {}, 3, 0, {}),
    "the oldest goes": ({"spans": (300, 300, 300)}, {}, 3, 0, {"spans": 1}),
    "unread data outstays its age": ({"spans": (1, 1)}, {"spans": 1}, 99, 0, {"spans": 1}),
    "read data goes first": (
        {"spans": (400,), "links": (1, 400)},
        {"spans": 0},
        3,
        0,
        {"links": 2},
    ),
    "the cap forces unread data": ({"spans": (400, 400)}, {"spans": 0}, 3, 0, {"spans": 1}),
    "requests wait for their rollup": ({"requests": (400, 400)}, {"requests": 0}, 3, 0, {}),
    "rollups stay": ({"requests_1m": (100,), "spans": (1, 400, 300)}, {}, 3, 0, {"spans": 2}),
    "rollups leave room": (
        {"requests_1h": (100,), "requests_1m": (300, 300), "spans": (1, 1, 300)},
        {},
        3,
        0,
        {"requests_1m": 1},
    ),
    "a restore starts the clock again": ({"spans": (1,)}, {}, 99, 98, {}),
}


@pytest.mark.parametrize(("sizes", "read", "day", "restored", "gone"), PLANS.values(), ids=PLANS)
def test_what_is_dropped(sizes, read, day, restored, gone):
    tables = {name: files(*each) for name, each in sizes.items()}
    times_ms = day * MS_PER_DAY, restored * MS_PER_DAY
    horizons = plan(tables, read, Store(max_gb=1), Usage(0, 0), *times_ms)
    assert {name: horizon.seq for name, horizon in horizons.tables.items()} == gone


def test_the_cap_holds_for_real_disk_use_and_an_old_snapshot_is_never_wrong(
    folder, telemetry, no_grace
):
    telemetry.requests.append(noisy(1, 20_000), 1)
    publish(folder, telemetry, {})
    with tailwatch.connect(folder.root) as db:
        db.execute("CREATE TABLE mine AS SELECT 7")
        for seq in range(2, 50):
            telemetry.requests.append(noisy(seq, 20_000), seq)
            roll_up(telemetry)
            keep_up(folder, telemetry, max_gb=0.01)
            assert sum(folder.usage()) < 10e6
        with pytest.raises(duckdb.IOException):
            db.sql("SELECT count(*) FROM requests").fetchall()
        publish(folder, telemetry, {})
        refresh(db)
        kept = db.sql("SELECT DISTINCT seq FROM requests ORDER BY seq").df()["seq"].tolist()
        assert kept == list(range(kept[0], 50))
        assert 10 < len(kept) < 30
        everything = "SELECT sum(count), (FROM mine) FROM latency_1h"
        assert db.sql(everything).fetchall() == [(49 * 20_000, 7)]


@pytest.fixture
def small_disk(tmp_path):
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=12m", "tmpfs", tmp_path]).returncode:
        pytest.skip("Mounting a small tmpfs needs root.")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def test_a_full_disk_loses_nothing_and_all_upkeep_recovers(small_disk, no_grace):
    folder, ballast = Folder(small_disk), small_disk / "ballast"
    telemetry = Telemetry(folder)

    def fill():
        with pytest.raises(OSError, match="No space"):
            ballast.write_bytes(bytes(12 << 20))

    for seq in range(1, 10):
        telemetry.requests.append(noisy(seq, 5000), seq)
    retain(folder, telemetry, Store(), {}, 0)
    publish(folder, telemetry, {})
    fill()
    keep_up(folder, telemetry)
    with pytest.raises(OSError, match="No space"):
        roll_up(telemetry)
    with pytest.raises(Unavailable):
        publish(folder, telemetry, {})
    with tailwatch.connect(folder.root) as db:
        assert db.sql("SELECT count(*) FROM requests").fetchall() == [(45_000,)]

    ballast.unlink()
    roll_up(telemetry)
    keep_up(folder, telemetry)
    assert len(telemetry.requests.files()) == 1
    assert ask(folder, telemetry, "SELECT sum(count) FROM latency_1m") == [(45_000,)]

    fill()
    keep_up(folder, telemetry)  # The merged files make room, without their hour of grace.
    assert len(list(telemetry.requests.root.glob("2*/*"))) == 1
    fill()
    keep_up(folder, telemetry, days_on=15)
    assert telemetry.requests.files() == []
