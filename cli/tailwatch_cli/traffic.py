"""Open-loop load: requests leave on a schedule, whatever the server does.

Latency counts from the scheduled time, so a stall is charged to every request that it delays. A
generator that waited for each reply would send less during a stall, and hide it.
"""

import errno
import gc
import itertools
import math
import random
import select
import selectors
import socket
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import httptools
import httpx

from tailwatch.errors import UserError

# Outcomes that are not HTTP statuses.
TIMED_OUT = -1
BROKEN = -2  # The connection was refused or lost.
FALLBACK = -3  # A 200 that the model did not give.

FALLBACK_HEADER = b"\r\ntailwatch-fallback:"
MAX_CONNECTIONS = 200  # By default. Within the smallest common limit on open files, 256.
SENDS_IN_A_ROW = 64  # Then replies are read, so that catching up does not add to their latency.
SPIN_S = 0.00006  # A sleep overshoots by about this much.
ACCEPT_S = 0.0002  # About what a server needs to take a connection.
LAG_S = 0.005  # A request that leaves this late, with a connection free, is the generator's fault.
MAX_REQUESTS = 5_000_000  # Of one `measure`.


class Sample(NamedTuple):
    scheduled_s: float  # From the start of the run.
    latency_ms: float
    status: int


@dataclass(frozen=True)
class Load:
    started_unix_s: float
    samples: list[Sample]  # In the order of the schedule.
    lagged_ratio: float = 0  # The share of the whole run that the generator itself sent late.

    def between(self, from_s: float, to_s: float = math.inf) -> "Load":
        return replace(self, samples=[s for s in self.samples if from_s <= s.scheduled_s < to_s])

    @property
    def generator_limited(self) -> bool:
        """Whether the generator fell so far behind that p99 says more of it than of the server."""
        return self.lagged_ratio > 0.01

    def answered_within(self, limit_ms: float) -> int:
        return sum(s.status == 200 and s.latency_ms <= limit_ms for s in self.samples)

    @property
    def answered_ratio(self) -> float:
        return sum(sample.status == 200 for sample in self.samples) / len(self.samples)

    def percentile_ms(self, percentile: float) -> float:
        """By nearest rank. A request with no answer counts as infinitely slow."""
        ordered = sorted(s.latency_ms if s.status == 200 else math.inf for s in self.samples)
        return ordered[max(0, math.ceil(percentile * len(ordered) / 100) - 1)]


def poisson(rate_per_s: float, duration_s: float, seed: int = 0) -> Iterator[float]:
    """Arrival times in seconds from the start."""
    if not (0 < rate_per_s < math.inf and 0 < duration_s < math.inf):
        raise UserError("The rate and the duration must be finite and above 0.")
    gaps = map(random.Random(seed).expovariate, itertools.repeat(rate_per_s))
    return itertools.takewhile(lambda at_s: at_s < duration_s, itertools.accumulate(gaps))


def measure(
    url: str,
    bodies: Sequence[bytes],
    arrivals_s: Iterable[float],
    timeout_s: float = 5,
    connections: int = MAX_CONNECTIONS,
    open_ahead: int = 0,
) -> Load:
    """POST the bodies in turn at the given times, and return what became of each request."""
    schedule = sorted(itertools.islice(arrivals_s, MAX_REQUESTS + 1))
    if not 0 < len(schedule) <= MAX_REQUESTS:
        raise UserError(f"A run has 1 to {MAX_REQUESTS} requests. Change the rate or the duration.")
    generator = Generator(url, bodies, timeout_s, connections)
    generator.open_ahead(open_ahead)
    gc.disable()  # A collection over the samples would pass for a stall of the server.
    try:
        started_unix_s, samples = time.time(), sorted(generator.run(schedule))
    finally:
        gc.enable()
    return Load(started_unix_s, samples, generator.lagged / len(samples))


def sustain(
    url: str, bodies: Sequence[bytes], rate_per_s: float, duration_s: float = 86_400, seed: int = 0
) -> None:
    """Send Poisson traffic and keep nothing: a target for `start_child`."""
    deque(Generator(url, bodies).run(poisson(rate_per_s, duration_s, seed)), maxlen=0)


class Connection:
    """Keep-alive, with at most one request in flight."""

    def __init__(self, family: int) -> None:
        self.socket = socket.socket(family)
        self.socket.setblocking(False)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.parser = httptools.HttpResponseParser(self)
        self.unsent = b""
        self.writing = False  # Whether the selector waits for room to send.
        self.head = b""  # The first part of a reply that comes in several.
        self.status = 0
        self.reusable = True

    def on_message_complete(self) -> None:
        self.status = self.parser.get_status_code()
        self.reusable = self.parser.should_keep_alive()


class Generator:
    """One run, on a bare selector: an event loop's timers are a millisecond coarse."""

    def __init__(
        self,
        url: str,
        bodies: Sequence[bytes] | Callable[[], bytes],
        timeout_s: float = 5,
        connections: int = MAX_CONNECTIONS,
    ) -> None:
        if not bodies:
            raise UserError("There is no request body to send. Give at least one.")
        try:
            target = httpx.URL(url)
            if target.scheme != "http":
                raise httpx.InvalidURL("it must begin with http://")
            found = socket.getaddrinfo(target.host, target.port or 80, type=socket.SOCK_STREAM)
        except (httpx.InvalidURL, OSError) as error:
            raise UserError(f"Cannot send to {url}: {error}. Check the URL.") from None
        # IPv4 first: `localhost` has both kinds of address, and servers default to that one.
        first = min(found, key=lambda entry: entry[0])
        self._family, self._address = first[0], first[4]
        head = b"POST %b HTTP/1.1\r\nhost: %b\r\n" % (target.raw_path, target.netloc)
        head += b"content-type: application/json\r\n"
        requests = (
            b"%bcontent-length: %d\r\n\r\n%b" % (head, len(body), body)
            for body in (iter(bodies, None) if callable(bodies) else bodies)
        )
        self._requests = requests if callable(bodies) else itertools.cycle(list(requests))
        self.lagged = 0
        self._timeout_s, self._connections = timeout_s, max(1, connections)
        self._selector = selectors.DefaultSelector()
        self._idle: list[Connection] = []
        self._busy: OrderedDict[Connection, float] = OrderedDict()  # To scheduled times, in order.
        self._ended: list[Sample] = []
        self._started_s = 0.0

    def open_ahead(self, count: int) -> None:
        """As a client's pool is, so that a run does not begin with a storm of new connections."""
        for _ in range(min(count, self._connections)):
            self._idle.append(self._connect())
            time.sleep(ACCEPT_S)

    def run(self, arrivals_s: Iterable[float]) -> Iterator[Sample]:
        """Yield each request as it ends. Arrival times must not go back."""
        schedule, busy, most = iter(arrivals_s), self._busy, self._connections
        due_s = next(schedule, math.inf)
        blocked_s = 0.0  # When every connection was last busy.
        self._started_s = started_s = time.monotonic()
        try:
            while due_s < math.inf or busy:
                now_s = time.monotonic() - started_s
                while busy and busy[oldest := next(iter(busy))] <= now_s - self._timeout_s:
                    self._end(oldest, TIMED_OUT, close=True)
                # With every connection busy the schedule falls behind, and the latencies say so.
                for _ in range(min(SENDS_IN_A_ROW, most - len(busy))):
                    if due_s > now_s:
                        break
                    self.lagged += now_s - max(due_s, blocked_s) > LAG_S
                    self._send(due_s, now_s)
                    due_s = next(schedule, math.inf)
                full = len(busy) >= most
                wake_s = math.inf if full else due_s
                if busy:
                    wake_s = min(wake_s, next(iter(busy.values())) + self._timeout_s)
                if wake_s < math.inf:
                    self._poll(started_s + wake_s)
                if full:
                    blocked_s = time.monotonic() - started_s
                yield from self._ended
                self._ended.clear()
        finally:
            for connection in (*self._idle, *busy):
                connection.socket.close()
            self._selector.close()

    def _poll(self, until_s: float) -> None:
        if (wait_s := until_s - time.monotonic()) > SPIN_S:
            # epoll rounds a wait up to a millisecond; select on the epoll object does not.
            select.select([self._selector], [], [], wait_s - SPIN_S)
        for key, events in self._selector.select(0):
            if events & selectors.EVENT_READ:
                self._read(key.data)
            else:
                self._write(key.data)

    def _send(self, due_s: float, now_s: float) -> None:
        if now_s - due_s >= self._timeout_s:
            self._ended.append(Sample(due_s, (now_s - due_s) * 1000, TIMED_OUT))
            return
        connection = self._idle.pop() if self._idle else self._connect()
        self._busy[connection] = due_s
        connection.status, connection.unsent, connection.head = 0, next(self._requests), b""
        self._write(connection)

    def _connect(self) -> Connection:
        try:
            connection = Connection(self._family)
        except OSError as error:
            raise UserError(
                f"Cannot open {self._connections} connections: {error.strerror}. "
                "Ask for fewer, or raise `ulimit -n`."
            ) from None
        connection.socket.connect_ex(self._address)  # A failure shows in the write.
        self._selector.register(connection.socket, selectors.EVENT_READ, connection)
        return connection

    def _write(self, connection: Connection) -> None:
        try:
            connection.unsent = connection.unsent[connection.socket.send(connection.unsent) :]
        except OSError as error:
            if error.errno not in (errno.EAGAIN, errno.ENOTCONN):  # Full, or still connecting.
                self._end(connection, BROKEN, close=True)
                return
        if connection.writing != bool(connection.unsent):
            connection.writing = not connection.writing
            events = selectors.EVENT_READ | selectors.EVENT_WRITE * connection.writing
            self._selector.modify(connection.socket, events, connection)

    def _read(self, connection: Connection) -> None:
        try:
            data = connection.socket.recv(1 << 16)
            connection.parser.feed_data(data)
        except (OSError, httptools.HttpParserError, httptools.HttpParserUpgrade):
            data = b""
        if connection not in self._busy:
            self._idle.remove(connection)
            self._close(connection)
        elif not data:
            self._end(connection, BROKEN, close=True)
        elif (status := connection.status) >= 200:
            # Searched for, since a callback for each header would halve the highest rate.
            if status == 200 and FALLBACK_HEADER in (connection.head or data):
                status = FALLBACK
            self._end(connection, status, close=connection.writing or not connection.reusable)
        else:
            connection.head = connection.head or data

    def _end(self, connection: Connection, status: int, *, close: bool) -> None:
        due_s = self._busy.pop(connection)
        latency_ms = (time.monotonic() - self._started_s - due_s) * 1000
        self._ended.append(Sample(due_s, latency_ms, status))
        if close:
            self._close(connection)
        else:
            self._idle.append(connection)

    def _close(self, connection: Connection) -> None:
        self._selector.unregister(connection.socket)
        connection.socket.close()
