"""Open Inference Protocol requests: their envelope, checked against the model's signature.

Tensor data stays raw JSON here. The replica parses it, so that cost spreads over the replicas and
a large request does not stall the front.
"""

import math
from collections.abc import Hashable
from typing import Annotated

import msgspec
from msgspec import Meta, Raw, Struct

from tailwatch.errors import UserError

ANY = -1  # A dimension of any size.
MAX_TIMEOUT_US = 3_600_000_000


class BadRequest(UserError):
    pass


class TensorSpec(Struct, frozen=True):
    name: str
    datatype: str
    shape: list[int]


class Signature(Struct, frozen=True):
    inputs: list[TensorSpec]
    outputs: list[TensorSpec]
    version: str
    # Whether requests can be joined along the first dimension without changing their answers.
    batchable: bool


class Tensor(Struct, gc=False):
    name: str
    datatype: str
    shape: Annotated[list[Annotated[int, Meta(ge=0, lt=1 << 31)]], Meta(max_length=32)]
    data: Raw


class Wanted(Struct, gc=False):
    name: str


class Parameters(Struct, frozen=True):
    timeout: Annotated[int, Meta(ge=0, le=MAX_TIMEOUT_US)] = 0  # Microseconds; 0 is unset.


class Envelope(Struct, gc=False):
    inputs: list[Tensor]
    id: str | None = None
    parameters: Parameters | None = None
    outputs: list[Wanted] | None = None


class Job(Struct, array_like=True, gc=False):
    """What a replica needs of a request. Lists follow the order of the signature."""

    id: str | None
    shapes: list[list[int]]
    data: list[memoryview]
    outputs: list[int]  # Empty for all.


class Checked(Struct, gc=False):
    job: Job
    rows: int
    values: int
    batch_key: Hashable
    timeout_ns: int | None


_decode = msgspec.json.Decoder(Envelope).decode


def check_request(body: bytes, signature: Signature) -> Checked:
    try:
        envelope = _decode(body)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise BadRequest(f"The body is not an inference request in JSON: {error}.") from None
    given = {tensor.name: tensor for tensor in envelope.inputs}
    if len(envelope.inputs) != len(signature.inputs):
        raise _wrong_inputs(envelope, signature)
    shapes, data, values = [], [], 0
    for spec in signature.inputs:
        tensor = given.get(spec.name)
        if tensor is None:
            raise _wrong_inputs(envelope, signature)
        values += _check_tensor(tensor, spec)
        shapes.append(tensor.shape)
        data.append(memoryview(tensor.data))
    rows, batch_key = 1, None
    if signature.batchable and values and all(shape[0] == shapes[0][0] for shape in shapes):
        rows, batch_key = shapes[0][0], tuple([tuple(shape[1:]) for shape in shapes])
    outputs = _output_indexes(envelope.outputs, signature) if envelope.outputs else []
    timeout_us = envelope.parameters.timeout if envelope.parameters else 0
    job = Job(envelope.id, shapes, data, outputs)
    return Checked(job, rows, values, batch_key, timeout_us * 1000 or None)


def _check_tensor(tensor: Tensor, spec: TensorSpec) -> int:
    """Return how many values it should hold."""
    if tensor.datatype != spec.datatype:
        raise BadRequest(f"Input {spec.name!r} must be {spec.datatype}, not {tensor.datatype}.")
    # ONNX Runtime reports no dimensions for an unknown rank as for a scalar, so it judges those.
    if spec.shape and not _fits(tensor.shape, spec.shape):
        raise BadRequest(
            f"Input {spec.name!r} has the shape {tensor.shape}; the model takes {spec.shape}, "
            f"where {ANY} is any size."
        )
    values = math.prod(tensor.shape)
    if values > len(tensor.data):
        raise BadRequest(f"Input {spec.name!r} has too little data for the shape {tensor.shape}.")
    return values


def _fits(shape: list[int], wanted: list[int]) -> bool:
    if len(shape) != len(wanted):
        return False
    return all(want in (ANY, size) for size, want in zip(shape, wanted, strict=True))


def _wrong_inputs(envelope: Envelope, signature: Signature) -> BadRequest:
    wanted = [spec.name for spec in signature.inputs]
    given = [tensor.name for tensor in envelope.inputs]
    return BadRequest(f"The model takes the inputs {wanted}, but the request has {given}.")


def _output_indexes(wanted: list[Wanted], signature: Signature) -> list[int]:
    names = [spec.name for spec in signature.outputs]
    for output in wanted:
        if output.name not in names:
            raise BadRequest(f"The model has no output {output.name!r}; it has {names}.")
    return list(dict.fromkeys(names.index(output.name) for output in wanted))
