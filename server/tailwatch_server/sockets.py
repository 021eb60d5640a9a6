"""What the event loop does not do well enough with TCP sockets when it is busy."""

import asyncio
import logging
import socket
import struct
import sys
import time
from collections.abc import Callable
from functools import partial

from tailwatch.conventions import NS_PER_MS, NS_PER_S

ACCEPTS_PER_TURN = 256
ACCEPT_PAUSE_S = 0.1

_LAST_DATA_RECV = struct.Struct("=52xI")  # tcpi_last_data_recv of Linux's tcp_info, in ms.
_CLOCK_MONOTONIC_COARSE = 6

log = logging.getLogger("tailwatch")

if sys.platform == "linux":
    _TICK_NS = round(time.clock_getres(_CLOCK_MONOTONIC_COARSE) * NS_PER_S)

    def unread_ns(connection: socket.socket) -> int:
        """At least how long ago its latest data arrived. The kernel counts that in ticks."""
        info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _LAST_DATA_RECV.size)
        return max(0, int(_LAST_DATA_RECV.unpack(info)[0]) * NS_PER_MS - _TICK_NS)

else:

    def unread_ns(connection: socket.socket) -> int:
        return 0


async def accept(
    listener: socket.socket, protocol: Callable[[socket.socket, str], asyncio.Protocol]
) -> None:
    """Accept connections until cancelled, and then close the listener.

    The loop's own server takes one for each turn. Under load turns are long, clients open more
    connections because replies are late, and those would wait for seconds.
    """
    loop = asyncio.get_running_loop()
    waiting = asyncio.Event()
    listener.setblocking(False)

    async def adopt(connection: socket.socket, address: tuple[str, int]) -> None:
        try:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            made = partial(protocol, connection, address[0])
            # Cancelling this would close a connection that may already have brought a request.
            await asyncio.shield(loop.connect_accepted_socket(made, connection))
        except OSError:  # The client has gone already.
            connection.close()

    try:
        async with asyncio.TaskGroup() as adopting:
            starved = False
            while True:
                waiting.clear()
                loop.add_reader(listener.fileno(), waiting.set)
                await waiting.wait()
                loop.remove_reader(listener.fileno())
                try:
                    for _ in range(ACCEPTS_PER_TURN):
                        adopting.create_task(adopt(*listener.accept()))
                except (BlockingIOError, ConnectionError):
                    starved = False
                except OSError as error:
                    if not starved:
                        log.warning("Cannot accept connections: %s. Raise ulimit -n.", error)
                    starved = True
                    await asyncio.sleep(ACCEPT_PAUSE_S)
    finally:
        loop.remove_reader(listener.fileno())
        listener.close()
