"""`tailwatch export`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tailwatch.errors import UserError
from tailwatch_cli.options import ConfigFile, Data, moment


class Format(StrEnum):
    DUCKDB = "duckdb"
    PARQUET = "parquet"


def export(
    out: Annotated[Path, Argument(help="The file to make; for Parquet, the folder.")],
    data: Data = None,
    config: ConfigFile = None,
    output: Annotated[
        Format | None, Option("--format", help="Default: duckdb, unless OUT ends in .parquet.")
    ] = None,
    start: Annotated[
        str | None, Option("--from", metavar="TIME", help="ISO 8601; UTC if it has no zone.")
    ] = None,
    end: Annotated[str | None, Option("--to", metavar="TIME", help="Not included.")] = None,
) -> None:
    """Write the analysts' views to one self-contained DuckDB file, or to Parquet files."""
    from tailwatch.config import load_config
    from tailwatch_store.export import export
    from tailwatch_store.folder import Folder

    since, until = moment("--from", start), moment("--to", end)
    if since and until and since >= until:
        raise UserError("--from must come before --to.")
    parquet = output is Format.PARQUET or (output is None and out.suffix == ".parquet")
    folder = Folder(load_config(config, data=data).data)
    counts = export(folder, out.expanduser(), parquet, since, until)
    held = ", ".join(f"{counts[name]:,} {name}" for name in ("spans", "requests", "metrics"))
    print(f"Exported {len(counts)} tables to {out}: {held}.")
