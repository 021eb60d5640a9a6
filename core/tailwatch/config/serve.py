"""The `[serve]` table."""

from pathlib import Path

from pydantic import Field, HttpUrl

from tailwatch.config.features import Features
from tailwatch.config.section import Credential, Port
from tailwatch.control import Setup
from tailwatch.policy import MAX_REPLICAS, Policy


class ModelSettings(Setup, frozen=True):
    name: str | None = Field(None, description="The model's and the service's name.")
    replicas: int = Field(1, ge=1, le=MAX_REPLICAS)
    policy: Policy = Policy()
    features: Features | None = None


class ServedModel(ModelSettings, frozen=True):
    """A `[[serve.model]]` table. A key that it leaves out is taken from `[serve]`."""

    path: Path = Field(description="A model file or a model folder.")


class Serve(ModelSettings, frozen=True):
    host: str = "127.0.0.1"
    port: Port = 8500
    grpc_port: Port | None = Field(None, description="Unset: the one after `port`, if it is free.")
    model: tuple[ServedModel, ...] = ()
    max_body_bytes: int = Field(16 << 20, ge=1024, description="Largest request.")
    load_timeout_s: float = Field(120, gt=0, description="Longest load of a replica.")
    state_dir: Path | None = Field(None, description="Where live changes and tokens are kept.")
    require_token: bool = Field(False, description="Inference needs a token too, of any role.")
    client_header: str | None = Field(
        None, pattern=r"^[A-Za-z0-9-]+$", description="Names the client, if a proxy sets it."
    )
    remote_token: Credential | None = Field(None, description="A token of the remote nodes.")
    otlp: HttpUrl | None = Field(None, description="Base URL of an OTLP/HTTP collector.")
    otlp_token: Credential | None = Field(None, description="An ingest token of that collector.")
    register_with: HttpUrl | None = Field(None, description="A `tailwatch up` that may change it.")
    register_token: Credential | None = Field(None, description="An operator token of that one.")
    public_url: HttpUrl | None = Field(None, description="Where others reach this server.")
