"""A replica process, and what it says to the front."""

import gc
import os
import resource
import socket
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from tailwatch.children import live_as_long_as_parent
from tailwatch.errors import UserError
from tailwatch_server.cores import take_turns_on_one_core
from tailwatch_server.protocol import Job, Reply, Signature
from tailwatch_server.workers import frame, keep_from_descendants, receive

THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


class ReplicaSpec(Struct, frozen=True):
    """All that it takes to start a replica. It can be pickled."""

    name: str
    # An ONNX file, a model.py (with any model.onnx beside it), or the folder that holds them.
    path: Path
    version: str | None = None  # None takes the one that the model declares, or else "1".
    gpu: int | None = None  # The CUDA device, among those that the server sees. None is the CPU.
    threads: int = 1
    cores: tuple[int, ...] = ()  # Empty for all.
    memory_bytes: int | None = None  # Of heap and stacks. A request that needs more fails alone.
    # Made-up batches of sizes up to this run before the replica is ready. 0 skips them.
    warm_up_rows: int = 32


class Ready(Struct, tag=True):
    signature: Signature


class Broken(Struct, tag=True):
    message: str


class Done(Struct, tag=True):
    """A reply for each job. Times are on the monotonic clock, which processes share."""

    replies: list[Reply]
    started_ns: int
    decoded_ns: int
    computed_ns: int
    # Durations: how much of the time from `decoded_ns` to `computed_ns` a model.py's steps took.
    preprocess_ns: int = 0
    postprocess_ns: int = 0


def run_replica(channel: socket.socket, spec: ReplicaSpec) -> None:
    """Send `Ready` or `Broken`, then a `Done` for each `list[Job]`, in order."""
    live_as_long_as_parent()
    keep_from_descendants(channel)
    with suppress(ConnectionError):
        try:
            _isolate(spec)
            # Only now: libraries read their thread limits as they load.
            from tailwatch_server.batches import Runner

            runner = Runner(spec)
            _limit_memory(spec)
        except UserError as error:
            channel.sendall(frame(Broken(str(error))))
            return
        gc.freeze()
        channel.sendall(frame(Ready(runner.signature)))
        for jobs in receive(channel, list[Job]):
            channel.sendall(frame(runner.run(jobs)))


def _isolate(spec: ReplicaSpec) -> None:
    os.environ.update(dict.fromkeys(THREAD_VARIABLES, str(spec.threads)))
    take_turns_on_one_core()  # Before pinning, while it has the cores of the front.
    if spec.cores:
        if not hasattr(os, "sched_setaffinity"):
            raise UserError("This system cannot pin a process to cores. Remove that setting.")
        with suppress(OSError, OverflowError, ValueError):
            os.sched_setaffinity(0, spec.cores)
        # The kernel silently leaves out cores that it does not have.
        if os.sched_getaffinity(0) != set(spec.cores):
            raise UserError(
                f"Cannot pin {spec.name!r} to the cores {list(spec.cores)}. Choose among the "
                f"{os.cpu_count()} that this machine has, from 0, and that the server may use."
            )
    if spec.gpu is not None:
        # The replica sees its own GPU alone, as device 0, whatever library the model uses.
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        devices = [str(spec.gpu)] if visible is None else visible.split(",")[spec.gpu :]
        if not devices or not devices[0]:
            raise UserError(f"There is no GPU {spec.gpu} in CUDA_VISIBLE_DEVICES={visible}.")
        os.environ["CUDA_VISIBLE_DEVICES"] = devices[0]


def _limit_memory(spec: ReplicaSpec) -> None:
    """Set after loading: libraries abort, and say nothing, when they cannot get their first."""
    if spec.memory_bytes is None:
        return
    import psutil

    memory = psutil.Process().memory_info()
    if not hasattr(memory, "data"):
        raise UserError("This system cannot limit a process's memory. Remove that setting.")
    if memory.data >= spec.memory_bytes:
        raise UserError(
            f"{spec.name!r} takes {memory.data >> 20} MiB once loaded, but its limit is "
            f"{spec.memory_bytes >> 20} MiB. Raise the limit."
        )
    _, hard = resource.getrlimit(resource.RLIMIT_DATA)
    soft = spec.memory_bytes if hard == resource.RLIM_INFINITY else min(hard, spec.memory_bytes)
    resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))
