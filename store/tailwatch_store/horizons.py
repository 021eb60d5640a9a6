"""What each table is to drop. The analyzer decides, and each table's writer finds it here.

The limits are absolute, so a file that is out of date only ever drops too little. It is rewritten
in place, which needs no free space.
"""

import fcntl
import os

from pydantic import BaseModel, ValidationError

from tailwatch_store.folder import Folder
from tailwatch_store.table_files import FULL_BYTES, DataFile

SIZE_BYTES = 4096


class Horizon(BaseModel, frozen=True):
    arrived_ms: int = 0
    seq: int = 0

    def covers(self, file: DataFile) -> bool:
        return file.arrived_ms <= self.arrived_ms and file.last_seq <= self.seq


class Horizons(BaseModel, frozen=True):
    tables: dict[str, Horizon] = {}
    crowded: bool = False  # Near the size cap: unused files do not wait for analysts.
    full_bytes: int = FULL_BYTES  # Files go whole, so a small cap needs small files.


def read_horizons(folder: Folder) -> Horizons:
    try:
        with folder.horizons.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH)
            return Horizons.model_validate_json(file.read())
    except (FileNotFoundError, ValidationError):
        return Horizons()


def write_horizons(folder: Folder, horizons: Horizons) -> None:
    with os.fdopen(os.open(folder.horizons, os.O_WRONLY | os.O_CREAT, 0o666), "w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.write(horizons.model_dump_json().ljust(SIZE_BYTES))
