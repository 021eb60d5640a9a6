"""What the hardware under a service did."""

from fastapi import APIRouter

from tailwatch import api
from tailwatch.conventions import NS_PER_S
from tailwatch_analyzer.api.context import Running
from tailwatch_analyzer.api.ranges import Range, step_for
from tailwatch_analyzer.diagnosis.placement import Replica
from tailwatch_analyzer.hardware import gauges_under
from tailwatch_analyzer.moments import at_ns
from tailwatch_store.queries.readings import replicas

router = APIRouter()


@router.get("/resources")
def resources(
    analyzer: Running, service: str, window: Range, environment: str | None = None
) -> list[api.MetricSeries]:
    """Readings of the service's replicas, and of the hosts and GPUs that they run on."""
    found = replicas(analyzer.telemetry, service, environment, window).to_pylist()
    running = {Replica(**{column: text or "" for column, text in row.items()}) for row in found}
    gauges = gauges_under(analyzer.telemetry, running, window, step_for(window) * NS_PER_S)
    return [
        api.MetricSeries(
            name=name,
            source=" ".join(filter(None, source)),
            times=[at_ns(time_ns) for time_ns in rows["time_ns"]],
            values=rows["value"].tolist(),
        )
        for (name, *source), rows in gauges.groupby(["name", "place", "device"])
    ]
