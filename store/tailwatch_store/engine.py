"""The in-memory DuckDB that runs tailwatch's own queries over lists of Parquet files."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import duckdb
import pyarrow as pa

from tailwatch.analysts import quote
from tailwatch_store.schema import INT, REAL, TEXT, TableSpec

FULL_NAME = "concat_ws('/', nullif(namespace, ''), service)"
SQL_TYPES = {
    TEXT: "VARCHAR",
    INT: "BIGINT",
    REAL: "DOUBLE",
    pa.bool_(): "BOOLEAN",
    pa.list_(INT): "BIGINT[]",
    pa.list_(REAL): "DOUBLE[]",
}


@cache
def _database() -> duckdb.DuckDBPyConnection:
    return duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "temp_directory": "",
            "enable_external_file_cache": False,  # It would grow with the data. The OS has one.
        }
    )


def query(
    sql: str, spec: TableSpec, files: Sequence[str], full_names: bool = False, **parameters: Any
) -> pa.Table:
    """Run `sql`, in which the table's name stands for the rows of `files`."""
    renamed = full_names and "namespace" in spec.columns.names
    columns = f"* REPLACE ({FULL_NAME} AS service)" if renamed else "*"
    rows = f"SELECT {columns} FROM {scan(spec, files)}"
    return run(f"WITH {spec.name} AS NOT MATERIALIZED ({rows}) FROM ({sql})", **parameters)


def run(sql: str, **parameters: Any) -> pa.Table:
    with _database().cursor() as cursor:
        return cursor.sql(sql, params=parameters).to_arrow_table()


def scan(spec: TableSpec, files: Sequence[str]) -> str:
    """SQL for the rows of `files`, which has the table's columns even if there are none."""
    if files:
        return f"read_parquet([{', '.join(map(quote, files))}], hive_partitioning = false)"
    nulls = (f'NULL::{SQL_TYPES[field.type]} AS "{field.name}"' for field in spec.columns)
    return f"(SELECT {', '.join(nulls)} WHERE false)"


def json_fields(objects: pa.ChunkedArray, fields: Mapping[str, Sequence[str]]) -> pa.Table:
    """A column for each field, with the value of the first of its keys that each object has."""
    if not len(objects):
        return pa.schema(dict.fromkeys(fields, TEXT)).empty_table()
    keys = [key for candidates in fields.values() for key in candidates]
    columns = []
    for name, candidates in fields.items():
        value = f"coalesce({', '.join(f'found[{keys.index(key) + 1}]' for key in candidates)})"
        columns.append(f"{value} AS {name}")
    pointers = ["/" + key.replace("~", "~0").replace("/", "~1") for key in keys]
    with _database().cursor() as cursor:
        cursor.register("objects", pa.table({"text": objects}))
        found = "SELECT json_extract_string(text, $pointers) AS found FROM objects"
        sql = f"SELECT {', '.join(columns)} FROM ({found})"
        return cursor.sql(sql, params={"pointers": pointers}).to_arrow_table()
