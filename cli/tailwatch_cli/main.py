"""The entry point. A user's mistake ends in one line on stderr; tracebacks are for bugs."""

import pkgutil
import sys
from importlib import import_module

import typer

from tailwatch.errors import UserError
from tailwatch_cli import commands

app = typer.Typer(
    help="Find, explain and fix latency spikes in real-time ML inference.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for name in (found.name for found in pkgutil.iter_modules(commands.__path__)):
    module = import_module(f"{commands.__name__}.{name}")
    app.command(name.rstrip("_"))(getattr(module, name))


def main() -> None:
    try:
        app()
    except UserError as error:
        sys.exit(f"tailwatch: {error}")
