"""`tailwatch demo`."""

import json
from typing import Annotated

from typer import Option

from tailwatch.errors import UserError
from tailwatch_cli import options


def demo(
    scenario: Annotated[
        str | None,
        Option(metavar="NAME", help="Run one fault to its end, such as cpu-contention or disk-io."),
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print the scenario's result as JSON.")] = False,
    data: options.Data = None,
    config_file: options.ConfigFile = None,
    host: options.Host = None,
    port: options.Port = None,
    otlp_http_port: options.OtlpHttpPort = None,
    otlp_grpc_port: options.OtlpGrpcPort = None,
) -> None:
    """Run everything, with a real model, real traffic and a real fault."""
    from tailwatch.config import load_config
    from tailwatch_cli.demo.scenarios import SCENARIOS
    from tailwatch_cli.demo.stage import staged
    from tailwatch_cli.demo.tour import tour

    if (scenario or as_json) and scenario not in SCENARIOS:
        problem = f"There is no scenario {scenario!r}" if scenario else "--json needs --scenario"
        raise UserError(f"{problem}. Choose from: {', '.join(SCENARIOS)}.")
    ports = {"port": port, "otlp_http_port": otlp_http_port, "otlp_grpc_port": otlp_grpc_port}
    config = load_config(config_file, data=data, host=host, **ports)
    if config.tls:
        raise UserError("The demo does not use TLS. Run it with a config that has no [tls].")
    if not scenario:
        with staged(config, quiet=False) as stage:
            return tour(stage)
    result = {"scenario": scenario, **SCENARIOS[scenario](config, as_json)}
    if as_json:
        return print(json.dumps(result))
    for name, value in result.items():
        parts = value.items() if isinstance(value, dict) else ()
        text = ", ".join(f"{key} {each}" for key, each in parts) or value
        print(f"{name:<15}", "none" if text is None else text)
    return None
