"""`tailwatch agent`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from tailwatch_cli import options


def agent(
    otlp: Annotated[
        str | None, Option(metavar="URL", help="The collector's OTLP/HTTP address.")
    ] = None,
    ca_file: Annotated[
        Path | None, Option(metavar="FILE", help="Who signed the collector's certificate, in PEM.")
    ] = None,
    host_name: Annotated[
        str | None, Option(help="This machine, as its services name it. Default: its host name.")
    ] = None,
    environment: Annotated[str | None, Option(help="Such as production or staging.")] = None,
    relay: Annotated[
        bool | None, Option(help="Take OTLP on the two ports, and forward it. Default: on.")
    ] = None,
    host: options.Host = None,
    otlp_http_port: options.OtlpHttpPort = None,
    otlp_grpc_port: options.OtlpGrpcPort = None,
    config_file: options.ConfigFile = None,
) -> None:
    """Send this machine's CPU, disk and GPU samples to a collector, and relay OTLP to it.

    The collector's ingest token goes in TAILWATCH_AGENT__OTLP_TOKEN, where `ps` does not show it.
    """
    from tailwatch.children import start_logging
    from tailwatch.config import load_config
    from tailwatch_collector.agent.service import run

    names = {"host_name": host_name, "environment": environment}
    settings = {"otlp": otlp, "ca_file": ca_file, "relay": relay, **names}
    ports = {"otlp_http_port": otlp_http_port, "otlp_grpc_port": otlp_grpc_port}
    config = load_config(config_file, host=host, agent=settings, **ports)
    start_logging()
    run(config, {name for name, port in ports.items() if port})
