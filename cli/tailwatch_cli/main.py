"""The entry point. A user's mistake ends in one line on stderr; tracebacks are for bugs."""

import sys

import typer

from tailwatch.errors import UserError
from tailwatch_cli.commands.demo import demo
from tailwatch_cli.commands.serve import serve
from tailwatch_cli.commands.sql import sql
from tailwatch_cli.commands.up import up

app = typer.Typer(
    help="Find, explain and fix latency spikes in real-time ML inference.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (up, serve, demo, sql):
    app.command()(command)


def main() -> None:
    try:
        app()
    except UserError as error:
        sys.exit(f"tailwatch: {error}")
