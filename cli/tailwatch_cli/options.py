"""Options that several commands share. None means "take it from the config"."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

from typer import Option

from tailwatch.errors import UserError

ConfigFile = Annotated[
    Path | None, Option("--config", metavar="FILE", help="Config file. Default: ./tailwatch.toml.")
]
Data = Annotated[Path | None, Option(metavar="DIR", help="Data folder. Default: ./tailwatch-data.")]
Host = Annotated[str | None, Option(help="Address to listen on. Default: 127.0.0.1.")]
Port = Annotated[int | None, Option(help="Port of the dashboard and the API. Default: 8400.")]
OtlpHttpPort = Annotated[int | None, Option(help="Port for OTLP over HTTP. Default: 4318.")]
OtlpGrpcPort = Annotated[int | None, Option(help="Port for OTLP over gRPC. Default: 4317.")]

# How to read a table that a person has saved.
DecimalMark = Annotated[
    str | None, Option(metavar=".|,", help="The decimal mark, if the file does not show it.")
]
DateOrder = Annotated[
    str | None, Option(metavar="dmy|mdy|ymd", help="How to read a date such as 01/02/2024.")
]
Timezone = Annotated[
    str | None, Option(metavar="ZONE", help="Of times that have no zone. Default: UTC.")
]
Encoding = Annotated[
    str | None, Option(metavar="NAME", help="Of text that is not UTF-8 and has no BOM.")
]


def moment(option: str, text: str | None) -> datetime | None:
    if text is None:
        return None
    try:
        parsed = datetime.fromisoformat(text.strip().upper().removesuffix(" UTC"))
    except ValueError:
        raise UserError(
            f"{option} {text!r} is no time. Write it in ISO 8601, as 2030-01-31T09:00:00Z."
        ) from None
    return parsed.replace(tzinfo=parsed.tzinfo or UTC)
