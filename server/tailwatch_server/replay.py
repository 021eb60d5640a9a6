"""Sends a dead letter to the model again."""

import asyncio
import time
from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from tailwatch.control import Replayed
from tailwatch_server.checking import Checker
from tailwatch_server.deployment import Deployment
from tailwatch_server.forwarding import to_request
from tailwatch_server.protocol import Checked, Job, Marks, Reply, Signature, read_form
from tailwatch_server.rest import JSON_LENGTH, check_body


class ReplayCall:
    """A `Call` that asks for JSON, whatever the first caller asked for."""

    peer = "replay"

    def __init__(self, job: Job, signature: Signature) -> None:
        form = read_form(job.form)
        form = replace(form, outputs=tuple((index, False) for index, _ in form.outputs), grpc=False)
        self.body, headers = to_request(Job(msgspec.msgpack.encode(form), job.data), signature)
        self.headers = {name.encode(): value.encode() for name, value in headers.items()}
        self.began_ns = self.received_ns = self.read_ns = time.monotonic_ns()
        self.on_abandoned: Callable[[], None] | None = None
        self.outcome: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()

    def check(self, checker: Checker) -> Checked:
        return check_body(checker, self.body, self.headers.get(JSON_LENGTH))[0]

    def answer(self, reply: Reply, marks: Marks | None = None) -> None:
        if not self.outcome.done():
            self.outcome.set_result(reply)


async def replay(model: Deployment, letter_id: int) -> Replayed:
    """It goes to the versions that serve now, and leaves the queue if it is answered."""
    queue = model.ends.dead_letters
    letter = queue.letters.get(letter_id)
    if letter is None:
        return Replayed(id=letter_id, status=404, reply={"error": "There is no such dead letter."})
    if letter.payload is None:
        text = "Its payload was not kept. Set dead_letters.keep_payloads for later ones."
        return Replayed(id=letter_id, status=409, reply={"error": text})
    call = ReplayCall(*letter.payload)
    model.intake.infer("", None, True, call)
    reply = await call.outcome
    if reply.status == 200:
        queue.drop(letter_id)
    return Replayed(id=letter_id, status=reply.status, reply=msgspec.json.decode(reply.body))
