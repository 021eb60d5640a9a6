"""`tailwatch explain`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tailwatch.errors import UserError
from tailwatch_cli.options import ConfigFile, Data, moment

OF_FILES = "As for `tailwatch import`."


def explain(
    file: Annotated[
        Path | None,
        Argument(help="Spans or a request log. Default: the stored data.", readable=False),
    ] = None,
    start: Annotated[
        str | None,
        Option("--from", metavar="TIME", help="When the trouble began. Default: it is looked for."),
    ] = None,
    end: Annotated[
        str | None, Option("--to", metavar="TIME", help="Default: where the data ends.")
    ] = None,
    service: Annotated[
        str | None, Option(metavar="NAME", help="The slow one. Default: the one in most trouble.")
    ] = None,
    environment: Annotated[str | None, Option(metavar="NAME", help="Default: any.")] = None,
    baseline: Annotated[
        Path | None,
        Option(metavar="FILE", readable=False, help="Spans of normal times, to compare FILE with."),
    ] = None,
    metrics: Annotated[
        Path | None,
        Option(metavar="FILE", readable=False, help="Metrics for FILE: a table, or OTLP."),
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    data: Data = None,
    config_file: ConfigFile = None,
    column: Annotated[list[str] | None, Option(metavar="ROLE=HEADER", help=OF_FILES)] = None,
    duration_unit: Annotated[str | None, Option(metavar="UNIT", help=OF_FILES)] = None,
    decimal: Annotated[str | None, Option(metavar=".|,", help=OF_FILES)] = None,
    date_order: Annotated[str | None, Option(metavar="dmy|mdy|ymd", help=OF_FILES)] = None,
    timezone: Annotated[str | None, Option(metavar="ZONE", help=OF_FILES)] = None,
    encoding: Annotated[str | None, Option(metavar="NAME", help=OF_FILES)] = None,
) -> None:
    """Say why requests were slow, in stored data or in a file, with the evidence.

    Times are ISO 8601, such as 2024-01-31T14:05:00Z, and in UTC if they name no zone. What precedes
    --from counts as normal, unless there is a --baseline. `tailwatch up` need not be running.
    """
    from_ns, to_ns = _unix_ns("--from", start), _unix_ns("--to", end)
    if file is None and (baseline or metrics):
        raise UserError("--baseline and --metrics go with a FILE of spans. Name that file too.")

    from tailwatch.config import load_config

    config = load_config(config_file, data=data)
    if file is None:
        from tailwatch_analyzer.scenes import explained_range
        from tailwatch_store.control.database import Control
        from tailwatch_store.folder import Folder
        from tailwatch_store.queries import Telemetry

        folder = Folder(config.data)
        if not folder.control.is_file():
            raise UserError(
                f"There is no tailwatch data in {folder.root}. Name its folder with --data, "
                "or name a FILE of spans."
            )
        stored = Telemetry(folder), Control(folder)
        found = explained_range(*stored, environment, service, from_ns, to_ns)
    else:
        from tailwatch_cli.explaining.files import explained_file
        from tailwatch_cli.importing.choices import checked_options

        options = checked_options(
            {}, column or [], duration_unit, decimal, date_order, timezone, encoding
        )
        found = explained_file(
            config, options, file, baseline, metrics, environment, service, from_ns, to_ns
        )

    from tailwatch_cli.explaining.report import report

    print(found.model_dump_json(ensure_ascii=True) if as_json else report(found))


def _unix_ns(flag: str, text: str | None) -> int | None:
    from tailwatch_analyzer.moments import unix_ns

    return unix_ns(found) if (found := moment(flag, text)) else None
