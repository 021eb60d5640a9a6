"""`tailwatch sql`."""

import sys
from typing import Annotated

from typer import Argument, Option

from tailwatch.errors import UserError
from tailwatch_cli.options import ConfigFile, Data
from tailwatch_cli.terminal import Format, print_csv, print_json, print_table, printable


def sql(
    query: Annotated[str, Argument(help="One SELECT. `SHOW TABLES` lists the views.")],
    data: Data = None,
    config: ConfigFile = None,
    output: Annotated[Format, Option("--format", help="How to print the rows.")] = Format.TABLE,
    max_rows: Annotated[int, Option(min=1, max=10**9, help="Most rows to print.")] = 100_000,
    timeout: Annotated[float, Option(min=0, help="Seconds that the query may take.")] = 60,
) -> None:
    """Run read-only SQL on the stored data, whether or not `tailwatch up` is running."""
    from tailwatch.config import load_config
    from tailwatch_store.folder import Folder
    from tailwatch_store.sql_runner import Limits, run_sql

    folder = Folder(load_config(config, data=data).data)
    try:
        result = run_sql(folder, query, Limits(rows=max_rows, timeout_s=timeout))
    except UserError as error:
        raise UserError(printable(str(error))) from None
    printers = {Format.TABLE: print_table, Format.CSV: print_csv, Format.JSON: print_json}
    printers[output](result.columns, result.rows)
    if result.truncated:
        sys.stdout.flush()
        raise UserError(f"Only the first {max_rows} rows were printed. Raise --max-rows for more.")
