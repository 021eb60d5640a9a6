"""Which fallback model a change of settings leaves in place.

The file is read again when it has changed. A bad one refuses only the change that needs it: an
operator who is fixing something else is not held up, and a fallback that works is not given up.
"""

import asyncio
import logging
from pathlib import Path

from tailwatch.errors import UserError
from tailwatch_server.catalog import Source
from tailwatch_server.compatibility import mismatch
from tailwatch_server.fallback import FallbackModel
from tailwatch_server.protocol import Signature

log = logging.getLogger("tailwatch")


class FallbackFile:
    def __init__(self, name: str, source: Source, looked_up: list[str]) -> None:
        self._name, self._source, self._looked_up = name, source, looked_up
        self._latest: tuple[object, FallbackModel] | None = None
        self._warning = ""

    def require(self, named: str | None) -> Path:
        if file := self._source.fallback(named):
            return file
        raise UserError(
            "There is no fallback model to enable. Put fallback.onnx in the model's folder, "
            "or name one with fallback_model."
        )

    async def choose(
        self, named: str | None, held: FallbackModel | None, needed: bool, model: Signature | None
    ) -> FallbackModel | None:
        """`held` is what was loaded for the same name. `model` is None until it is known."""
        try:
            file = self.require(named) if needed and not held else self._source.fallback(named)
            found = await self._load(file) if file else held
            if held and found is not held:
                self.check_fit(found, model)
        except UserError as error:
            if needed and not held:
                raise
            state = "keeps the fallback that it has loaded" if held else "has no fallback"
            if self._warning != (warning := f"{self._name} {state}. {error}"):
                log.warning("%s", warning)
                self._warning = warning
            return held
        self._warning = ""
        return found

    def check_fit(self, fallback: FallbackModel | None, model: Signature | None) -> None:
        if fallback and model and (why := mismatch(model, fallback.signature, self._looked_up)):
            raise UserError(f"{fallback.file} cannot stand in for the model: {why}.")

    async def _load(self, file: Path) -> FallbackModel:
        try:
            stat = file.stat()
        except OSError as error:
            raise UserError(f"Cannot read {file}: {error.strerror}. Put it back.") from None
        stamp = file, stat.st_ino, stat.st_size, stat.st_ctime_ns
        if self._latest and self._latest[0] == stamp:
            return self._latest[1]
        loaded = await asyncio.to_thread(FallbackModel, self._name, file, self._looked_up)
        self._latest = stamp, loaded
        return loaded
