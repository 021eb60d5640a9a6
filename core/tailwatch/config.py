"""The one config model: `tailwatch.toml`, then `TAILWATCH_*` variables, then flags."""

import difflib
import tomllib
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    BaseModel,
    Field,
    HttpUrl,
    Secret,
    SecretStr,
    ValidationError,
    model_validator,
)
from pydantic_core import ErrorDetails
from pydantic_settings import (
    BaseSettings,
    EnvSettingsSource,
    InitSettingsSource,
    PydanticBaseSettingsSource,
    SettingsError,
)

from tailwatch.errors import UserError
from tailwatch.policy import Policy

DEFAULT_FILE = Path("tailwatch.toml")

Port = Annotated[int, Field(ge=1, le=65535)]
Limit = Annotated[float, Field(gt=0)]


class Section(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    pass


class Slo(Section, frozen=True):
    service: str
    p50_ms: Limit | None = None
    p90_ms: Limit | None = None
    p99_ms: Limit | None = None

    @property
    def limits_ms(self) -> dict[int, float]:
        """The limits that are set, by percentile."""
        limits = {50: self.p50_ms, 90: self.p90_ms, 99: self.p99_ms}
        return {percentile: ms for percentile, ms in limits.items() if ms is not None}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        limits = list(self.limits_ms.values())
        if not limits:
            raise ValueError("set at least one of p50_ms, p90_ms and p99_ms")
        if limits != sorted(limits):
            raise ValueError("the limits must not fall from p50_ms to p90_ms to p99_ms")
        return self


class Webhook(Section, frozen=True):
    url: Secret[HttpUrl] = Field(description="Often a credential, so it is never shown whole.")
    format: Literal["alertmanager"] = "alertmanager"


class Target(Section, frozen=True):
    """A `tailwatch serve` that actions may change. No other address is ever controlled."""

    service: str
    url: HttpUrl
    token: SecretStr | None = Field(None, description="An operator token of that server.")


class Role(StrEnum):
    INGEST = "ingest"
    VIEWER = "viewer"
    OPERATOR = "operator"


class Token(Section, frozen=True):
    name: str = Field(min_length=1, description="Stands for the holder in the audit log.")
    role: Role
    secret: SecretStr = Field(min_length=16)


class Collector(Section, frozen=True):
    max_body_bytes: int = Field(64 << 20, ge=1024, description="Largest export, once inflated.")
    max_queue_bytes: int = Field(
        256 << 20, ge=1024, le=256 << 20, description="Most telemetry that may wait for a commit."
    )
    keep_sensitive: bool = Field(False, description="Store prompts, completions and credentials.")
    sample_host: bool = Field(True, description="Sample this machine's CPU, memory and GPUs.")


class Serve(Section, frozen=True):
    name: str | None = Field(None, description="The model's and the service's name.")
    host: str = "127.0.0.1"
    port: Port = 8500
    replicas: int = Field(1, ge=1, le=256)
    threads: int = Field(1, ge=1, le=256, description="Threads of each replica's model calls.")
    max_body_bytes: int = Field(16 << 20, ge=1024, description="Largest request.")
    otlp: HttpUrl | None = Field(None, description="Base URL of an OTLP/HTTP collector.")
    otlp_token: SecretStr | None = Field(None, description="An ingest token of that collector.")
    policy: Policy = Policy()


class Config(Section, frozen=True):
    data: Path = Path("tailwatch-data")
    host: str = "127.0.0.1"
    port: Port = 8400
    otlp_http_port: Port = 4318
    otlp_grpc_port: Port = 4317
    public_url: HttpUrl | None = Field(None, description="Where on-call reaches the dashboard.")
    slo: tuple[Slo, ...] = ()
    webhook: tuple[Webhook, ...] = ()
    target: tuple[Target, ...] = ()
    token: tuple[Token, ...] = ()
    collector: Collector = Collector()
    serve: Serve = Serve()

    @model_validator(mode="after")
    def _one_for_each_service(self) -> Self:
        for table, entries in (("slo", self.slo), ("target", self.target)):
            services = [entry.service for entry in entries]
            if twice := {name for name in services if services.count(name) > 1}:
                raise ValueError(f"service {min(twice)!r} has two [[{table}]] tables; keep one")
        return self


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
        return f"{key} is a list of tables, so write [[{key}]]"
    if problem["type"] != "extra_forbidden":
        return f"{key}: {problem['msg']}".removeprefix(": ").replace("Value error, ", "")
    model: Any = Config
    for part in path[:-1]:
        model = get_args(model)[0] if isinstance(part, int) else model.model_fields[part].annotation
    known = list(model.model_fields)
    if close := difflib.get_close_matches(str(path[-1]).lower(), known, n=1):
        return f"unknown key {key} (did you mean {close[0]}?)"
    return f"unknown key {key} (the keys there are {', '.join(known)})"
