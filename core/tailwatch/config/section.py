"""What all parts of the config share."""

from typing import Annotated

from pydantic import (
    BaseModel,
    Field,
)

Port = Annotated[int, Field(ge=1, le=65535)]


class Section(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    pass
