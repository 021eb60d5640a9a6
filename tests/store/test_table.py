import os
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import duckdb
import pyarrow as pa
import pytest
from deltalake import DeltaTable

from tailwatch_store.schema import METRICS, SPANS
from tailwatch_store.table import Table
from tailwatch_store.table_files import FULL_ROWS, NS_PER_DAY, SETTLED_MS, DataFile, next_merge

NOW_NS = time.time_ns()


def spans(seq, *start_ns):
    starts = start_ns or [NOW_NS]
    return pa.table(
        {"seq": [seq] * len(starts), "start_ns": starts, "end_ns": [ns + 10 for ns in starts]}
    )


def seqs(files):
    with duckdb.connect() as db:
        found = db.execute("SELECT seq FROM read_parquet(?) ORDER BY seq", [files]).fetchall()
    return [seq for (seq,) in found]


def test_an_append_happens_once_and_another_handle_sees_it(folder):
    writer, reader = Table(folder, SPANS), Table(folder, SPANS)
    writer.append(spans(1).slice(0, 0), 1)
    writer.maintain()
    assert (reader.position(), reader.files()) == (0, [])
    for table, seq in ((writer, 3), (writer, 3), (Table(folder, SPANS), 2), (writer, 4)):
        table.append(spans(seq), seq)
    assert (reader.position(), seqs(reader.files())) == (4, [3, 4])


def test_files_are_pruned_to_the_nanosecond(folder):
    table = Table(folder, SPANS)
    table.append(spans(1, NOW_NS), 1)
    table.append(spans(2, NOW_NS + 100), 2)
    assert seqs(table.files(after_seq=1)) == [2]
    assert seqs(table.files(from_ns=NOW_NS + 10, to_ns=NOW_NS + 99)) == [1]
    assert seqs(table.files(from_ns=NOW_NS + 11, to_ns=NOW_NS + 100)) == [2]
    assert table.files(after_seq=2) == []


def test_absurd_times_share_one_partition(folder):
    table = Table(folder, SPANS)
    table.append(spans(1, NOW_NS, 2**63 - 11, *range(1, 5000 * NS_PER_DAY, NS_PER_DAY)), 1)
    assert len(table.files()) == 2
    assert len(seqs(table.files())) == 5002


def test_readers_see_every_row_once_while_files_are_merged(folder):
    writer, reader, commits = Table(folder, SPANS), Table(folder, SPANS), 60
    writer.append(spans(1), 1)
    first_list = reader.files()
    with ThreadPoolExecutor() as pool:
        appending = pool.submit(lambda: [writer.append(spans(n), n) for n in range(2, commits + 1)])
        while not appending.done():
            merging = pool.submit(writer.maintain)
            position, seen = reader.position(), seqs(reader.files())
            assert seen == list(range(1, max(position, len(seen)) + 1))
            merging.result()
        appending.result()
    writer.maintain()
    assert len(reader.files()) < 8
    assert seqs(reader.files()) == list(range(1, commits + 1))
    assert Table(folder, SPANS).position() == commits
    assert seqs(first_list) == [1]
    assert pa.table(DeltaTable(writer.root).scan()).num_rows == commits


def test_list_columns_survive_a_merge(folder):
    table = Table(folder, METRICS)
    for seq in range(1, 9):
        table.append(pa.table({"seq": [seq], "time_ns": [NOW_NS], "bounds": [[0.5, seq]]}), seq)
    table.maintain()
    [file] = table.files()
    assert duckdb.read_parquet(file).select("bounds").fetchall()[-1] == ([0.5, 8],)


def test_vacuum_spares_files_in_their_grace_period_and_takes_old_strays(folder):
    table = Table(folder, SPANS)
    for seq in range(1, 9):
        table.append(spans(seq), seq)
    merged_away = table.files()
    stray = Path(merged_away[0]).with_name("left-by-a-crash.parquet")
    stray.touch()
    for file in (stray, *merged_away):
        os.utime(file, (1e9, 1e9))
    table.maintain()
    Table(folder, SPANS).maintain()
    assert not stray.exists()
    assert seqs(merged_away) == seqs(table.files()) == list(range(1, 9))


def test_a_reader_that_fell_behind_the_cleaned_log_catches_up(folder):
    writer, reader = Table(folder, SPANS), Table(folder, SPANS)
    writer.append(spans(1), 1)
    assert reader.position() == 1
    log = writer.root / "_delta_log"
    for seq in range(2, 45):
        writer.append(spans(seq), seq)
        for entry in log.iterdir():
            os.utime(entry, (1e9 + seq, 1e9 + seq))
    assert len(list(log.glob("*.json"))) < 30
    assert (reader.position(), len(reader.files())) == (44, 44)


@pytest.mark.parametrize("rows_per_commit", [5, 600, 30_000])
def test_an_hour_of_commits_keeps_files_few_and_rewrites_bounded(rows_per_commit):
    def file(name, rows, now_ms):
        return DataFile(name, "day", rows, rows * 20, now_ms, 0, 0, 0)

    files, rewritten, most_open = [], 0, 0
    for second in range(3600):
        files.append(file(f"new {second}", rows_per_commit, second * 1000))
        while small := next_merge(files, second * 1000):
            rows = sum(each.rows for each in small)
            rewritten += rows
            files = [each for each in files if each not in small]
            files.append(file(f"merged {second} {rows}", rows, second * 1000))
        most_open = max(most_open, sum(each.rows < FULL_ROWS for each in files))
    assert most_open < 40
    assert rewritten < 3600 * (4 * rows_per_commit + 64)
    unfinished = [each for each in files if each.rows < FULL_ROWS]
    settled = next_merge(files, 3_600_000 + SETTLED_MS)
    assert settled == (unfinished if len(unfinished) > 1 else [])


def test_days_of_commits_leave_one_file_for_each_day_of_arrival():
    files = []
    for minute in range(5 * 1440):
        files.append(DataFile(str(minute), "other", 10, 200, minute * 60_000, 0, 0, 0))
        while small := next_merge(files, minute * 60_000):
            rows = sum(each.rows for each in small)
            merged = replace(small[-1], rows=rows, size_bytes=rows * 20)
            files = [each for each in files if each not in small] + [merged]
            files.sort(key=lambda each: each.arrived_ms)
        assert len(files) < 25
    assert [each.rows for each in files[:4]] == [14_400] * 4
