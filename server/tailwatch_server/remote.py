"""Another `tailwatch serve` node as replicas. Each of its slots runs one batch at a time.

A request is forwarded at most once, so there can be no loop: it carries the header `FORWARDED`,
which a node with remotes of its own refuses, in health checks too.
"""

import asyncio
import logging
import time
from typing import TYPE_CHECKING
from urllib.parse import quote

import aiohttp
import msgspec
from pydantic import HttpUrl

from tailwatch.scheduling.messages import ReplicaDown, ReplicaUp, RunBatch
from tailwatch_server.forwarding import from_response, to_request
from tailwatch_server.pending import FORWARDED, Pending
from tailwatch_server.protocol import Reply, Signature, TensorSpec
from tailwatch_server.replica import Done

if TYPE_CHECKING:
    from tailwatch_server.driver import Driver

CHECK_EVERY_S = 1
CHECK_TIMEOUT_S = 2
MAX_REPLY_BYTES = 256 << 20
# These are about the request. Any other is about the node, and another replica may do better.
VERDICTS = {200, 400, 500, 504}

log = logging.getLogger("tailwatch")


class Unfit(Exception):
    """The node answers, but cannot take this work now."""


FAULTS = (Unfit, aiohttp.ClientError, OSError)


class _Metadata(msgspec.Struct):
    inputs: list[TensorSpec]
    outputs: list[TensorSpec]


class RemoteNode:
    def __init__(self, driver: "Driver", url: HttpUrl, instance: str, indexes: range) -> None:
        self.driver, self.instance = driver, instance
        self.slots = [Slot(self, index) for index in indexes]
        model, version = quote(driver.plan.spec.name, safe=""), driver.version
        self._url = f"{str(url).rstrip('/')}/v2/models/{model}/versions/{version}"
        self._problem: str | None = None  # Empty while it is up.

    async def keep_running(self) -> None:
        token = self.driver.plan.remote_token
        headers = {FORWARDED.decode(): "1"} | (
            {"authorization": f"Bearer {token}"} if token else {}
        )
        async with aiohttp.ClientSession(
            headers=headers,
            connector=aiohttp.TCPConnector(limit=0),  # The slots bound it, and a check never waits.
            timeout=aiohttp.ClientTimeout(sock_connect=CHECK_TIMEOUT_S),
            auto_decompress=False,
            skip_auto_headers=["accept-encoding"],
        ) as self._http:
            try:
                await self.driver.loaded.wait()
                while signature := self.driver.signature:
                    await self._check(signature)
                    await asyncio.sleep(CHECK_EVERY_S)
            finally:
                for slot in self.slots:
                    slot.restart()

    async def ask(self, request: Pending, signature: Signature) -> Reply:
        checked = request.checked
        since_ns = request.call.received_ns if request.call else request.arrived_ns
        left_ns = since_ns + self.driver.timeout_ns(checked) - time.monotonic_ns()
        parameters = {"timeout": max(1, left_ns // 1000), "priority": checked.priority}
        body, headers = to_request(checked.job, signature, parameters)
        url = f"{self._url}/infer"
        async with self._http.post(url, data=body, headers=headers, allow_redirects=False) as reply:
            content = await _read(reply, VERDICTS)
            return from_response(checked.job, reply.status, reply.headers, content)

    def lose(self, error: Exception) -> None:
        """Its work moves to other replicas, and it gets no more until it passes a check."""
        problem = str(error) or "it does not answer"
        if not self._problem:
            log.warning("%s is out of use: %s", self._url, problem)
        self._problem = problem
        for slot in self.slots:
            slot.restart()
            self.driver.post(ReplicaDown(slot.index))
        self.driver.flush()

    async def _check(self, signature: Signature) -> None:
        try:
            async with asyncio.timeout(CHECK_TIMEOUT_S):
                await self._get(f"{self._url}/ready")
                theirs = msgspec.json.decode(await self._get(self._url), type=_Metadata)
            if (theirs.inputs, theirs.outputs) != (signature.inputs, signature.outputs):
                raise Unfit("its model has other inputs or outputs")
        except (*FAULTS, msgspec.DecodeError) as error:
            self.lose(error)
            return
        if self._problem != "":
            log.info("%s is in use.", self._url)
        self._problem = ""
        for slot in self.slots:
            if slot.index in self.driver.replicas and not self.driver.scheduler.is_up(slot.index):
                self.driver.post(ReplicaUp(slot.index))
        self.driver.flush()

    async def _get(self, url: str) -> bytes:
        async with self._http.get(url, allow_redirects=False) as reply:
            return await _read(reply, {200})


class Slot:
    pid = start_up_s = None

    def __init__(self, node: RemoteNode, index: int) -> None:
        self.index, self.instance = index, node.instance
        self._node = node
        self._task: asyncio.Task[None] | None = None

    def run(self, batch: RunBatch, requests: list[Pending]) -> None:
        self._task = asyncio.create_task(self._run(batch, requests, time.monotonic_ns()))

    def restart(self) -> None:
        if self._task:
            self._task.cancel()

    stop = restart

    async def _run(self, batch: RunBatch, requests: list[Pending], sent_ns: int) -> None:
        node, driver = self._node, self._node.driver
        assert driver.signature
        # One call for each request. They arrive together, so the node batches them again.
        asks = [asyncio.create_task(node.ask(request, driver.signature)) for request in requests]
        try:
            replies = await asyncio.gather(*asks)
        except FAULTS as error:
            node.lose(error)
            return
        finally:
            for ask in asks:
                ask.cancel()
        done = Done(replies, sent_ns, sent_ns, time.monotonic_ns())
        values = sum(request.checked.values for request in requests)
        driver.finish(batch, self.instance, values, sent_ns, done)


async def _read(reply: aiohttp.ClientResponse, expected: set[int]) -> bytes:
    if reply.content_length is None or reply.content_length > MAX_REPLY_BYTES:
        raise Unfit(f"its reply has no length, or one over {MAX_REPLY_BYTES} bytes")
    content = await reply.read()
    if reply.status not in expected:
        raise Unfit(f"it answered {reply.status}: {content[:200].decode(errors='replace')!r}")
    return content
