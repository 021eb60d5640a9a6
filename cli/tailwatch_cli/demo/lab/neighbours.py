"""What a service meets on the network: a proxy before it, and a feature store behind it."""

import asyncio
import random
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass

import uvloop

LOOPBACK = "127.0.0.1"
FIRST_PACKET_BYTES = 200
FEATURES = b"HTTP/1.1 200 OK\r\ncontent-length: 10\r\n\r\n[0.5, 3.0]"

Reader = asyncio.StreamReader
Writer = asyncio.StreamWriter
Handler = Callable[[Reader, Writer], Awaitable[None]]


@dataclass
class Proxy:
    """With a delay, each request arrives in two packets, and the second is late.

    A server cannot see a delay before a request's first byte. Only a traced caller could.
    """

    upstream_port: int
    delay_ms: float = 0

    async def __call__(self, reader: Reader, writer: Writer) -> None:
        replies, upstream = await asyncio.open_connection(LOOPBACK, self.upstream_port)
        back = asyncio.create_task(self._answer(replies, writer))
        with closing(upstream):
            while data := await reader.read(1 << 16):
                if self.delay_ms:
                    upstream.write(data[:FIRST_PACKET_BYTES])
                    data = data[FIRST_PACKET_BYTES:]
                    await asyncio.sleep(_jittered_s(self.delay_ms))
                upstream.write(data)
        await back

    async def _answer(self, replies: Reader, writer: Writer) -> None:
        with closing(writer), suppress(OSError):
            while (data := await replies.read(1 << 16)) and not writer.is_closing():
                writer.write(data)


@dataclass
class FeatureStore:
    delay_ms: float

    async def __call__(self, reader: Reader, writer: Writer) -> None:
        while await reader.readuntil(b"\r\n\r\n"):
            await asyncio.sleep(_jittered_s(self.delay_ms))
            writer.write(FEATURES)


@contextmanager
def listening(handler: Handler) -> Iterator[int]:
    """Serve from a thread, and yield the port."""

    async def handle(reader: Reader, writer: Writer) -> None:
        # uvloop raises RuntimeError for a write to a peer that has gone.
        with closing(writer), suppress(OSError, EOFError, RuntimeError, asyncio.CancelledError):
            await handler(reader, writer)

    with (
        asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner,
        closing(runner.run(asyncio.start_server(handle, LOOPBACK, 0))) as server,
    ):
        loop = runner.get_loop()
        thread = threading.Thread(target=loop.run_forever, daemon=True)
        thread.start()
        try:
            yield server.sockets[0].getsockname()[1]
        finally:
            loop.call_soon_threadsafe(loop.stop)
            thread.join()


def _jittered_s(ms: float) -> float:
    return ms * random.uniform(0.5, 1.5) / 1000
