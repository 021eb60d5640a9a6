"""`tailwatch serve`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from tailwatch_cli.options import ConfigFile, Host

if TYPE_CHECKING:
    from tailwatch.config import Config


def serve(
    model: Annotated[
        Path | None,
        Argument(
            metavar="MODEL",
            help="An ONNX file, a model folder, or a folder of models. Default: the config's.",
        ),
    ] = None,
    name: Annotated[
        str | None, Option(help="The model's name. Default: that of the file or folder.")
    ] = None,
    host: Host = None,
    port: Annotated[int | None, Option(help="Port for HTTP. Default: 8500.")] = None,
    grpc_port: Annotated[int | None, Option(help="Port for gRPC. Default: the next one.")] = None,
    replicas: Annotated[int | None, Option(help="Processes of each model. Default: 1.")] = None,
    otlp: Annotated[
        str | None, Option(metavar="URL", help="OTLP/HTTP collector to send telemetry to.")
    ] = None,
    register: Annotated[
        str | None, Option(metavar="URL", help="Let the `tailwatch up` there change this server.")
    ] = None,
    state_dir: Annotated[
        Path | None,
        Option(metavar="DIR", help="Keeps live changes. Default: ~/.local/state/tailwatch."),
    ] = None,
    config_file: ConfigFile = None,
) -> None:
    """Serve models over the Open Inference Protocol."""
    from tailwatch.children import start_logging
    from tailwatch.config import load_config
    from tailwatch.network import listen
    from tailwatch_server.service import run

    flags = {
        "name": name,
        "host": host,
        "port": port,
        "grpc_port": grpc_port,
        "replicas": replicas,
        "otlp": otlp,
        "register_with": register,
        "state_dir": state_dir,
    }
    config = load_config(config_file, serve=flags)
    start_logging()
    with listen(config.serve.host, config.serve.port, "--port") as listener:
        run(_guarded(config), model, listener)


def _guarded(config: "Config") -> "Config":
    from tailwatch.errors import UserError
    from tailwatch.network import is_loopback
    from tailwatch_cli.tokens import with_tokens
    from tailwatch_server.saved import state_folder
    from tailwatch_store.folder import Folder

    if config.token or is_loopback(config.serve.host):
        return config
    folder = state_folder(config.serve, config.serve.port)
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return with_tokens(config.model_copy(update={"host": config.serve.host}), Folder(folder))
    except OSError as error:
        raise UserError(
            f"Cannot keep tokens in {folder}: {error.strerror}. "
            "Choose another --state-dir, or add a [[token]]."
        ) from None
