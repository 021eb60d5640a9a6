"""`tailwatch up`."""

from tailwatch_cli import options


def up(
    data: options.Data = None,
    config_file: options.ConfigFile = None,
    host: options.Host = None,
    port: options.Port = None,
    otlp_http_port: options.OtlpHttpPort = None,
    otlp_grpc_port: options.OtlpGrpcPort = None,
) -> None:
    """Run the collector, the analyzer, the API and the dashboard."""
    from tailwatch.config import load_config
    from tailwatch_cli.supervisor import announce, stack

    ports = {"port": port, "otlp_http_port": otlp_http_port, "otlp_grpc_port": otlp_grpc_port}
    with stack(load_config(config_file, data=data, host=host, **ports)) as (config, supervisor):
        announce(config, supervisor)
        supervisor.watch()
