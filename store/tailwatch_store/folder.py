"""The layout of the data folder, and the lock that gives it one `tailwatch up` at a time."""

import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from tailwatch.errors import UserError

DELTA_LOG = "_delta_log"


class Usage(NamedTuple):
    parquet_bytes: int  # Live or not.
    other_bytes: int


class Folder:
    def __init__(self, root: Path) -> None:
        self.root = root.expanduser().resolve()
        self.hot = self.root / "hot.duckdb"  # The collector's alone.
        self.tables = self.root / "tables"  # One Delta table in each subfolder.
        self.control = self.root / "control.db"
        self.analysts = self.root / "tailwatch.duckdb"
        self.tokens = self.root / "tokens.json"
        self.key = self.root / "series.key"
        self.imported = self.root / "imported"
        self.horizons = self.root / "horizons.json"
        self.restored = self.root / "restored"  # Retention counts from when this was written.

    def usage(self) -> Usage:
        """The disk that stored data takes. Files that users keep beside it do not count."""
        databases = (self.hot, self.control, self.analysts)
        others = [str(path) for each in databases for path in self.root.glob(f"{each.name}*")]
        others += map(str, self.imported.glob("*"))
        rows: list[str] = []
        for at, _, names in os.walk(self.tables):
            (others if at.endswith(DELTA_LOG) else rows).extend(f"{at}/{name}" for name in names)
        return Usage(_on_disk(rows), _on_disk(others))

    def read_key(self) -> bytes:
        """This folder's random secret, which is made on first use and only its owner may read."""
        try:
            if not self.key.exists():
                with tempfile.NamedTemporaryFile(dir=self.root, buffering=0) as draft:
                    draft.write(os.urandom(32))
                    os.fsync(draft.fileno())
                    with suppress(FileExistsError):  # Another process was first.
                        os.link(draft.name, self.key)
            return self.key.read_bytes()[:32]
        except OSError as error:
            raise UserError(
                f"Cannot use {self.key}: {error.strerror}. Run as its owner, on a disk with room."
            ) from None

    @contextmanager
    def claim(self) -> Iterator[None]:
        """Create the folder if need be, and hold it against other writers."""
        with ExitStack() as held:
            try:
                self.root.mkdir(parents=True, exist_ok=True)
                tempfile.TemporaryFile(dir=self.root).close()
                lock = held.enter_context((self.root / "lock").open("a"))
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise UserError(
                    f"Another tailwatch is using the data folder {self.root}. "
                    "Stop it, or choose another folder with --data."
                ) from None
            except OSError as error:
                raise UserError(
                    f"Cannot write to the data folder {self.root}: {error.strerror}. "
                    "Make it a writable folder, or choose another with --data."
                ) from None
            yield


def _on_disk(paths: list[str]) -> int:
    used_bytes = 0
    for path in paths:
        with suppress(FileNotFoundError):
            used_bytes += os.lstat(path).st_blocks * 512
    return used_bytes
