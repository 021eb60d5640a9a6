"""What all parts of the config share."""

from typing import Annotated

from pydantic import (
    AfterValidator,
    BaseModel,
    Field,
    SecretStr,
)

Port = Annotated[int, Field(ge=1, le=65535)]


def _header_safe(secret: SecretStr) -> SecretStr:
    """A secret that is mounted from a file often ends in a newline."""
    text = secret.get_secret_value().strip()
    if not (text.isascii() and text.isprintable()):
        raise ValueError("a token is one line of printable ASCII")
    return SecretStr(text)


Credential = Annotated[SecretStr, AfterValidator(_header_safe)]


class Section(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    pass
