"""What on-call would have seen, read from the public API."""


class Pages:
    def __init__(self, get):
        self._get = get
        self._first = {}
        self._latest_s = {}

    def incidents(self, **query):
        reply = self._get("/api/v1/incidents", params={"limit": 1000} | query)
        return reply.raise_for_status().json()

    def note(self, now_s):
        """Keep each incident that has paged since the last call, as it is now."""
        for incident in self.incidents(limit=8):
            if incident["paged_at"] and incident["id"] not in self._first:
                self._first[incident["id"]] = {"paged_s": now_s, "first": _verdict(incident)}
                self._latest_s[incident["service"]] = now_s

    def since(self, service, from_s):
        return self._latest_s.get(service, 0) >= from_s

    def final(self):
        return [
            {"id": each["id"], "service": each["service"], "type": each.get("type", "latency")}
            | self._first[each["id"]]
            | {"final": _verdict(each), "pattern": (each["pattern"] or {}).get("id")}
            for each in reversed(self.incidents())
            if each["id"] in self._first
        ]


def _verdict(incident):
    causes = (incident["explanation"] or {}).get("causes", [])
    return {
        "summary": incident["summary"],
        "causes": [{key: each[key] for key in ("kind", "stage", "instance")} for each in causes],
    }
