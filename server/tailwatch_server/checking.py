"""A request's envelope, checked against a model's signature.

Tensor data is not read here. The replica does that, so its cost spreads over the replicas and a
large request does not stall the front. Callers repeat a few layouts, so each is judged once.
"""

import math
from collections.abc import Collection, Hashable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from tailwatch_server.protocol import (
    ANY,
    BadRequest,
    Checked,
    Form,
    Job,
    Shape,
    Signature,
    TensorSpec,
    read_form,
)
from tailwatch_server.tensors import DATATYPES, feature_to_raw

MAX_TIMEOUT_US = 3_600_000_000
MAX_PRIORITY = (1 << 63) - 1
MAX_RANK = 32
MAX_SIZE = (1 << 31) - 1  # Of a dimension, and of all that are not 0 multiplied.
MAX_PARAMETER_CHARS = 1024

Given = tuple[str, str, Shape, bool]  # An input's name, datatype and shape, and if it is raw.
Wanted = tuple[tuple[str, bool], ...]  # Outputs by name, and whether each goes raw.

NO_PARAMETERS: Mapping[str, str] = {}
_ABSENT = memoryview(b"")


class _Plan(NamedTuple):
    form: bytes
    rows: int
    values: int
    batch_key: Hashable
    missing: tuple[str, ...]
    # For each of the model's inputs: its place in the request, and its least and most bytes.
    sources: list[tuple[int, int, float]]


class Checker:
    """Make one for each model version, and keep it. Requests may omit the `looked_up` inputs."""

    def __init__(self, signature: Signature, looked_up: Collection[str] = ()) -> None:
        self.signature = signature
        self._looked_up = frozenset(looked_up)
        self.envelopes: dict[bytes, Checked] = {}  # See `rest.check_body`.
        self._plan = lru_cache(1024)(self._make_plan)

    def check(
        self,
        given: tuple[Given, ...],
        data: Sequence[memoryview],
        wanted: Wanted | bool,
        parameters: Mapping[str, Any] | None,
        grpc: bool = False,
    ) -> Checked:
        """For transports. A bool for `wanted` means every output, raw or not."""
        form, rows, values, batch_key, missing, sources = self._plan(given, wanted, grpc)
        ordered = []
        for place, least, most in sources:
            part = data[place] if place >= 0 else _ABSENT
            if not least <= len(part) <= most:
                name, datatype, shape, _ = given[place]
                raise BadRequest(
                    f"Input {name!r} has too {'little' if len(part) < least else 'much'} data "
                    f"for the shape {list(shape)} of {datatype}."
                )
            ordered.append(part)
        checked = Checked(Job(form, ordered), rows, values, batch_key, missing, NO_PARAMETERS)
        if parameters:
            checked.timeout_ns = _integer(parameters, "timeout", MAX_TIMEOUT_US) * 1000 or None
            checked.priority = _integer(parameters, "priority", MAX_PRIORITY)
            checked.parameters = {
                name: str(value)
                for name, value in parameters.items()
                if type(value) is int or (type(value) is str and len(value) <= MAX_PARAMETER_CHARS)
            }
        return checked

    def attach(self, checked: Checked, features: Mapping[str, Any]) -> Checked:
        """Fill `checked.missing` by name with numbers, strings, nested lists or arrays.

        A value of one row is repeated for each row of the request. Raises `BadRequest` with 502
        if one is absent or does not fit its input.
        """
        form, specs = read_form(checked.job.form), self.signature.inputs
        given, data = [], list(checked.job.data)
        for index, spec in enumerate(specs):
            shape, raw = form.shapes[index], form.raw[index]
            if spec.name in checked.missing:
                shape, encoded = feature_to_raw(features.get(spec.name), spec, checked.rows)
                data[index], raw = memoryview(encoded), True
            given.append((spec.name, spec.datatype, shape, raw))
        wanted = tuple((self.signature.outputs[index].name, raw) for index, raw in form.outputs)
        try:
            whole = self.check(tuple(given), data, wanted, None, form.grpc)
        except BadRequest as error:
            raise BadRequest(f"The stored features do not fit the model. {error}", 502) from None
        whole.parameters, whole.priority = checked.parameters, checked.priority
        whole.timeout_ns = checked.timeout_ns
        return whole

    def _make_plan(self, given: tuple[Given, ...], wanted: Wanted | bool, grpc: bool) -> _Plan:
        specs = self.signature.inputs
        places = {each[0]: place for place, each in enumerate(given)}
        missing = tuple(spec.name for spec in specs if spec.name not in places)
        if len(given) + len(missing) != len(specs) or not self._looked_up.issuperset(missing):
            raise BadRequest(
                f"The model takes the inputs {[spec.name for spec in specs]}, but the request "
                f"has {[each[0][:100] for each in given[:100]]}."
            )
        shapes: list[Shape] = []
        raws, sources = [], []
        for spec in specs:
            place = places.get(spec.name, -1)
            _, datatype, shape, raw = given[place] if place >= 0 else ("", "", (), True)
            least, most = _sizes(spec, datatype, shape, raw) if place >= 0 else (0, 0)
            sources.append((place, least, most))
            shapes.append(shape)
            raws.append(raw)
        sent = [each[2] for each in given]
        values = sum(map(math.prod, sent))
        rows, batch_key = 1, None
        if self.signature.batchable and values and all(shape[0] == sent[0][0] for shape in sent):
            rows, batch_key = sent[0][0], tuple(shape[1:] for shape in shapes)
        form = Form(tuple(shapes), tuple(raws), self._outputs(wanted), grpc)
        return _Plan(msgspec.msgpack.encode(form), rows, values, batch_key, missing, sources)

    def _outputs(self, wanted: Wanted | bool) -> tuple[tuple[int, bool], ...]:
        names = [spec.name for spec in self.signature.outputs]
        if isinstance(wanted, bool):
            return tuple((index, wanted) for index in range(len(names)))
        for name, _ in wanted:
            if name not in names:
                raise BadRequest(f"The model has no output {name[:100]!r}; it has {names}.")
        if len(dict(wanted)) < len(wanted):
            raise BadRequest("The request asks for an output twice.")
        return tuple((names.index(name), raw) for name, raw in wanted)


def refuse_extensions(parameters: Collection[str]) -> None:
    """To ignore these parameters of a tensor would be to answer another question."""
    for name in ("classification", "shared_memory_region"):
        if name in parameters:
            raise BadRequest(f"This server does not offer {name!r}. Send and ask for tensors.")


def _sizes(spec: TensorSpec, datatype: str, shape: Shape, raw: bool) -> tuple[int, float]:
    """The least and the most bytes that can hold such a tensor."""
    if datatype != spec.datatype:
        raise BadRequest(f"Input {spec.name!r} must be {spec.datatype}, not {datatype[:20]}.")
    if len(shape) > MAX_RANK or min(shape, default=0) < 0:
        raise BadRequest(f"Input {spec.name!r} needs a shape of up to {MAX_RANK} sizes from 0 up.")
    # ONNX Runtime reports no dimensions for an unknown rank as for a scalar, so it judges those.
    if spec.shape and not _fits(shape, spec.shape):
        raise BadRequest(
            f"Input {spec.name!r} has the shape {list(shape)}; the model takes {spec.shape}, "
            f"where {ANY} is any size."
        )
    if math.prod(filter(None, shape)) > MAX_SIZE:
        raise BadRequest(f"Input {spec.name!r} has too little data for the shape {list(shape)}.")
    least = math.prod(shape) * (DATATYPES[datatype].item_bytes if raw else 1)
    return least, least if raw and datatype != "BYTES" else math.inf


def _fits(shape: Shape, wanted: list[int]) -> bool:
    if len(shape) != len(wanted):
        return False
    return all(want in (ANY, size) for size, want in zip(shape, wanted, strict=True))


def _integer(parameters: Mapping[str, Any], name: str, most: int) -> int:
    value = parameters.get(name, 0)
    if type(value) is not int or not 0 <= value <= most:
        raise BadRequest(f"The parameter {name!r} must be an integer from 0 to {most}.")
    return value
