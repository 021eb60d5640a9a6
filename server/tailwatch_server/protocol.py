"""What every transport of the Open Inference Protocol has in common.

A request arrives as a `Call`. `call.check(checker)` gives what the scheduler needs and a `Job`; a
replica, a `Runner` or a remote node turns the job into a `Reply`; `call.answer(reply)` sends it.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Protocol

import msgspec
from msgspec import Struct

from tailwatch.errors import UserError

if TYPE_CHECKING:
    from tailwatch_server.checking import Checker

ANY = -1  # A dimension of any size.

Shape = tuple[int, ...]
Marks = Mapping[str, str | bool]


class BadRequest(UserError):
    """The caller is told the message, with the HTTP `status` or gRPC's equal of it."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


class ModelFailed(Exception):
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
    platform: str = "onnx_onnxv1"


class Form(Struct, frozen=True, array_like=True):
    """All of a job but its values. Inputs follow the order of the signature."""

    shapes: tuple[Shape, ...]
    raw: tuple[bool, ...]  # For each input: the protocol's binary layout, or else JSON.
    outputs: tuple[tuple[int, bool], ...]  # The index of each wanted output, and if it goes raw.
    grpc: bool


class Job(Struct, array_like=True, gc=False):
    """What a replica needs of a request. It holds no id, so equal jobs have equal replies.

    It suits only the signature that it was checked against. For a fallback or a shadow, check the
    call again with that model's checker.
    """

    form: bytes  # A `Form` in MessagePack. Callers repeat a few, so each is coded once.
    data: Sequence[memoryview]


read_form = lru_cache(1024)(msgspec.msgpack.Decoder(Form).decode)


class Checked(Struct, gc=False):
    job: Job
    rows: int
    values: int
    batch_key: Hashable
    # Looked-up inputs that the request left out. `Checker.attach` must fill them before it runs.
    missing: tuple[str, ...]
    # The request's parameters that are strings or integers, as text: a client id, a feature key.
    parameters: Mapping[str, str]
    timeout_ns: int | None = None
    priority: int = 0  # As in Triton: 1 is the highest, and 0 is unset.


class Reply(Struct, frozen=True, array_like=True, gc=False, omit_defaults=True):
    """An outcome in the encoding that its job asked for. It can be sent any number of times.

    An error is the same for every transport: an HTTP status and `{"error": message}`.
    """

    status: int
    body: bytes
    json_bytes: int = 0  # If binary tensors follow the JSON, where they begin.


def error_body(message: str) -> bytes:
    return msgspec.json.encode({"error": message})


def error_reply(status: int, message: str) -> Reply:
    """Make the frequent ones once: a refusal must cost less than an answer."""
    return Reply(status, error_body(message))


def error_message(reply: Reply) -> str:
    return str(msgspec.json.decode(reply.body)["error"])


class Call(Protocol):
    """One inference request on any transport. Use it on the event loop only."""

    # Monotonic: when its first and its last byte reached this machine, and when that was read.
    began_ns: int
    received_ns: int
    read_ns: int
    body: bytes
    # HTTP headers or gRPC metadata, with names in lower case. Calls share them: do not write.
    headers: dict[bytes, bytes]
    # Set it to hear that the caller has gone. `answer` clears it, and is harmless after that.
    on_abandoned: Callable[[], None] | None

    @property
    def peer(self) -> str:
        """The caller's address, without its port."""

    def check(self, checker: "Checker") -> Checked:
        """Raises `BadRequest`, to be answered with `error_reply(error.status, str(error))`."""

    def answer(self, reply: Reply, marks: Marks | None = None) -> None:
        """Send the reply, once, with the request's id.

        `marks`, such as `{"fallback": True}`, become the response's `parameters`, and on HTTP
        also headers (`tailwatch-fallback: true`). A 429 or 503 gets `Retry-After`.
        """


class Served(Struct, frozen=True):
    name: str
    version: str
    signature: Signature | None  # None while it loads.
    ready: bool


class Catalog(Protocol):
    """The server, as the transports see it."""

    def served(self) -> list[Served]:
        """Every version of every model. A model's default version comes before its others."""

    def is_ready(self) -> bool: ...

    def infer(self, call: Call, model: str, version: str) -> None:
        """Answer the call, now or later. `version` is empty if the caller named none.

        For an unknown model or version, `find` raises the error to answer with.
        """


def find(catalog: Catalog, model: str, version: str) -> tuple[Served, Signature]:
    """Raises `BadRequest` with 404 for what is not there, or 503 for what is still loading."""
    everything = catalog.served()
    versions = [each for each in everything if each.name == model]
    if not versions:
        names = sorted({each.name for each in everything})
        raise BadRequest(f"There is no model {model!r}; this server has {names}.", 404)
    for each in versions:
        if each.signature is None and (version in ("", each.version) or not each.version):
            raise BadRequest("The model is loading.", 503)
        if each.signature and version in ("", each.version):
            return each, each.signature
    known = [each.version for each in versions]
    raise BadRequest(f"There is no version {version!r} of {model!r}, only {known}.", 404)
