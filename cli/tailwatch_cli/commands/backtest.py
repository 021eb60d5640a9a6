"""`tailwatch backtest`."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tailwatch_cli.options import DateOrder, DecimalMark, Encoding, Timezone
from tailwatch_cli.terminal import Format, print_csv, print_json, print_table


class Direction(StrEnum):
    UP = "up"
    BOTH = "both"


def backtest(
    file: Annotated[
        Path, Argument(help="Parquet or CSV with series, timestamp and value.", readable=False)
    ],
    direction: Annotated[Direction, Option(help="Rises only, or falls too.")] = Direction.UP,
    output: Annotated[Format, Option("--format", help="How to print the alerts.")] = Format.TABLE,
    column: Annotated[
        list[str] | None,
        Option(metavar="ROLE=HEADER", help="What a column is, as in value=p99. Repeatable."),
    ] = None,
    decimal: DecimalMark = None,
    date_order: DateOrder = None,
    timezone: Timezone = None,
    encoding: Encoding = None,
) -> None:
    """Run the live detector over recorded series, point by point, and list its alerts.

    `--format csv` prints the series and the time at which each alert was raised.
    """
    from tailwatch_cli.backtesting import COLUMNS, alerts, read
    from tailwatch_cli.importing.choices import checked_options

    options = checked_options({}, [], None, decimal, date_order, timezone, encoding)
    series, notes = read(file, options, column or [])
    rows = [row for each in series for row in alerts(each, direction is Direction.BOTH)]
    if output is Format.CSV:
        print_csv(COLUMNS[:2], [row[:2] for row in rows])
    elif output is Format.JSON:
        print_json(COLUMNS, rows)
    else:
        if rows:
            print_table(COLUMNS, [(*row[:4], row[4] or "still open", *row[5:]) for row in rows])
        points = sum(len(each.values) for each in series)
        print(f"Alerts: {len(rows)}. Series: {len(series)}. Points: {points}.")
    for note in notes:
        print(f"tailwatch: {note}", file=sys.stderr)
