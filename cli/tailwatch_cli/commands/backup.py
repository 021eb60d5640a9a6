"""`tailwatch backup`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tailwatch_cli.options import ConfigFile, Data


def backup(
    target: Annotated[Path, Argument(metavar="DIR", help="A new or empty folder.")],
    data: Data = None,
    config: ConfigFile = None,
    with_tokens: Annotated[
        bool, Option("--with-tokens", help="Include tokens.json, which holds secrets.")
    ] = False,
) -> None:
    """Copy all stored data and findings, whether or not `tailwatch up` is running."""
    from tailwatch.config import load_config
    from tailwatch_store.backup import back_up
    from tailwatch_store.folder import Folder

    source, copy = Folder(load_config(config, data=data).data), Folder(target)
    back_up(source, copy, with_tokens)
    print(f"Backed up {source.root} to {copy.root} ({sum(copy.usage()) / 1e6:,.1f} MB).")
