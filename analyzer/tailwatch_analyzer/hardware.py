"""Reads the gauges that bear on some replicas: their own, their hosts' and their GPUs'."""

from collections.abc import Collection
from typing import Any

import orjson
import pandas as pd
import pyarrow as pa

from tailwatch.conventions import Metric
from tailwatch.scraping import Key
from tailwatch_analyzer.diagnosis.placement import Placement, Replica, Source
from tailwatch_store.queries import Telemetry, Window
from tailwatch_store.queries.readings import CPU_TIME, cpu_use, readings, sources

# Any sender may pass on a driver's "no value", which is a huge number. Shares get some slack,
# since they are measured on two clocks.
SHARES = (
    Metric.HOST_CPU,
    Metric.HOST_MEMORY,
    Metric.HOST_STEAL,
    Metric.HOST_CPU_PRESSURE,
    Metric.HOST_MEMORY_PRESSURE,
    Metric.HOST_IO_PRESSURE,
    Metric.GPU,
    Metric.GPU_MEMORY,
    Metric.GPU_MEMORY_ACTIVITY,
    Metric.GPU_THROTTLED,
    Metric.CONTAINER_THROTTLED,
    Metric.REPLICA_KV_CACHE,
    Metric.REPLICA_LOCK_WAIT,
    Metric.REPLICA_DISK_WAIT,
    Metric.REPLICA_STOPPED,
    Metric.REPLICA_READY,
)
CEILINGS: dict[str, float] = {
    **dict.fromkeys(Metric, 1e9),
    **dict.fromkeys(SHARES, 1.1),
    Metric.HOST_MEMORY_BANDWIDTH: 1e14,
    Metric.HOST_MEMORY_SPEED: 1e14,
    Metric.REPLICA_MEMORY: 1e15,
    Metric.GPU_CLOCK: 6e10,
    Metric.GPU_POWER: 1e4,
    Metric.GPU_TEMPERATURE: 200,
}
# A use that is split by state adds up to 1, so only the total will do.
SPLITS = ("state", "cpu.mode", "system.memory.state", "system.cpu.state")


def gauges_under(
    telemetry: Telemetry, replicas: Collection[Replica], window: Window, step_ns: int
) -> pd.DataFrame:
    """Means for each step, in order of time.

    The columns are name, place (a replica or a host), device, replicas (pairs of service and
    instance), time_ns and value.
    """
    found = map(_source, sources(telemetry, window, [*Metric, CPU_TIME]).to_pylist())
    whole = [each for each in found if not any(map(each.says, SPLITS))]
    users = Placement(whole, replicas).users()
    about = pd.DataFrame(
        [_about(source, served) for source, served in users.items()],
        columns=["id", "name", "place", "device", "replicas"],
    ).astype({"id": "uint64", "name": str, "place": str, "device": str})

    is_time = about["name"] == CPU_TIME
    has_total = about["place"].isin(about[about["name"] == Metric.HOST_CPU]["place"])
    parts = [readings(telemetry, window, step_ns, about[~is_time]["id"].tolist(), CEILINGS)]
    if timed := about[is_time & ~has_total]["id"].tolist():
        parts.append(cpu_use(telemetry, window, step_ns, timed))
    about.loc[is_time, "name"] = str(Metric.HOST_CPU)

    # Series that end up under one name, such as a host's cores or two senders, are averaged.
    line = ["name", "place", "device"]
    serves = about.groupby(line)["replicas"].agg(lambda sets: frozenset().union(*sets))
    rows = pa.concat_tables(parts).to_pandas().merge(about, on="id")
    steps = rows.groupby([*line, (rows["time_ns"] // step_ns).rename("step")])
    means = steps.agg(time_ns=("time_ns", "max"), value=("value", "mean")).reset_index()
    return means.merge(serves.reset_index(), on=line).sort_values("time_ns").drop(columns="step")


def _source(row: dict[str, Any]) -> Source:
    resource, attributes = (
        orjson.loads(row.pop(key) or "{}") for key in ("resource", "attributes")
    )
    aliases = [resource.get(key) for key in (Key.HOST_NAME, Key.ADDRESS, Key.PEER)]
    return Source(
        id=row.pop("id"),
        **{column: text or "" for column, text in row.items()},
        aliases=frozenset(alias for alias in aliases if isinstance(alias, str) and alias),
        attributes={key: str(value) for key, value in attributes.items()},
    )


def _about(source: Source, served: list[Replica]) -> tuple[object, ...]:
    if source.of_host:
        place = served[0].host  # As the requests name it.
    else:
        place = source.host if source.of_gpu else served[0].instance
    pairs = frozenset((each.service, each.instance) for each in served)
    return source.id, str(source.name), place, source.device, pairs
