"""Who may call."""

from enum import StrEnum

from pydantic import (
    Field,
    SecretStr,
)

from tailwatch.config.section import Section


class Role(StrEnum):
    INGEST = "ingest"
    VIEWER = "viewer"
    OPERATOR = "operator"


class Token(Section, frozen=True):
    name: str = Field(min_length=1, description="Stands for the holder in the audit log.")
    role: Role
    secret: SecretStr = Field(min_length=16)
