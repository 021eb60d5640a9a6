"""The dashboard's addresses. Webhooks carry those of incidents, so they must not change."""

import re
from urllib.parse import parse_qs, urlencode

NOW = "/"

_INCIDENT = re.compile(r"/incidents/([0-9]{1,18})/?")  # 18 digits fit a 64-bit id.


def incident(incident_id: int) -> str:
    return f"/incidents/{incident_id}"


def incident_id_in(path: str) -> int | None:
    match = _INCIDENT.fullmatch(path)
    return int(match[1]) if match else None


def service(name: str, environment: str) -> str:
    return f"{NOW}?{urlencode({'service': name, 'environment': environment})}"


def service_in(url_query: str) -> tuple[str | None, str | None]:
    """The service and the environment that a query string names."""
    given = parse_qs(url_query.removeprefix("?"), keep_blank_values=True)
    first = {key: values[0] for key, values in given.items()}
    return first.get("service"), first.get("environment")
