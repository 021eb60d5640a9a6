"""The adapters in force: the user's, then the built-in ones."""

import tomllib
from collections.abc import Sequence
from importlib.resources import files

from tailwatch.config.adapters import Adapter


def with_built_in(configured: Sequence[Adapter] = ()) -> list[Adapter]:
    """The first that matches a request is used. One with a built-in's name changes its keys."""
    text = files(__package__).joinpath("adapters.toml").read_text(encoding="utf-8")
    built_in = {entry["name"]: Adapter(**entry) for entry in tomllib.loads(text)["adapter"]}
    own = [
        built_in.get(adapter.name, adapter).model_copy(
            update={key: getattr(adapter, key) for key in adapter.model_fields_set}
        )
        for adapter in configured
    ]
    changed = {adapter.name for adapter in own}
    return own + [adapter for name, adapter in built_in.items() if name not in changed]
