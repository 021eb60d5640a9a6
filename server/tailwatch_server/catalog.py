"""Which models a server has, and where their versions are on disk."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from google.protobuf import descriptor_pb2, message_factory
from google.protobuf.message import DecodeError
from pydantic import ValidationError

from tailwatch.config.serve import ModelSettings, Serve
from tailwatch.control import patched, problems
from tailwatch.errors import UserError

MODEL_FILES = ("model.py", "model.onnx")
FALLBACK_FILE = "fallback.onnx"
NUMBERED = re.compile(r"v?([0-9]+)")
VERSION_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")


class Source:
    """A model's file, or its folder. Nothing outside that folder is ever loaded for it."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self._is_file = path.is_file()
        self._folder = self.path.parent if self._is_file else self.path
        own = self.path if self._is_file else _model_file(self.path)
        # The version that is not in a subfolder, if there is one.
        self.own_version = own and _declared_version(own)
        if not (own or self.versions()):
            raise UserError(
                f"There is no file {path / 'model.onnx' if path.is_dir() else path}. "
                "Name an ONNX file, or a folder with model.onnx."
            )
        self.default_version = self.own_version or max(self.versions(), key=newness)

    def versions(self) -> dict[str, Path]:
        """As the folder is now, so that a version can be added while the server runs."""
        found = {
            folder.name: file
            for folder in ([] if self._is_file else _children(self._folder))
            if VERSION_NAME.fullmatch(folder.name)
            and self._holds(folder)
            and (file := _model_file(folder))
        }
        if self.own_version:
            own = self.path if self._is_file else _model_file(self.path)
            found |= {self.own_version: own} if own else {}
        return found

    def version(self, name: str) -> Path:
        if name not in (versions := self.versions()):
            raise UserError(
                f"There is no version {name!r} in {self.path}, only {', '.join(versions)}. "
                "A version is a subfolder of the model's folder, with model.onnx in it."
            )
        return versions[name]

    def fallback(self, named: str | None) -> Path | None:
        if named is None:
            # A file's neighbours may belong to other models.
            file = self._folder / FALLBACK_FILE
            return file if not self._is_file and file.is_file() else None
        file = self._folder / named
        if not (named.isprintable() and len(named) < 256 and self._holds(file) and file.is_file()):
            raise UserError(
                f"The fallback model {named!r} is no file inside {self._folder}. Put it there."
            )
        return file

    def _holds(self, path: Path) -> bool:
        return path.resolve().is_relative_to(self._folder.resolve())


@dataclass(frozen=True)
class Entry:
    name: str
    source: Source
    settings: ModelSettings


def catalog(serve: Serve, model: Path | None) -> list[Entry]:
    """The models at `model`, then those of the config. A table stands for the model at its path."""
    shared = serve.model_dump(include=set(ModelSettings.model_fields) - {"name"})
    paths = _models_at(model) if model else []
    if serve.name and len(paths) != 1:
        raise UserError("--name needs a single MODEL. Give each [[serve.model]] its own name.")
    tables = {table.path.resolve() for table in serve.model}
    wanted = [(p, {"name": serve.name}) for p in paths if p.resolve() not in tables] + [
        (table.path, table.model_dump(exclude_unset=True, exclude={"path"}))
        for table in serve.model
    ]
    entries: dict[str, Entry] = {}
    for path, own in wanted:
        source = Source(path)
        try:
            settings = ModelSettings.model_validate(patched(shared, own))
        except ValidationError as error:
            raise UserError(
                f"The table of {path} and [serve] clash: {problems(error.errors())}."
            ) from None
        name = settings.name or (path.resolve().name if path.is_dir() else path.stem)
        if "/" in name or not name.isprintable():
            raise UserError(
                f"The name {name!r} cannot be part of a URL. Choose another with --name."
            )
        if name in entries:
            raise UserError(f"Two models are called {name!r}. Name one in a [[serve.model]] table.")
        entries[name] = Entry(name, source, settings)
    if not entries:
        raise UserError("There is no model to serve. Name one, or add a [[serve.model]] table.")
    return list(entries.values())


def _models_at(path: Path) -> list[Path]:
    if not path.is_dir() or _is_model_folder(path):
        return [path]
    found = [p for p in _children(path) if _is_model_folder(p) or p.suffix == ".onnx"]
    return found or [path]


def _is_model_folder(path: Path) -> bool:
    numbered = (child for child in _children(path) if NUMBERED.fullmatch(child.name))
    return any(map(_model_file, (path, *numbered)))


def _children(folder: Path) -> list[Path]:
    return sorted(folder.glob("[!.]*"))


def _model_file(folder: Path) -> Path | None:
    # Path.is_file would raise for a folder that we may not read, such as lost+found.
    return next(filter(os.path.isfile, (folder / name for name in MODEL_FILES)), None)


def newness(version: str) -> tuple[int, str]:
    numbered = NUMBERED.fullmatch(version)
    return int(numbered[1]) if numbered else -1, version


def _declared_version(file: Path) -> str:
    """An ONNX file's `model_version`, or 1. The front has no other use for the onnx package."""
    if file.suffix == ".py":
        return "1"
    schema = descriptor_pb2.FileDescriptorProto(name="tailwatch_model_version.proto")
    field = schema.message_type.add(name="Versioned").field.add(name="model_version", number=5)
    field.type, field.label = field.TYPE_INT64, field.LABEL_OPTIONAL
    try:
        header = message_factory.GetMessages([schema])["Versioned"].FromString(file.read_bytes())
    except (OSError, DecodeError):
        return "1"  # The replica says what is wrong with the file.
    return str(max(header.model_version, 1))
