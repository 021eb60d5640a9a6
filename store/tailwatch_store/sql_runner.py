"""A user's SQL, run in a child process that can read the tables and nothing else.

DuckDB's settings alone are not enough: with them `COPY` can still write among the tables, and
not every allocation or loop obeys its limits. So only one SELECT is let through, and the parent
kills a child that takes too long or too much memory.
"""

import datetime
import json
import math
import multiprocessing
import resource
import time
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from multiprocessing.connection import Connection
from typing import Any

import duckdb
import psutil

from tailwatch.analysts import connect, quote
from tailwatch.children import start_child
from tailwatch.errors import UserError
from tailwatch_store.folder import Folder

OVERHEAD_BYTES = 512 << 20  # What the child may use beyond DuckDB's own limit.


@dataclass(frozen=True)
class Limits:
    rows: int = 100_000
    timeout_s: float = 60
    memory_bytes: int = 1 << 30


@dataclass(frozen=True)
class Result:
    columns: list[str]
    rows: list[list[Any]]  # Values of strict JSON.
    truncated: bool


def run_sql(folder: Folder, query: str, limits: Limits = Limits()) -> Result:
    ours, theirs = multiprocessing.Pipe(duplex=False)
    with ours:
        with theirs:
            child = start_child("sql", _answer, theirs, folder, query, limits)
        try:
            outcome = _await_outcome(ours, psutil.Process(child.pid), limits)
        finally:
            child.kill()
            child.join()
    if isinstance(outcome, UserError):
        raise outcome
    return outcome


def _await_outcome(pipe: Connection, child: psutil.Process, limits: Limits) -> Result | UserError:
    deadline_s = time.monotonic() + limits.timeout_s
    while not pipe.poll(0.05):
        if time.monotonic() > deadline_s:
            return UserError(f"The query took over {limits.timeout_s:g} s. Ask for less data.")
        with suppress(psutil.NoSuchProcess):
            if child.memory_info().rss > limits.memory_bytes + OVERHEAD_BYTES:
                return _out_of_memory(limits)
    try:
        outcome: Result | UserError = pipe.recv()
    except EOFError:
        return UserError("The query ended the process that ran it. Try a simpler one.")
    return outcome


def _answer(pipe: Connection, folder: Folder, query: str, limits: Limits) -> None:
    try:
        pipe.send(_execute(folder, query, limits))
    except UserError as error:
        pipe.send(error)
    except duckdb.OutOfMemoryException:
        pipe.send(_out_of_memory(limits))
    except duckdb.PermissionException:
        pipe.send(UserError("A query may read only tailwatch's views. `SHOW TABLES` lists them."))
    except (duckdb.Error, OverflowError, UnicodeError) as error:
        # What follows the blank line only repeats the query.
        pipe.send(UserError(" ".join(str(error).partition("\n\n")[0].split())))


def _execute(folder: Folder, query: str, limits: Limits) -> Result:
    db = connect(folder.root)
    db.execute(f"""
        SET TimeZone = 'UTC';
        SET enable_progress_bar = false;
        SET python_enable_replacements = false;
        SET autoload_known_extensions = false;
        SET memory_limit = '{limits.memory_bytes}B';
        SET temp_directory = '';
        SET allowed_directories = [{quote(f"{folder.tables}/")}];
        SET enable_external_access = false;
        SET lock_configuration = true;
    """)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
    query.encode()  # Raises for the stray bytes that a shell can pass.
    statements = db.extract_statements(query)
    if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
        raise UserError("Give exactly one SELECT. For more than that, use tailwatch.connect().")
    cursor = db.execute(statements[0])
    names = [column[0] for column in cursor.description]
    readers = [_from_json if str(column[1]) == "JSON" else _plain for column in cursor.description]
    rows = cursor.fetchmany(limits.rows + 1)
    return Result(
        names,
        [
            [read(cell) for read, cell in zip(readers, row, strict=True)]
            for row in rows[: limits.rows]
        ],
        len(rows) > limits.rows,
    )


def _out_of_memory(limits: Limits) -> UserError:
    return UserError(
        f"The query needs over {limits.memory_bytes >> 20} MiB of memory. "
        "Ask for less data, or use tailwatch.connect(), which has no limit."
    )


def _from_json(text: str | None) -> Any:
    try:
        return None if text is None else _plain(json.loads(text))
    except ValueError:  # DuckDB takes more for JSON than the standard does.
        return text


def _plain(value: Any) -> Any:
    match value:
        case None | bool() | int() | str():
            return value
        case float():
            return value if math.isfinite(value) else None
        case Decimal():
            return int(value) if value.as_tuple().exponent == 0 else float(value)
        case list() | tuple():
            return [_plain(item) for item in value]
        case dict():
            return {str(key): _plain(item) for key, item in value.items()}
        case datetime.date() | datetime.time():
            return value.isoformat()
        case bytes():
            return value.hex()
    return str(value)
