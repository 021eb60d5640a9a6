"""A bound on the request bodies that one receiver has in memory."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tailwatch.config import Collector
from tailwatch.errors import Unavailable
from tailwatch_collector.otlp.errors import TooLarge

BODIES_HELD = 4  # Bodies in memory may add up to this many of the largest size.
READ_TIMEOUT_S = 60  # Twice what an OpenTelemetry Collector waits for its reply.


class Bodies:
    def __init__(self, limits: Collector) -> None:
        self.max_bytes = limits.max_body_bytes
        self._free_bytes = max(BODIES_HELD * limits.max_body_bytes, limits.max_queue_bytes)

    @contextmanager
    def room(self) -> Iterator[Callable[[int], None]]:
        """Gives a function to call with the body's size, each time that it changes."""
        held_bytes = 0

        def hold(size_bytes: int) -> None:
            nonlocal held_bytes
            if size_bytes > self.max_bytes:
                raise TooLarge(
                    f"The body is over {self.max_bytes} bytes, once inflated. "
                    "Send smaller batches, or raise collector.max_body_bytes."
                )
            if size_bytes - held_bytes > self._free_bytes:
                raise Unavailable("Too many large exports are arriving at once. Try again.")
            self._free_bytes -= size_bytes - held_bytes
            held_bytes = size_bytes

        try:
            yield hold
        except TimeoutError:
            raise Unavailable(
                f"The body did not arrive in {READ_TIMEOUT_S} s. Try again."
            ) from None
        finally:
            self._free_bytes += held_bytes
