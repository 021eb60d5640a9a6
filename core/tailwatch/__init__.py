"""Find, explain and fix latency spikes in real-time ML inference."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tailwatch.analysts import connect, refresh
    from tailwatch.client import Client

__all__ = ["Client", "connect", "refresh"]

# Loaded on first use: every process imports this package, and few need DuckDB or httpx.
_HOMES = {
    "Client": "tailwatch.client",
    "connect": "tailwatch.analysts",
    "refresh": "tailwatch.analysts",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tailwatch' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
