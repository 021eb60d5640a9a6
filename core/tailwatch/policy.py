"""What an operator can change on a running model server, and the control API's messages.

The server, the analyzer and the dashboard all validate against these classes.
"""

from enum import StrEnum

from pydantic import BaseModel, Field

STATE_PATH = "/control/v1/state"  # GET gives a ServerState.
POLICY_PATH = "/control/v1/policy"  # PUT a PolicyUpdate; gives a ServerState, or 409.


class Routing(StrEnum):
    ROUND_ROBIN = "round_robin"
    LEAST_OUTSTANDING = "least_outstanding"


class Batching(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    max_size: int = Field(32, ge=1, le=4096, description="Most rows in one model call.")
    max_wait_ms: float = Field(
        0, ge=0, le=10_000, description="Longest wait for a batch to fill. 0 never waits."
    )


class Policy(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    routing: Routing = Routing.LEAST_OUTSTANDING
    batching: Batching = Batching()
    deadline_ms: float = Field(
        10_000, gt=0, le=3_600_000, description="Deadline of a request that brings none."
    )
    max_queue: int = Field(4096, ge=1, le=1_000_000, description="Most requests waiting in all.")
    max_queue_bytes: int = Field(256 << 20, ge=1, description="Most bytes of their bodies.")


class PolicyUpdate(BaseModel, frozen=True, extra="forbid"):
    revision: int = Field(description="The revision that the caller last read.")
    policy: Policy


class ReplicaState(BaseModel, frozen=True):
    instance: str = Field(description="Its `service.instance.id` in telemetry.")
    pid: int | None
    ready: bool
    outstanding: int = Field(description="Requests queued for it or running on it.")


class ServerState(BaseModel, frozen=True):
    model: str
    revision: int
    policy: Policy
    replicas: list[ReplicaState]
    waiting: int = Field(0, description="Requests queued, for one replica or for any.")
