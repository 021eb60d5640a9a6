"""The analysts' file: views over the tables' live files, and copies of the small tables.

It is written beside its place and renamed into it, so a reader never holds a lock on the writer
and never sees half a file.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

import duckdb
import pyarrow as pa

from tailwatch.analysts import DEFINITIONS, FOLDER_MARK, quote, view_statement
from tailwatch.conventions import NS_PER_MS
from tailwatch.errors import Unavailable
from tailwatch_store.folder import Folder
from tailwatch_store.schema import INT, LINKS, METRICS, REAL, REQUESTS, SPANS, TEXT, TableSpec
from tailwatch_store.table import Table

SQL_TYPES = {
    TEXT: "VARCHAR",
    INT: "BIGINT",
    REAL: "DOUBLE",
    pa.bool_(): "BOOLEAN",
    pa.list_(INT): "BIGINT[]",
    pa.list_(REAL): "DOUBLE[]",
}
JSON_COLUMNS = {"attributes", "resource", "events", "links", "exemplars"}
TIME_COLUMNS = {"start_ns": "start_time", "end_ns": "end_time", "time_ns": "time"}

# A percentile is the least duration that this share of the weight does not exceed. The slack
# keeps rounding in the running sum from moving it to the next request.
LATENCY_1M = f"""
SELECT minute, environment, service, route,
    sum(weight) AS "count",
    sum(CASE WHEN failed THEN weight ELSE 0 END) AS errors,
    {
    ", ".join(
        f"min(duration_ms) FILTER (WHERE share >= {p / 100} - 1e-12) AS p{p}_ms"
        for p in (50, 90, 99)
    )
}
FROM (
    SELECT *,
        sum(weight) OVER (PARTITION BY minute, environment, service, route ORDER BY duration_ms)
        / sum(weight) OVER (PARTITION BY minute, environment, service, route) AS share
    FROM (
        SELECT timezone('UTC', make_timestamp(start_ns // 60000000000 * 60000000)) AS minute,
            environment, service, route, duration_ms, weight, failed
        FROM requests
    )
)
GROUP BY minute, environment, service, route
"""


def publish(folder: Folder, tables: Mapping[str, Table], copies: Mapping[str, pa.Table]) -> None:
    """Replace the analysts' file. One caller at a time; on a fault the old file stays."""
    views = {
        spec.name: _view(folder, spec, tables[spec.name].files() if spec.name in tables else [])
        for spec in (SPANS, METRICS, REQUESTS, LINKS)
    }
    views["latency_1m"] = LATENCY_1M
    draft = folder.analysts.with_name(".publishing.duckdb")
    try:
        for leftover in (draft, draft.with_name(f"{draft.name}.wal")):
            leftover.unlink(missing_ok=True)
        with _engine().cursor() as db:
            db.execute(f"ATTACH {quote(str(draft))} AS draft (STORAGE_VERSION 'v1.0.0')")
            try:
                _fill(db, folder.root, views, copies)
            finally:
                db.execute("USE memory; DETACH draft")
        draft.replace(folder.analysts)
    except (OSError, duckdb.IOException, duckdb.TransactionException, duckdb.FatalException) as e:
        _engine.cache_clear()  # After a failed write, DuckDB refuses all further work.
        raise Unavailable(f"Cannot write {folder.analysts}: {e}") from e


@cache
def _engine() -> duckdb.DuckDBPyConnection:
    """Starting DuckDB costs more than writing the file does."""
    return duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})


def _fill(
    db: duckdb.DuckDBPyConnection,
    root: Path,
    views: Mapping[str, str],
    copies: Mapping[str, pa.Table],
) -> None:
    db.execute("USE draft; BEGIN; CREATE SCHEMA internal")
    try:
        definitions = pa.table(
            {"name": [*views, *copies], "query": [*views.values(), *[None] * len(copies)]}
        )
        for name, rows in {**copies, DEFINITIONS: definitions}.items():  # noqa: B007
            db.execute(f"CREATE TABLE {name} AS SELECT * FROM rows")  # DuckDB finds it by name.
        for name, query in views.items():
            db.execute(view_statement(name, query, root))
    except BaseException:
        db.rollback()
        raise
    db.execute("COMMIT; CHECKPOINT draft")


def _view(folder: Folder, spec: TableSpec, files: Sequence[str]) -> str:
    if files:
        paths = (quote(FOLDER_MARK + file.removeprefix(str(folder.root))) for file in files)
        source = f"read_parquet([{', '.join(paths)}], hive_partitioning = false)"
    else:
        nulls = (f'NULL::{SQL_TYPES[field.type]} AS "{field.name}"' for field in spec.columns)
        source = f"(SELECT {', '.join(nulls)} WHERE false)"
    return f"SELECT {', '.join(_columns(spec))} FROM {source}"


def _columns(spec: TableSpec) -> list[str]:
    """The stored columns as people read them, with the exact times and `seq` last."""
    shown, exact = [], []
    for name in spec.columns.names:
        if name in TIME_COLUMNS:
            moment = f"timezone('UTC', make_timestamp({name} // 1000))"
            shown.append(f'{moment} AS "{TIME_COLUMNS[name]}"')
        if name in TIME_COLUMNS or name == "seq":
            exact.append(name)
        else:
            shown.append(f'"{name}"::JSON AS "{name}"' if name in JSON_COLUMNS else f'"{name}"')
        if name == "end_ns" and spec is SPANS:
            shown.append(f"(end_ns - start_ns) / {NS_PER_MS} AS duration_ms")
    return shown + exact
