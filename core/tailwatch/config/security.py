"""Who may call."""

from enum import StrEnum
from pathlib import Path

from pydantic import (
    Field,
)

from tailwatch.config.section import Credential, Section


class Role(StrEnum):
    INGEST = "ingest"
    VIEWER = "viewer"
    OPERATOR = "operator"


class Tls(Section, frozen=True):
    cert: Path = Field(description="The certificate, and any chain after it, in PEM.")
    key: Path = Field(description="Its private key, in PEM and without a passphrase.")


class Token(Section, frozen=True):
    name: str = Field(min_length=1, description="Stands for the holder in the audit log.")
    role: Role
    secret: Credential = Field(min_length=16)
