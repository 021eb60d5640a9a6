"""OTLP over gRPC. gRPC itself inflates a message and holds it to the size limit."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

import grpc

from tailwatch.access import Gate
from tailwatch.config import Config, Role
from tailwatch.errors import UserError
from tailwatch.network import address
from tailwatch_collector.otlp.bodies import READ_TIMEOUT_S, Bodies
from tailwatch_collector.otlp.errors import TooLarge
from tailwatch_collector.otlp.ingest import Sink, ingest, refuse
from tailwatch_collector.otlp.signals import SIGNALS, Signal

# A message's size is known only once it is in memory. Flow control holds the other senders back.
READS_AT_ONCE = 16


async def start_grpc(sink: Sink, gate: Gate, config: Config) -> Any:
    server = grpc.aio.server(
        options=[
            # Otherwise a second collector could share the port, and take half of the data.
            ("grpc.so_reuseport", 0),
            ("grpc.max_receive_message_length", min(config.collector.max_body_bytes, 2**31 - 1)),
            # By default, a sender that is set to ping more often than every 5 minutes is cut off.
            ("grpc.http2.min_ping_interval_without_data_ms", 5000),
            ("grpc.keepalive_permit_without_calls", 1),
        ]
    )
    bodies, reads = Bodies(config.collector), asyncio.Semaphore(READS_AT_ONCE)
    for signal in SIGNALS:
        # A stream of one message is the same on the wire, and is not read until it is admitted.
        method = grpc.stream_unary_rpc_method_handler(_handler(sink, gate, signal, bodies, reads))
        service = grpc.method_handlers_generic_handler(signal.grpc_service, {"Export": method})
        server.add_generic_rpc_handlers([service])
    where = address(config.host, config.otlp_grpc_port)
    try:
        if config.tls:
            pair = (config.tls.key.read_bytes(), config.tls.cert.read_bytes())
            server.add_secure_port(where, grpc.ssl_server_credentials([pair]))
        else:
            server.add_insecure_port(where)
    except RuntimeError:
        raise UserError(
            f"Cannot listen on {where}. Free the port, or choose another with --otlp-grpc-port."
        ) from None
    await server.start()
    return server


def _handler(
    sink: Sink, gate: Gate, signal: Signal, bodies: Bodies, reads: asyncio.Semaphore
) -> Callable[..., Awaitable[bytes]]:
    async def export(_: object, context: Any) -> bytes:
        try:
            gate.admit(dict(context.invocation_metadata()), Role.INGEST)
            with bodies.room() as hold:
                async with asyncio.timeout(READ_TIMEOUT_S), reads:
                    body = await context.read()
                if body is grpc.aio.EOF:  # What gRPC gives for a message that it refused.
                    raise TooLarge(f"Send one export of at most {bodies.max_bytes} bytes.")
                hold(len(body))
                reply = await ingest(sink, signal, body)
        except Exception as error:
            refused = refuse(error)
            await context.abort(refused.grpc_status, refused.message)
        return bytes(reply.SerializeToString())

    return export
