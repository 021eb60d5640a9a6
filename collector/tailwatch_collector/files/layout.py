"""Which column of a table plays which role, going by its header."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tailwatch.conventions import Stage
from tailwatch_collector.files.source import BadFile, shown

NS_PER = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9, "min": 60 * 10**9}
UNITS = {
    spelling: unit
    for unit, spellings in {
        "ns": "ns nsec nsecs nanos nanosecond nanoseconds",
        "us": "us μs usec usecs μsec micros microsecond microseconds",
        "ms": "ms msec msecs millis millisec millisecond milliseconds",
        "s": "s sec secs second seconds",
        "min": "min mins minute minutes",
    }.items()
    for spelling in spellings.split()
}

# Headers, less their unit and all but letters and digits. Of two columns, the earlier name wins.
NAMES = {
    "start": "start starttime starttimeunixnano starttimestamp startedat started starttimeunix "
    "startts begin requeststart timestamp ts datetime time receivedat requesttimestamp arrivaltime "
    "arrival eventtime createdat timelocal timeiso8601 logtime epoch unixtime timegenerated",
    "date": "date day startdate",
    "end": "end endtime endtimeunixnano endtimestamp endts endedat finishedat completedat",
    "duration": "duration durationnano latency responsetime elapsed elapsedtime "
    "requestduration requestlatency totaltime totallatency totalduration total e2elatency e2e "
    "timetaken took responselatency resptime rt",
    "trace_id": "traceid",
    "span_id": "spanid",
    "parent_span_id": "parentspanid parentid",
    "name": "name spanname operationname operation",
    "kind": "spankind kind",
    "service": "service servicename app application",
    "namespace": "namespace servicenamespace",
    "environment": "environment env deploymentenvironment deploymentenvironmentname",
    "instance": "instance instanceid serviceinstanceid replica replicaid worker workerid",
    "host": "host hostname node nodename server",
    "pod": "pod podname k8spodname",
    "route": "route httproute endpoint path urlpath requestpath uri requesturi url",
    "model": "model modelname modelid",
    "model_version": "modelversion version",
    "status": "statuscode httpstatus httpstatuscode httpresponsestatuscode responsecode status",
    "failed": "failed iserror error",
    "succeeded": "success succeeded ok",
    "status_message": "statusmessage",
    "weight": "weight sampleweight",
    "request_id": "requestid reqid xrequestid",
    "batch_size": "batchsize",
    "input_tokens": "inputtokens prompttokens",
    "output_tokens": "outputtokens completiontokens",
    "gpu": "gpu gpuid",
    "first_token": "firsttoken ttft timetofirsttoken",
    **{name: name for name in ("attributes", "resource", "scope", "events", "links")},
}
# A stage's header also has a unit or a word such as `time`: `model` alone is the model's name.
STAGE_NAMES = {
    Stage.NETWORK: "network",
    Stage.ROUTING: "routing",
    Stage.QUEUE: "queue queued queueing queuing queuewait wait timeinqueue",
    Stage.FEATURES: "features feature featurefetch featurelookup featurestore",
    Stage.PREPROCESS: "preprocess preprocessing preproc tokenize tokenization",
    Stage.MODEL: "model inference infer modelinference compute predict prediction",
    Stage.POSTPROCESS: "postprocess postprocessing postproc",
    Stage.SERIALIZE: "serialize serialise serialization serialisation",
}
STAGES = {f"{stage}_time": stage for stage in STAGE_NAMES}
DURATIONS = ("duration", "first_token", *STAGES)
ROLES = (*NAMES, *STAGES)
# Columns of tailwatch's own exports that follow from the others.
DERIVED = {"seq", "other", "owntime"}

_ROLE_OF = {
    name: (role, rank) for role, names in NAMES.items() for rank, name in enumerate(names.split())
}
_STAGE_OF = {
    name: f"{stage}_time" for stage, names in STAGE_NAMES.items() for name in names.split()
}
_TIMED = re.compile(r"(?:time|duration|latency)$")
_WORDS = re.compile(r"[^\W_]+")
_HUMPS = re.compile(r"(?<=[a-z0-9])(?=[A-Z])")


@dataclass(frozen=True)
class Column:
    index: int
    header: str
    name: str
    unit: str | None
    zone: str | None


@dataclass(frozen=True)
class Layout:
    columns: Mapping[str, Column]  # By role.
    unused: Sequence[Column]

    @property
    def is_usable(self) -> bool:
        return "start" in self.columns and ("duration" in self.columns or "end" in self.columns)


def column_of(index: int, header: str) -> Column:
    text = unicodedata.normalize("NFKC", header)
    words = _WORDS.findall(_HUMPS.sub(" ", text).lower())
    unit = zone = None
    if len(words) > 1 and words[-1] in ("utc", "gmt"):
        zone = words.pop()
    if len(words) > 1 and words[-1] in UNITS:
        unit = UNITS[words.pop()]
    elif (glued := "".join(words)).endswith("ms") and glued[:-2] in _ROLE_OF | _STAGE_OF:
        words, unit = [glued[:-2]], "ms"
    while len(words) > 1 and words[-1] in ("in", "unix", "epoch") and unit:
        words.pop()
    return Column(index, header, "".join(words), unit, zone)


def find_layout(headers: Sequence[str], chosen: Mapping[str, str]) -> Layout:
    """`chosen` is the user's say, as headers by role."""
    columns = [column_of(index, header) for index, header in enumerate(headers)]
    picked = {
        role: column
        for role, header in chosen.items()
        for column in columns
        if header and column.header.strip().casefold() == header.strip().casefold()
    }
    free = [column for column in columns if column.name and column not in picked.values()]
    candidates: dict[str, list[tuple[int, Column]]] = {}
    for column in free:
        role, rank = _role(column, columns)
        if role and role not in chosen:
            candidates.setdefault(role, []).append((rank, column))
    for role, found in candidates.items():
        # Of a time that is written twice, the copy with a unit is the exact one.
        picked[role] = min(found, key=lambda each: (each[0], each[1].unit is None))[1]
    if "start" not in picked and "end" in picked and "duration" in picked:
        picked["start"] = picked["end"]
    if "start" not in picked and "date" in picked:
        picked["start"] = picked.pop("date")
    if picked.keys() & {"duration", "end", *STAGES} == {"model_time"}:
        picked["duration"] = picked["model_time"]  # A log of model calls, and of nothing else.
    rivals = [column for role in ("start", "end") for _, column in candidates.get(role, ())]
    unused = [c for c in free if c not in (*picked.values(), *rivals) and c.name not in DERIVED]
    return Layout(picked, unused)


def _role(column: Column, columns: Sequence[Column]) -> tuple[str | None, int]:
    stem = _TIMED.sub("", column.name)
    is_timed = bool(column.unit) or stem != column.name
    if is_timed and (stage := _STAGE_OF.get(stem) or _STAGE_OF.get(column.name)):
        return stage, 0
    if column.name == "requesttime" or (column.name == "time" and column.unit):
        # Beside a timestamp, these say how long a request took. Alone, they say when it came.
        others = {_ROLE_OF.get(other.name, ("",))[0] for other in columns if other is not column}
        return "duration" if others & {"start", "date"} else "start", len(_ROLE_OF)
    if column.name in Stage.__members__.values() and column.name not in (Stage.MODEL, Stage.OTHER):
        return _STAGE_OF[column.name], 1
    return _ROLE_OF.get(column.name, (None, 0))


def check(layout: Layout, headers: Sequence[str], chosen: Mapping[str, str]) -> None:
    listed = ", ".join(shown(header) for header in headers[:12] if header.strip()) or "none"
    for role, header in chosen.items():
        if header and role not in layout.columns:
            raise BadFile(f"it has no column {shown(header)} for --column. It has {listed}.")
    if not layout.is_usable:
        role, what = ("duration", "durations") if "start" in layout.columns else ("start", "times")
        raise BadFile(
            f"as a table, it has no column of {what} among {listed}. "
            f"Name it with --column {role}=HEADER."
        )
    for column in layout.unused:
        role = _role(column, [*layout.columns.values(), column])[0] or ""
        rival = layout.columns.get(role)
        if not rival or role in chosen:
            continue
        is_as_likely = rival.name != column.name and (column.unit or not rival.unit)
        if rival.header == column.header or (role in DURATIONS and is_as_likely):
            raise BadFile(
                f"both {shown(rival.header)} and {shown(column.header)} could be the {role}. "
                f"Rename one, or choose with --column {role}=HEADER."
            )
