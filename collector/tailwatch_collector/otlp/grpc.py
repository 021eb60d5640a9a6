"""OTLP over gRPC. gRPC itself inflates a message and holds it to the size limit."""

from collections.abc import Awaitable, Callable
from typing import Any

import grpc

from tailwatch.access import Gate
from tailwatch.config import Config, Role
from tailwatch.errors import UserError
from tailwatch.network import address
from tailwatch_collector.otlp.ingest import Sink, ingest, refuse
from tailwatch_collector.otlp.signals import SIGNALS, Signal


async def start_grpc(sink: Sink, gate: Gate, config: Config) -> Any:
    server = grpc.aio.server(
        options=[
            # Otherwise a second collector could share the port, and take half of the data.
            ("grpc.so_reuseport", 0),
            ("grpc.max_receive_message_length", min(config.collector.max_body_bytes, 2**31 - 1)),
        ]
    )
    for signal in SIGNALS:
        method = grpc.unary_unary_rpc_method_handler(_handler(sink, gate, signal))
        service = grpc.method_handlers_generic_handler(signal.grpc_service, {"Export": method})
        server.add_generic_rpc_handlers([service])
    where = address(config.host, config.otlp_grpc_port)
    try:
        server.add_insecure_port(where)
    except RuntimeError:
        raise UserError(
            f"Cannot listen on {where}. Free the port, or choose another with --otlp-grpc-port."
        ) from None
    await server.start()
    return server


def _handler(sink: Sink, gate: Gate, signal: Signal) -> Callable[..., Awaitable[bytes]]:
    async def export(body: bytes, context: Any) -> bytes:
        try:
            gate.admit(dict(context.invocation_metadata()), Role.INGEST)
            reply = await ingest(sink, signal, body)
        except Exception as error:
            refused = refuse(error)
            await context.abort(refused.grpc_status, refused.message)
        return bytes(reply.SerializeToString())

    return export
