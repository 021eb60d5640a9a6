"""Listening addresses."""

import errno
import ipaddress
import socket
from functools import lru_cache

from tailwatch.errors import UserError


@lru_cache(maxsize=64)  # Every request asks, and parsing an address is slow.
def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def local_url(host: str, port: int, *, tls: bool = False) -> str:
    """The URL at which this machine reaches a server that listens on `host`."""
    reachable = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"{'https' if tls else 'http'}://{address(reachable, port)}"


def listen(host: str, port: int, option: str) -> socket.socket:
    """Open a listening socket. `option` is the flag that chooses the port."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        reason = {
            errno.EADDRINUSE: f"the port is in use. Free it, or choose another with {option}",
            errno.EACCES: f"the port needs privileges. Choose one above 1023 with {option}",
        }.get(error.errno or 0, "this machine has no such address. Choose another with --host")
        raise UserError(f"Cannot listen on {address(host, port)}: {reason}.") from None
