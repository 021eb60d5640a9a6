"""What the scraper stores about its own work, and what ties a reading to a host or a GPU."""

from enum import StrEnum

SCOPE = "tailwatch.scrape"


class Health(StrEnum):
    """Gauges of each target. Where one reads 0, its attribute `error` says why."""

    UP = "up"
    DURATION = "scrape_duration_seconds"
    SERIES = "scrape_samples_scraped"
    IMPOSSIBLE = "scrape_impossible_points_total"
    DISCOVERY_UP = "scrape_discovery_up"  # Of a whole `[[scrape]]` table.


class Key(StrEnum):
    # Of a resource: other names of its host.
    ADDRESS = "server.address"
    PEER = "network.peer.address"
    HOST_NAME = "host.name"

    # Of a GPU's point.
    GPU = "hw.id"
    GPU_UUID = "hw.gpu.uuid"
    GPU_INDEX = "hw.gpu.index"
    OWNER = "k8s.pod.name"
    OWNER_NAMESPACE = "k8s.namespace.name"
