"""What the scheduler knows of one replica."""

from dataclasses import dataclass, field

from tailwatch.scheduling.breaker import Breaker
from tailwatch.scheduling.messages import FIRST_REMOTE, Phase, ReplicaStatus
from tailwatch.scheduling.pace import Form
from tailwatch.scheduling.queues import NEVER, Lane, Ticket


@dataclass(slots=True, eq=False)
class Replica:
    index: int
    node: int  # The slots of one remote node share it.
    phase: Phase = Phase.STARTING
    active: bool = False  # Whether it is offered work.
    isolated: bool = False
    drain_by_ns: int = NEVER
    comes_back: bool = False  # It drains for a restart, not for good.
    lane: Lane = field(default_factory=Lane)

    running: list[Ticket] = field(default_factory=list)
    values: int = 0
    started_ns: int = -1
    hedge_at_ns: int = NEVER
    # Each is the `running` of which that was found, so it ends with the batch.
    stalled_on: list[Ticket] | None = None
    frozen_on: list[Ticket] | None = None

    form: Form = field(default_factory=Form)
    breaker: Breaker = field(default_factory=Breaker)
    failed_in_a_row: int = 0
    slow_in_a_row: int = 0
    # Both are points in the count of requests served by all.
    rests_until: int = 0
    timed_at: int = 0

    batches: int = 0
    failed_batches: int = 0

    @property
    def is_local(self) -> bool:
        return self.index < FIRST_REMOTE

    @property
    def stalled(self) -> bool:
        return self.stalled_on is self.running

    @property
    def frozen(self) -> bool:
        return self.frozen_on is self.running

    @property
    def outstanding(self) -> int:
        return self.lane.length + len(self.running)

    def forget(self) -> None:
        """The next process under this number starts with a clean record."""
        self.form, self.breaker = Form(), Breaker()
        self.failed_in_a_row = self.slow_in_a_row = self.rests_until = 0

    def status(self) -> ReplicaStatus:
        return ReplicaStatus(
            self.index,
            self.phase,
            self.breaker.state,
            self.isolated,
            self.outstanding,
            self.form.slowness,
            self.batches,
            self.failed_batches,
            self.stalled,
        )
