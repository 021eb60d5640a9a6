"""What the front tells the exporter. Times are on the monotonic clock."""

from msgspec import Struct

from tailwatch.network import address


class Identity(Struct, frozen=True):
    model: str
    host: str
    port: int

    def instance(self, replica: int | None) -> str:
        """The `service.instance.id` of a replica, or of the front. It outlasts a restart."""
        part = "front" if replica is None else f"replica-{replica + 1}"
        return f"{address(self.host, self.port)}/{part}"


class BatchRecord(Struct, array_like=True, gc=False):
    replica: int
    rows: int
    started_ns: int
    decoded_ns: int
    computed_ns: int


class Record(Struct, array_like=True, gc=False):
    began_ns: int
    received_ns: int
    ended_ns: int
    status: int
    failure: str | None
    queue_depth: int
    routing: str
    traceparent: bytes | None
    batch: BatchRecord | None


class Report(Struct):
    records: list[Record]
    # The chance that a request had of being among the records.
    kept_ratio: float
    model_version: str | None
    replica_pids: list[int | None]
