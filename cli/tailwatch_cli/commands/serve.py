"""`tailwatch serve`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tailwatch_cli.options import ConfigFile, Host


def serve(
    model: Annotated[
        Path, Argument(metavar="MODEL", help="An ONNX file, or a folder with model.onnx.")
    ],
    name: Annotated[
        str | None, Option(help="The model's name. Default: that of the file or folder.")
    ] = None,
    host: Host = None,
    port: Annotated[int | None, Option(help="Port to listen on. Default: 8500.")] = None,
    replicas: Annotated[int | None, Option(help="Model processes. Default: 1.")] = None,
    otlp: Annotated[
        str | None, Option(metavar="URL", help="OTLP/HTTP collector to send telemetry to.")
    ] = None,
    config_file: ConfigFile = None,
) -> None:
    """Serve an ONNX model over the Open Inference Protocol."""
    from tailwatch.children import start_logging
    from tailwatch.config import load_config
    from tailwatch.network import listen
    from tailwatch_server.service import run

    flags = {"name": name, "host": host, "port": port, "replicas": replicas, "otlp": otlp}
    config = load_config(config_file, serve=flags)
    start_logging()
    with listen(config.serve.host, config.serve.port, "--port") as listener:
        run(config, model, listener)
