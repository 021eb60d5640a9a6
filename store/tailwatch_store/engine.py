"""The in-memory DuckDB that runs tailwatch's own queries over lists of Parquet files."""

from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import Any

import duckdb
import pyarrow as pa

from tailwatch_store.schema import TableSpec

FULL_NAME = "concat_ws('/', nullif(namespace, ''), service)"


@cache
def _database() -> duckdb.DuckDBPyConnection:
    return duckdb.connect(config={"autoinstall_known_extensions": False, "temp_directory": ""})


def query(
    sql: str, spec: TableSpec, files: Sequence[str], full_names: bool = False, **parameters: Any
) -> pa.Table:
    """Run `sql`, in which the table's name stands for the rows of `files`."""
    with _database().cursor() as cursor:
        if files:
            source = "read_parquet($files, hive_partitioning = false)"
            parameters["files"] = list(files)
        else:
            source = "nothing_stored"
            cursor.register(source, spec.columns.empty_table())
        renamed = full_names and "namespace" in spec.columns.names
        columns = f"* REPLACE ({FULL_NAME} AS service)" if renamed else "*"
        rows = f"SELECT {columns} FROM {source}"
        whole = f"WITH {spec.name} AS NOT MATERIALIZED ({rows}) FROM ({sql})"
        return cursor.sql(whole, params=parameters).to_arrow_table()


def json_fields(
    objects: pa.ChunkedArray, fields: Mapping[str, Sequence[str]], integers: Collection[str] = ()
) -> pa.Table:
    """A column for each field, with the value of the first of its keys that each object has."""
    if not len(objects):
        types = {name: pa.int64() if name in integers else pa.string() for name in fields}
        return pa.schema(types).empty_table()
    keys = [key for candidates in fields.values() for key in candidates]
    columns = []
    for name, candidates in fields.items():
        value = f"coalesce({', '.join(f'found[{keys.index(key) + 1}]' for key in candidates)})"
        columns.append(f"try_cast({value} AS {'BIGINT' if name in integers else 'TEXT'}) AS {name}")
    pointers = ["/" + key.replace("~", "~0").replace("/", "~1") for key in keys]
    with _database().cursor() as cursor:
        cursor.register("objects", pa.table({"text": objects}))
        found = "SELECT json_extract_string(text, $pointers) AS found FROM objects"
        sql = f"SELECT {', '.join(columns)} FROM ({found})"
        return cursor.sql(sql, params={"pointers": pointers}).to_arrow_table()
