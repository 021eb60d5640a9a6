"""Accepts connections faster than the event loop's own server does when it is busy."""

import asyncio
import logging
import socket
from collections.abc import Callable

ACCEPTS_PER_TURN = 256
ACCEPT_PAUSE_S = 0.1

log = logging.getLogger("tailwatch")


async def accept(listener: socket.socket, adopt: Callable[[socket.socket, str], None]) -> None:
    """Give each connection and its peer's address to `adopt`. Cancelling closes the listener.

    The loop's own server takes one for each turn. Under load turns are long, clients open more
    connections because replies are late, and those would wait for seconds.
    """
    loop = asyncio.get_running_loop()
    starved = asyncio.Event()
    warned = False

    def take() -> None:
        nonlocal warned
        try:
            for _ in range(ACCEPTS_PER_TURN):
                connection, address = listener.accept()
                try:
                    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    adopt(connection, address[0])
                except OSError:  # The client has gone already.
                    connection.close()
        except (BlockingIOError, ConnectionError):
            warned = False
        except OSError as error:
            if not warned:
                log.warning("Cannot accept connections: %s. Raise ulimit -n.", error)
            warned = True
            starved.set()

    listener.setblocking(False)
    try:
        while True:
            loop.add_reader(listener.fileno(), take)
            await starved.wait()
            loop.remove_reader(listener.fileno())
            await asyncio.sleep(ACCEPT_PAUSE_S)
            starved.clear()
    finally:
        loop.remove_reader(listener.fileno())
        listener.close()
