"""The protocol's HTTP bodies: JSON, with binary tensors after it if a header says so."""

import zlib
from collections.abc import Mapping
from functools import lru_cache
from typing import Annotated, Any
from urllib.parse import unquote

import msgspec
from msgspec import Meta, Raw, Struct
from msgspec.structs import replace

from tailwatch_server.checking import Checker, Wanted, refuse_extensions
from tailwatch_server.protocol import BadRequest, Checked, Job

JSON_LENGTH = b"inference-header-content-length"
MAX_TENSORS = 4096
MAX_ENVELOPES = 256
MAX_ENVELOPE_BYTES = 1024

# zlib reads the header, whether it is gzip's or its own.
_EITHER_HEADER = 32 + zlib.MAX_WBITS

Parameters = Annotated[dict[str, Any], Meta(max_length=256)]


class Tensor(Struct, gc=False):
    name: str
    datatype: str
    shape: tuple[Annotated[int, Meta(ge=0)], ...]
    data: Raw = Raw()
    parameters: Parameters | None = None


class Output(Struct, gc=False):
    name: str
    parameters: Parameters | None = None


class Envelope(Struct, gc=False):
    inputs: Annotated[list[Tensor], Meta(max_length=MAX_TENSORS)]
    id: str | None = None
    parameters: Parameters | None = None
    outputs: Annotated[list[Output], Meta(max_length=MAX_TENSORS)] | None = None


_decode = msgspec.json.Decoder(Envelope).decode


@lru_cache(256)
def inference_target(target: bytes) -> tuple[str, str] | None:
    """The model and version (empty if unnamed) in a request's path, if that is for inference."""
    match [unquote(part) for part in target.partition(b"?")[0].split(b"/")]:
        case ["", "v2", "models", model, "infer"]:
            return model, ""
        case ["", "v2", "models", model, "versions", version, "infer"]:
            return model, version
    return None


def check_body(
    checker: Checker, body: bytes, json_length: bytes | None = None
) -> tuple[Checked, str | None]:
    """Also gives the request's id. `json_length` is the header's value, if there is one.

    Clients repeat all of a request but its numbers to the byte. So what was found of the text
    around a single flat list is remembered. The replica still reads the list itself strictly.
    """
    if json_length is not None:
        return _check_body(checker, body, json_length)
    start = body.find(b"[", body.find(b'"data"', 0, MAX_ENVELOPE_BYTES), MAX_ENVELOPE_BYTES)
    end = body.find(b"]", start) + 1
    if start < 0 or len(body) - end > MAX_ENVELOPE_BYTES:
        return _check_body(checker, body, None)
    around = body[: start + 1] + body[end:]
    like = checker.envelopes.get(around)
    if like and end - start >= like.values:
        job = Job(like.job.form, (memoryview(body)[start:end],))
        return replace(like, job=job), None
    checked, request_id = _check_body(checker, body, None)
    if request_id is None and _is_only_data(checker, checked, body, start, end):
        if len(checker.envelopes) >= MAX_ENVELOPES:
            checker.envelopes.clear()
        checker.envelopes[around] = replace(checked, job=Job(checked.job.form, ()))
    return checked, request_id


def _is_only_data(checker: Checker, checked: Checked, body: bytes, start: int, end: int) -> bool:
    inputs = checker.signature.inputs
    return (
        len(inputs) == 1
        and inputs[0].datatype != "BYTES"
        # With no other key of that name and no escapes, this list can only be that input's.
        and body.count(b'"data"') == 1
        and b"\\" not in body
        and checked.job.data[0] == body[start:end]
        and body[:start].rstrip(b": \t\r\n").endswith(b'"data"')
    )


def _check_body(
    checker: Checker, body: bytes, json_length: bytes | None
) -> tuple[Checked, str | None]:
    head, at = body, len(body)
    if json_length is not None:
        if not json_length.isdigit() or len(json_length) > 18 or int(json_length) > len(body):
            raise BadRequest("Inference-Header-Content-Length must be a length within the body.")
        head = body[: (at := int(json_length))]
    try:
        envelope = _decode(head)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise BadRequest(f"The body is not an inference request in JSON: {error}.") from None
    given, data = [], []
    for tensor in envelope.inputs:
        size = _binary_size(tensor, len(body) - at) if tensor.parameters else None
        given.append((tensor.name, tensor.datatype, tensor.shape, size is not None))
        if size is None:
            data.append(memoryview(tensor.data))
        else:
            data.append(memoryview(body)[at : (at := at + size)])
    if at != len(body):
        raise BadRequest(f"The body has {len(body) - at} bytes that belong to no input.")
    parameters = envelope.parameters
    raw = parameters is not None and parameters.get("binary_data_output") is True
    wanted = _wanted(envelope.outputs, raw) if envelope.outputs else raw
    return checker.check(tuple(given), data, wanted, parameters), envelope.id


def inflate(body: bytes, encoding: bytes, max_bytes: int) -> bytes:
    encoding = encoding.strip().lower()
    if encoding == b"identity":
        return body
    if encoding not in (b"gzip", b"x-gzip", b"deflate"):
        raise BadRequest("Compress the body with gzip or deflate, or not at all.", 415)
    inflater = zlib.decompressobj(_EITHER_HEADER)
    try:
        inflated = inflater.decompress(body, max_bytes + 1)
    except zlib.error as error:
        raise BadRequest(f"The body is not valid {encoding.decode()}: {error}.") from None
    if len(inflated) > max_bytes:
        raise BadRequest(
            f"The body inflates to over {max_bytes} bytes. Raise serve.max_body_bytes.", 413
        )
    if not inflater.eof or inflater.unused_data:
        raise BadRequest(f"The body is not one whole {encoding.decode()} stream.")
    return inflated


def _binary_size(tensor: Tensor, left_bytes: int) -> int | None:
    parameters: Mapping[str, Any] = tensor.parameters or {}
    refuse_extensions(parameters)
    size = parameters.get("binary_data_size")
    if size is not None and (type(size) is not int or not 0 <= size <= left_bytes):
        raise BadRequest(
            f"Input {tensor.name[:100]!r} has a binary_data_size that is not within the "
            f"{left_bytes} bytes that are left. Check Inference-Header-Content-Length."
        )
    return size


def _wanted(outputs: list[Output], raw: bool) -> Wanted:
    for output in outputs:
        refuse_extensions(output.parameters or ())
    return tuple(
        (output.name, (output.parameters or {}).get("binary_data", raw) is True)
        for output in outputs
    )
