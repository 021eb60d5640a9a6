"""`tailwatch restore`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from tailwatch_cli.options import ConfigFile, Data


def restore(
    source: Annotated[Path, Argument(metavar="DIR", help="A folder from `tailwatch backup`.")],
    data: Data = None,
    config: ConfigFile = None,
) -> None:
    """Copy a backup into a new or empty data folder. It never overwrites data."""
    from tailwatch.config import load_config
    from tailwatch_store import backup
    from tailwatch_store.folder import Folder

    target = Folder(load_config(config, data=data).data)
    backup.restore(Folder(source), target)
    print(f"Restored to {target.root}. Run `tailwatch up` on it.")
