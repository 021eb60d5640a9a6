"""What the replicas of one version are started with, and what they are called."""

from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from tailwatch.control import Resources
from tailwatch_server.replica import ReplicaSpec


@dataclass(frozen=True)
class Plan:
    """What stays the same for as long as a driver runs."""

    spec: ReplicaSpec
    resources: Resources
    replicas: int
    inherited: int  # Replicas that scaling on load had given to the version that it follows.
    instance: Callable[[str], str]  # From a name such as `replica-1` to its id.
    looked_up: list[str]
    remote_token: str | None

    def placed(self, index: int) -> ReplicaSpec:
        """Replicas take cores and GPUs in turn, and share them once they run out."""
        resources = self.resources
        cpus, threads, gpus = resources.cpus, resources.threads, resources.gpus
        turns = range(index * threads, (index + 1) * threads) if cpus else ()
        return replace(
            self.spec,
            threads=threads,
            cores=tuple(sorted({cpus[turn % len(cpus)] for turn in turns})),
            gpu=gpus[index % len(gpus)] if resources.device == "cuda" else None,
            memory_bytes=resources.memory_mb and resources.memory_mb << 20,
        )


def is_named(instance: str, *names: str) -> bool:
    """An instance goes by its whole id, or by the part after the slash."""
    return instance in names or instance.rpartition("/")[2] in names
