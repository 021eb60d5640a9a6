"""What the front tells the exporter."""

from msgspec import Struct

from tailwatch.network import address
from tailwatch_server.telemetry.facts import Record, ReplicaStatus

FRONT = "front"


class Node(Struct, frozen=True):
    host: str
    port: int

    def instance(self, name: str) -> str:
        return f"{address(self.host, self.port)}/{name}"


class Rows(Struct, array_like=True):
    """Columns of the replay record, as 64-bit integers in its order, on the monotonic clock."""

    names: list[str]
    arrivals: bytes
    batches: bytes


class Report(Struct, array_like=True):
    model: str
    policy: str  # As JSON.
    routing: str
    deadline_ns: int
    waiting: int
    replicas: list[ReplicaStatus]
    # Sampled requests, in groups, each with the chance that its members had of being here.
    sampled: list[tuple[list[Record], float]]
    rows: Rows | None
    after_loss: bool  # Whether rows before these were dropped, or the record was off.
