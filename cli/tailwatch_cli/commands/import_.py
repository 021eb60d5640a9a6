"""`tailwatch import`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from tailwatch_cli.options import ConfigFile, Data, DateOrder, DecimalMark, Encoding, Timezone

Lacking = Annotated[str | None, Option(metavar="NAME", help="For rows of a table that name none.")]


def import_(
    files: Annotated[list[Path], Argument(metavar="FILE...", help="The files.", readable=False)],
    data: Data = None,
    config_file: ConfigFile = None,
    service: Lacking = None,
    namespace: Lacking = None,
    environment: Lacking = None,
    instance: Lacking = None,
    route: Lacking = None,
    model: Lacking = None,
    model_version: Lacking = None,
    column: Annotated[
        list[str] | None,
        Option(metavar="ROLE=HEADER", help="What a column is, as in duration=RTT. Repeatable."),
    ] = None,
    duration_unit: Annotated[
        str | None, Option(metavar="ns|us|ms|s|min", help="Of durations that have no unit.")
    ] = None,
    decimal: DecimalMark = None,
    date_order: DateOrder = None,
    timezone: Timezone = None,
    encoding: Encoding = None,
) -> None:
    """Store traces, metrics or request logs from files, whether or not `tailwatch up` is running.

    It takes OTLP as JSON, JSON Lines or protobuf, Jaeger JSON, and spans or request logs as
    Parquet or CSV. All but Parquet may be compressed with gzip or zstd. What is stored already is
    skipped, and a bad file stores nothing.
    """
    from tailwatch.config import load_config
    from tailwatch_cli.importing.choices import checked_options
    from tailwatch_cli.importing.run import import_files

    fill = {
        "service": service,
        "namespace": namespace,
        "environment": environment,
        "instance": instance,
        "route": route,
        "model": model,
        "model_version": model_version,
    }
    options = checked_options(
        fill, column or [], duration_unit, decimal, date_order, timezone, encoding
    )
    if not import_files(load_config(config_file, data=data), files, options):
        raise Exit(1)
