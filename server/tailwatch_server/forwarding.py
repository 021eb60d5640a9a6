"""A job as an HTTP request to another node, and that node's response as the job's reply."""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Raw, Struct

from tailwatch_server.protocol import (
    Job,
    Reply,
    Shape,
    Signature,
    TensorSpec,
    error_reply,
    read_form,
)
from tailwatch_server.replies import grpc_extras, grpc_reply
from tailwatch_server.rest import JSON_LENGTH


class _Output(Struct):
    name: str
    datatype: str
    shape: Shape
    parameters: dict[str, Any] = {}


class _Response(Struct):
    model_name: str
    outputs: list[_Output]
    model_version: str = ""
    parameters: dict[str, Any] = {}


class _Error(Struct):
    error: str


def to_request(
    job: Job, signature: Signature, parameters: Mapping[str, str | int] | None = None
) -> tuple[bytes, dict[str, str]]:
    """The body and headers to POST to /v2/models/NAME/infer. Tensor data is not parsed.

    `parameters` may hold the `timeout` that is left, in microseconds, and the `priority`.
    """
    form = read_form(job.form)
    inputs, tail = [], []
    for spec, shape, raw, data in zip(
        signature.inputs, form.shapes, form.raw, job.data, strict=True
    ):
        held = {"parameters": {"binary_data_size": len(data)}} if raw else {"data": Raw(data)}
        inputs.append({"name": spec.name, "datatype": spec.datatype, "shape": shape, **held})
        if raw:
            tail.append(data)
    outputs = [
        {"name": signature.outputs[index].name, "parameters": {"binary_data": raw}}
        for index, raw in form.outputs
    ]
    head = msgspec.json.encode({"inputs": inputs, "outputs": outputs, "parameters": parameters})
    headers = {"content-type": "application/octet-stream" if tail else "application/json"}
    if tail:
        headers[JSON_LENGTH.decode()] = str(len(head))
    return b"".join([head, *tail]), headers


def from_response(job: Job, status: int, headers: Mapping[str, str], body: bytes) -> Reply:
    """`headers` are looked up in lower case. A response outside the protocol becomes a 502."""
    try:
        if status != 200:
            message = msgspec.json.decode(body, type=_Error).error
            return error_reply(status if 400 <= status < 600 else 502, message)
        json_bytes = int(headers.get(JSON_LENGTH.decode(), 0))
        head = body[: json_bytes or None]
        response = msgspec.json.decode(head, type=_Response)
        if not 0 <= json_bytes <= len(body) or not body.startswith(b"{"):
            raise ValueError
        if not read_form(job.form).grpc:
            return Reply(200, body, json_bytes)
        tensors, at = [], json_bytes
        for output in response.outputs:
            raw = body[at : (at := at + output.parameters["binary_data_size"])]
            tensors.append((TensorSpec(output.name, output.datatype, []), output.shape, raw))
        if at != len(body):
            raise ValueError
        reply = grpc_reply(response.model_name, response.model_version, tensors)
        # The node's marks must reach the caller: its answer may be a fallback's.
        return Reply(200, reply.body + grpc_extras("", response.parameters))
    except (ValueError, TypeError, KeyError, RecursionError):
        return error_reply(502, f"A remote node answered {status}, outside the protocol.")
