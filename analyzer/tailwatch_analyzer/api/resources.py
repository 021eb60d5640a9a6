"""What the hardware under a service did."""

from fastapi import APIRouter

from tailwatch import api
from tailwatch.conventions import NS_PER_S
from tailwatch_analyzer.api.context import Running
from tailwatch_analyzer.api.ranges import Range, step_for
from tailwatch_analyzer.diagnosis.resources import OF_HOSTS, OF_REPLICAS
from tailwatch_analyzer.moments import at_ns
from tailwatch_store.queries.readings import hosts, readings

router = APIRouter()


@router.get("/resources")
def resources(
    analyzer: Running, service: str, window: Range, environment: str | None = None
) -> list[api.MetricSeries]:
    """CPU, memory, run-queue and GPU readings of the service's replicas and hosts."""
    names = hosts(analyzer.telemetry, service, environment, window)
    found = readings(
        analyzer.telemetry,
        window,
        step_for(window) * NS_PER_S,
        environment,
        [service],
        OF_REPLICAS,
        names,
        OF_HOSTS,
    )
    return [
        api.MetricSeries(
            name=name,
            source=" ".join(filter(None, source)),
            times=[at_ns(time_ns) for time_ns in rows["time_ns"]],
            values=rows["value"].tolist(),
        )
        for (name, *source), rows in found.to_pandas().groupby(["name", "place", "device"])
    ]
