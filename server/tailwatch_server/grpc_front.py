"""The Open Inference Protocol over gRPC."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import unquote

import grpc
from google.protobuf.message import DecodeError

from tailwatch.config import Serve
from tailwatch.config.security import Tls
from tailwatch.conventions import NS_PER_S
from tailwatch.errors import UserError
from tailwatch.network import address, listen
from tailwatch_server import grpc_messages as messages
from tailwatch_server.checking import MAX_TIMEOUT_US, Checker, refuse_extensions
from tailwatch_server.metadata import SERVER, model_metadata
from tailwatch_server.protocol import (
    BadRequest,
    Catalog,
    Checked,
    Marks,
    Reply,
    error_message,
    find,
)
from tailwatch_server.replies import grpc_extras
from tailwatch_server.rest import MAX_TENSORS
from tailwatch_server.tensors import DATATYPES, convert, to_raw

SERVICE = "inference.GRPCInferenceService"
MAX_CALLS = 10_000
CODES = {
    400: grpc.StatusCode.INVALID_ARGUMENT,
    401: grpc.StatusCode.UNAUTHENTICATED,
    403: grpc.StatusCode.PERMISSION_DENIED,
    404: grpc.StatusCode.NOT_FOUND,
    413: grpc.StatusCode.RESOURCE_EXHAUSTED,
    429: grpc.StatusCode.RESOURCE_EXHAUSTED,
    502: grpc.StatusCode.UNAVAILABLE,
    503: grpc.StatusCode.UNAVAILABLE,
    504: grpc.StatusCode.DEADLINE_EXCEEDED,
}
# A message travels in a trailer, and clients drop trailers of over 8 KiB.
MAX_MESSAGE_CHARS = 600

log = logging.getLogger("tailwatch")


async def start_grpc(
    catalog: Catalog, serve: Serve, http_port: int, tls: Tls | None
) -> tuple[Any, int] | None:
    """Serve on this loop, and give the server and its port. End with `await server.stop(grace_s)`.

    With no `serve.grpc_port`, the port after `http_port` is tried, and if that is taken the result
    is None and a line in the log. A chosen port that is taken is a `UserError`.
    """
    host, port = serve.host, serve.grpc_port
    server = grpc.aio.server(
        options=[
            ("grpc.so_reuseport", 0),
            ("grpc.max_receive_message_length", min(serve.max_body_bytes, 2**31 - 1)),
            ("grpc.http2.min_ping_interval_without_data_ms", 5000),
            ("grpc.keepalive_permit_without_calls", 1),
        ],
        maximum_concurrent_rpcs=MAX_CALLS,
    )
    server.add_generic_rpc_handlers([_service(catalog)])
    wanted = http_port + 1 if port is None else port
    try:
        listen(host, wanted, "--grpc-port").close()  # gRPC does not say why it cannot bind.
        if tls:
            keys = grpc.ssl_server_credentials([(tls.key.read_bytes(), tls.cert.read_bytes())])
            bound = server.add_secure_port(address(host, wanted), keys)
        else:
            bound = server.add_insecure_port(address(host, wanted))
    except (UserError, RuntimeError, OverflowError) as error:
        if port is not None:
            raise UserError(str(error)) from None
        log.warning("gRPC is off: port %d is not free. Choose one with --grpc-port.", wanted)
        return None
    await server.start()
    return server, bound


class GrpcCall:
    """A `Call`."""

    def __init__(self, body: bytes, context: Any) -> None:
        self.began_ns = self.received_ns = self.read_ns = time.monotonic_ns()
        self.body = body
        self.headers = {
            key.encode(): value.encode()
            for key, value in context.invocation_metadata() or ()
            if isinstance(value, str)
        }
        # gRPC writes it as ipv4:127.0.0.1:5000 or ipv6:%5B::1%5D:5000.
        self.peer = unquote(context.peer()).partition(":")[2].rpartition(":")[0].strip("[]")
        self.on_abandoned: Callable[[], None] | None = None
        self.request = parse(messages.InferRequest, body)
        self.outcome: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        self._left_s: float | None = context.time_remaining()

    def check(self, checker: Checker) -> Checked:
        checked = check_message(checker, self.request)
        if self._left_s is not None and self._left_s * 1e6 < MAX_TIMEOUT_US:
            left_ns = max(1, int(self._left_s * NS_PER_S))
            checked.timeout_ns = min(checked.timeout_ns or left_ns, left_ns)
        return checked

    def answer(self, reply: Reply, marks: Marks | None = None) -> None:
        self.on_abandoned = None
        if reply.status == 200 and (marks or self.request.id):
            reply = Reply(200, reply.body + grpc_extras(self.request.id, marks or {}))
        if not self.outcome.done():
            self.outcome.set_result(reply)


def check_message(checker: Checker, request: Any) -> Checked:
    inputs, raws = request.inputs, request.raw_input_contents
    if max(len(inputs), len(request.outputs), len(request.parameters)) > MAX_TENSORS:
        raise BadRequest(f"The request has over {MAX_TENSORS} tensors or parameters.")
    if raws and (len(raws) != len(inputs) or any(each.contents.ByteSize() for each in inputs)):
        raise BadRequest("Send raw_input_contents for every input, or contents for every input.")
    for tensor in (*inputs, *request.outputs):
        if tensor.parameters:
            refuse_extensions([each.key for each in tensor.parameters])
    parameters = {
        each.key: getattr(each.value, choice)
        for each in request.parameters
        if (choice := each.value.WhichOneof("choice"))
    }
    return checker.check(
        tuple((each.name, each.datatype, tuple(each.shape), True) for each in inputs),
        [memoryview(raw) for raw in raws or map(_typed_to_raw, inputs)],
        tuple((each.name, True) for each in request.outputs) or True,
        parameters,
        grpc=True,
    )


def _typed_to_raw(tensor: Any) -> bytes:
    kind = DATATYPES.get(tensor.datatype)
    if kind is None:
        return b""  # The checker says which datatype it should be.
    if not kind.contents:
        raise BadRequest(f"{tensor.datatype} has no typed contents. Use raw_input_contents.")
    values = getattr(tensor.contents, kind.contents)
    try:
        return to_raw(convert(list(values) if kind.scalar is str else values, tensor.datatype))
    except ValueError as error:
        raise BadRequest(f"Input {tensor.name!r} has bad values: {error}.") from None


def parse(kind: Any, body: bytes) -> Any:
    try:
        return kind.FromString(body)
    except DecodeError:
        raise BadRequest("The message is not one of the Open Inference Protocol.") from None


def _service(catalog: Catalog) -> Any:
    async def infer(body: bytes, context: Any) -> bytes:
        call = GrpcCall(body, context)
        catalog.infer(call, call.request.model_name, call.request.model_version)
        try:
            reply = await call.outcome
        finally:
            if call.on_abandoned:
                call.on_abandoned()
        if reply.status != 200:
            raise BadRequest(error_message(reply), reply.status)
        return reply.body

    def model_ready(asked: Any) -> Any:
        try:
            return messages.Flag(value=find(catalog, asked.name, asked.version)[0].ready)
        except BadRequest:
            return messages.Flag(value=False)  # As on HTTP, where clients read any error so.

    def describe(asked: Any) -> Any:
        return messages.ModelMetadata(**model_metadata(catalog, asked.name, asked.version))

    def simple(kind: Any, respond: Callable[[Any], Any]) -> Any:
        async def handle(body: bytes, _: Any) -> bytes:
            return bytes(respond(parse(kind, body)).SerializeToString())

        return _method(handle)

    methods = {
        "ModelInfer": _method(infer),
        "ServerLive": simple(messages.Empty, lambda _: messages.Flag(value=True)),
        "ServerReady": simple(messages.Empty, lambda _: messages.Flag(value=catalog.is_ready())),
        "ServerMetadata": simple(messages.Empty, lambda _: messages.ServerMetadata(**SERVER)),
        "ModelReady": simple(messages.ModelRequest, model_ready),
        "ModelMetadata": simple(messages.ModelRequest, describe),
    }
    return grpc.method_handlers_generic_handler(SERVICE, methods)


def _method(handle: Callable[[bytes, Any], Awaitable[bytes]]) -> Any:
    async def method(body: bytes, context: Any) -> bytes:
        try:
            return await handle(body, context)
        except BadRequest as error:
            context.set_code(CODES.get(error.status, grpc.StatusCode.INTERNAL))
            context.set_details(str(error)[:MAX_MESSAGE_CHARS])
            return b""

    return grpc.unary_unary_rpc_method_handler(method)
