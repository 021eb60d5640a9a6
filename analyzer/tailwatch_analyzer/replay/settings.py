"""A change, laid over the policies that a server really had."""

from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import ValidationError

from tailwatch.control import patched, problems
from tailwatch.conventions import NS_PER_S
from tailwatch.errors import UserError
from tailwatch.policy import Policy
from tailwatch_analyzer.replay.record import USUAL_START_UP_NS, Period, Record, Server

Change = Mapping[str, Any]  # Part of a policy, as a JSON Merge Patch.


def changed(server: Server, change: Change) -> list[Period]:
    """The change holds throughout. All else changes when it really did."""
    try:
        periods = [
            each._replace(
                policy=Policy.model_validate(
                    patched(each.policy.model_dump(mode="json"), dict(change))
                )
            )
            for each in server.periods
        ]
    except ValidationError as error:
        raise UserError(f"The change is not valid. {problems(error.errors())}.") from None
    return periods


def validate(record: Record, change: Change) -> None:
    named = {name for each in record.servers for name in _isolated(changed(each, change))}
    named -= {name for each in record.servers for name in _isolated(each.periods)}
    known = {name for each in record.servers for period in each.periods for name in period.ready}
    short = {short_name(name) for name in known}
    if unknown := named - known - short:
        raise UserError(f"There was no replica {min(unknown)!r}, only {', '.join(sorted(short))}.")


def short_name(instance: str) -> str:
    return instance.rpartition("/")[2]


def weights_change(server: Server, periods: list[Period]) -> bool:
    pairs = zip(server.periods, periods, strict=True)
    return any(old.policy.versions.weights != new.policy.versions.weights for old, new in pairs)


def unknowable(record: Record, change: Change) -> str | None:
    """Why the record cannot tell what the change would do."""
    for server in record.servers:
        periods = changed(server, change)
        for old, new in zip(server.periods, periods, strict=True):
            if old.policy.feature_cache != new.policy.feature_cache:
                return "The record has no feature keys, so it cannot tell what a cache would do."
            if old.policy.versions.weights and not new.policy.versions.weights:
                return "The record does not say which version is the default. Give the weights."
        needed = set(server.arrivals["version"])
        if weights_change(server, periods):
            needed = {
                name for each in periods for name, w in each.policy.versions.weights.items() if w
            }
        if missing := needed - set(server.versions):
            return (
                f"Version {min(missing)} ran no batch in the record, so its speed is unknown. "
                "Give it some traffic first, or make it the shadow."
            )
    return None


def assumptions(record: Record, change: Change, traffic: float) -> list[str]:
    notes = [note for each in record.servers for note in _assumed(each, changed(each, change))]
    if traffic > 1:
        notes.append(
            "More traffic is taken to slow nothing but the queue: the front, the feature store "
            "and the cores must have room for it."
        )
    return list(dict.fromkeys(notes))


def _assumed(server: Server, periods: list[Period]) -> Iterator[str]:
    most = max((server.at_start(version) for version in server.versions.values()), default=1)
    for (_, old, _), (_, new, _) in zip(server.periods, periods, strict=True):
        scaling = new.scaling
        if max(scaling.replicas or 0, scaling.max_replicas or 0) > max(
            most, old.scaling.max_replicas or 0
        ):
            yield (
                "An added replica is taken to be as fast as the healthier recorded ones. If they "
                "must share cores or a GPU, all will be slower."
            )
        if (scaling.replicas or most) < (old.scaling.replicas or most):
            yield "The replicas with the highest numbers leave, and any fault of theirs with them."
        if scaling.max_replicas and server.start_up_ns is None:
            usual_s = USUAL_START_UP_NS / NS_PER_S
            yield f"No replica started in the record, so a start is taken to need {usual_s:g} s."
        if new.fallback != old.fallback:
            yield "The fallback's answers count as shed, and its own time is not known."
        if new.versions.shadow != old.versions.shadow:
            yield "A shadow's copies are not replayed, so the cores that they take are not known."
        if (new.telemetry, new.dead_letters) != (old.telemetry, old.dead_letters):
            yield "What telemetry and dead letters cost the front is not replayed."
        if weights_change(server, periods):
            yield "All requests follow the new weights, also those that named their version."
            for name, weight in new.versions.weights.items():
                if weight and not server.versions[name].times.ran_then:
                    yield (
                        f"Version {name} did not run in this window. It has the times of its last "
                        "batches, without any fault of the machine since."
                    )


def _isolated(periods: list[Period]) -> set[str]:
    return {name for period in periods for name in period.policy.isolated}
