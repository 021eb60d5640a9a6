"""The layout of the data folder, and the lock that gives it one `tailwatch up` at a time."""

import fcntl
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tailwatch.errors import UserError


class Folder:
    def __init__(self, root: Path) -> None:
        self.root = root.expanduser().resolve()
        self.hot = self.root / "hot.duckdb"  # The collector's alone.
        self.tables = self.root / "tables"  # One Delta table in each subfolder.
        self.control = self.root / "control.db"
        self.analysts = self.root / "tailwatch.duckdb"
        self.tokens = self.root / "tokens.json"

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
