"""Off loopback nothing answers without a token, so the first start there makes some."""

import json
import logging
import secrets

from pydantic import TypeAdapter, ValidationError

from tailwatch.config import Config, Role, Token
from tailwatch.errors import UserError
from tailwatch.network import is_loopback
from tailwatch_store.folder import Folder

log = logging.getLogger("tailwatch")


def with_tokens(config: Config, folder: Folder) -> Config:
    if config.token or is_loopback(config.host):
        return config
    if not folder.tokens.exists():
        made = [{"name": role, "role": role, "secret": secrets.token_urlsafe(32)} for role in Role]
        draft = folder.tokens.with_suffix(".draft")
        draft.touch(mode=0o600)
        draft.write_text(json.dumps(made, indent=2) + "\n")
        draft.replace(folder.tokens)
    try:
        tokens = TypeAdapter(tuple[Token, ...]).validate_json(folder.tokens.read_bytes())
    except (OSError, ValidationError):
        raise UserError(f"Cannot read {folder.tokens}. Delete it to get new tokens.") from None
    log.info("%s is not loopback, so callers need a token from %s", config.host, folder.tokens)
    return config.model_copy(update={"token": tokens})
