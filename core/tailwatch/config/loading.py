"""Reads `tailwatch.toml`, then `TAILWATCH_*` variables, then flags."""

import difflib
import tomllib
from pathlib import Path
from typing import Any, get_args

from pydantic import (
    ValidationError,
)
from pydantic_core import ErrorDetails
from pydantic_settings import (
    BaseSettings,
    EnvSettingsSource,
    InitSettingsSource,
    PydanticBaseSettingsSource,
    SettingsError,
)

from tailwatch.config.model import Config
from tailwatch.errors import UserError

DEFAULT_FILE = Path("tailwatch.toml")


def load_config(file: Path | None = None, **flags: Any) -> Config:
    """Read the config. A flag that is None, at any depth, was not given."""
    if file is None and DEFAULT_FILE.exists():
        file = DEFAULT_FILE
    written = _read(file) if file else {}

    class Layered(Config, BaseSettings, frozen=True):
        @classmethod
        def settings_customise_sources(
            cls, settings_cls: type[BaseSettings], *_: Any, **__: Any
        ) -> tuple[PydanticBaseSettingsSource, ...]:
            env = EnvSettingsSource(
                settings_cls, env_prefix="TAILWATCH_", env_nested_delimiter="__"
            )
            # Kubernetes sets TAILWATCH_PORT=tcp://... in every pod beside a Service of this name.
            env.env_vars = {
                k: v for k, v in env.env_vars.items() if not str(v).startswith("tcp://")
            }
            return (
                InitSettingsSource(settings_cls, _given(flags)),
                env,
                InitSettingsSource(settings_cls, written),
            )

    try:
        return Config(**dict(Layered()))
    except SettingsError as error:
        raise UserError(f"Bad TAILWATCH_* variable: {error}. Tables are given as JSON.") from None
    except ValidationError as error:
        where = f"{file}, " if file else ""
        problems = "; ".join(_describe(problem) for problem in error.errors())
        raise UserError(
            f"Bad setting: {problems}. Correct it in {where}the flags or the TAILWATCH_* variables."
        ) from None


def _read(file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UserError(f"Cannot read {file}: {error.strerror}. Check --config.") from None
    except ValueError as error:
        raise UserError(f"Cannot read {file}: {error}. It must be TOML, in UTF-8.") from None


def _given(flags: dict[str, Any]) -> dict[str, Any]:
    return {
        name: _given(value) if isinstance(value, dict) else value
        for name, value in flags.items()
        if value is not None
    }


def _describe(problem: ErrorDetails) -> str:
    path = problem["loc"]
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path)[1:]
    if problem["type"] == "tuple_type":
        return f"{key} is a list of tables, so write [[{key}]], or in a variable a JSON list"
    if problem["type"] != "extra_forbidden":
        return f"{key}: {problem['msg']}".removeprefix(": ").replace("Value error, ", "")
    model: Any = Config
    for part in path[:-1]:
        if isinstance(part, str):
            model = model.model_fields[part].annotation
        model = next(iter(get_args(model)), model)  # The table in a list, or one that is optional.
    known = list(model.model_fields)
    if close := difflib.get_close_matches(str(path[-1]).lower(), known, n=1):
        return f"unknown key {key} (did you mean {close[0]}?)"
    return f"unknown key {key} (the keys there are {', '.join(known)})"
