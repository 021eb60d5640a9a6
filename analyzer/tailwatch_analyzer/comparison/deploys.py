"""Stores deploy markers: those that a pipeline posts, and those that telemetry shows.

One deploy is often told by both, and then has one marker.
"""

from collections import defaultdict
from datetime import datetime, timedelta

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from tailwatch import api
from tailwatch.conventions import NS_PER_S
from tailwatch_analyzer.comparison.versions import History, Marker, Sighting
from tailwatch_analyzer.moments import at_second
from tailwatch_store.control import deploys
from tailwatch_store.control.database import Control
from tailwatch_store.control.deploys import ModelKey
from tailwatch_store.control.models import Deploy
from tailwatch_store.control.records import Records

SAME_DEPLOY = timedelta(minutes=30)  # A pipeline posts at either end of a rollout.
SAVE_EVERY_S = 60  # A change is saved at once. This is only how far each stint has got.


class VersionWatch:
    def __init__(self, control: Control) -> None:
        self._control = control
        with control.read() as records:
            saved = deploys.version_histories(records)
        self._histories = {key: msgspec.convert(state, History) for key, state in saved.items()}
        self._markers = {key: history.markers() for key, history in self._histories.items()}
        self._unsaved: set[ModelKey] = set()
        self._saved_s = 0.0

    def observe(self, requests: pa.Table, now_s: float) -> None:
        """Rows of `requests` under full names, in any order. Seeing one twice does no harm."""
        changed = {}
        for key, seconds in _sightings(requests).items():
            history = self._histories.setdefault(key, History())
            outline = history.outline
            for second, sightings in seconds.items():
                history.see(second, sightings)
            self._unsaved.add(key)
            if history.outline != outline:
                changed[key] = history.markers()
        is_due = not 0 <= now_s - self._saved_s < SAVE_EVERY_S
        if saved := set(self._unsaved if is_due else changed):
            with self._control.write() as records:
                for key, markers in changed.items():
                    _store(records, key, self._markers.get(key, {}), markers)
                    self._histories[key].forget_the_oldest()
                    self._markers[key] = self._histories[key].markers()
                states = {key: msgspec.to_builtins(self._histories[key]) for key in saved}
                deploys.save_version_histories(records, states)
            self._unsaved -= saved
            self._saved_s = now_s if is_due else self._saved_s


def post(records: Records, new: api.NewDeploy, environment: str, at: datetime, by: str) -> Deploy:
    """A retry, or word of a deploy that telemetry has shown, fills in the marker that is there."""
    near = _near(records, environment, new.service, at)
    same = [each for each in near[:1] if each.version == new.version]
    if same and (same[0].source == "telemetry" or same[0].description == new.description):
        deploy = same[0]
    else:
        deploy = Deploy(environment=environment, service=new.service, version=new.version, at=at)
    deploy.source, deploy.description, deploy.actor = "api", new.description, by
    deploy.rollback = new.rollback or bool(deploy.rollback)
    return records.add(deploy)


def _sightings(requests: pa.Table) -> dict[ModelKey, dict[int, dict[str, Sighting]]]:
    keys = ["environment", "service", "model", "second", "model_version"]
    rows = requests.select([*keys[:3], "model_version", "start_ns"])
    rows = rows.filter(pc.field("model_version") != "")
    rows = rows.append_column("second", pc.divide(rows["start_ns"], NS_PER_S))
    figures = [("start_ns", each) for each in ("min", "max", "count")]
    tally = rows.group_by(keys, use_threads=False).aggregate(figures).sort_by("second")
    found: dict[ModelKey, dict[int, dict[str, Sighting]]] = defaultdict(lambda: defaultdict(dict))
    for environment, service, model, second, version, first_ns, last_ns, samples in zip(
        *tally.to_pydict().values(), strict=True
    ):
        sighting = Sighting(first_ns / NS_PER_S, last_ns / NS_PER_S, samples)
        found[environment, service, model or ""][second][version] = sighting
    return found


def _store(records: Records, key: ModelKey, old: dict[str, Marker], new: dict[str, Marker]) -> None:
    environment, service, model = key
    for name in sorted(old.keys() | new.keys(), key=lambda name: (name in new, new.get(name))):
        if (marker := new.get(name)) == old.get(name):
            continue
        found_as = f"{model} {name}"
        own = records.newest(Deploy, 1, environment=environment, service=service, found_as=found_as)
        if marker is None:  # Late requests have shown that nothing changed after all.
            for withdrawn in own:
                withdrawn.found_as = None
                if withdrawn.source == "telemetry":
                    records.session.delete(withdrawn)
        elif deploy := (own[0] if own else _marker_for(records, key, marker)):
            deploy.found_as, deploy.previous_version = found_as, marker.previous_version
            deploy.at = at_second(marker.at_s)
            if deploy.source == "telemetry":
                deploy.version, deploy.rollback = marker.version, marker.rollback
            records.add(deploy)


def _marker_for(records: Records, key: ModelKey, marker: Marker) -> Deploy | None:
    """The one that was posted, or a new one. None if another model of the service has made it."""
    environment, service, model = key
    for each in _near(records, environment, service, at_second(marker.at_s)):
        if each.version == marker.version:
            if each.found_as is None:
                return each
            of_another = each.found_as.rsplit(" ", 2)[0] != model
            if of_another and each.previous_version == marker.previous_version:
                return None
    return Deploy(environment=environment, service=service, source="telemetry")


def _near(records: Records, environment: str, service: str, at: datetime) -> list[Deploy]:
    """The nearest first."""
    found = deploys.deploys_between(
        records, at - SAME_DEPLOY, at + SAME_DEPLOY, environment=environment, service=service
    )
    return sorted(found, key=lambda each: abs(each.at - at))
