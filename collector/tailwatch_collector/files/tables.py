"""Tables of spans, and request logs, as OTLP. A log's row is a server span with its stages."""

import re
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailwatch.conventions import NS_PER_S, Attribute
from tailwatch_collector.files import fields
from tailwatch_collector.files.cells import Cells, Sheet
from tailwatch_collector.files.identity import RowIds, child_ids, written_ids
from tailwatch_collector.files.layout import STAGES
from tailwatch_collector.files.numbers import Numbers
from tailwatch_collector.files.source import shown
from tailwatch_collector.files.times import Times
from tailwatch_collector.files.values import (
    NOTHING,
    as_binary,
    fixed64,
    joined,
    side_by_side,
    sized,
)
from tailwatch_collector.otlp.privacy import public_url
from tailwatch_collector.otlp.signals import TRACES, Export, parse_export

TEXT_KEYS = {
    "model": Attribute.MODEL.value,
    "model_version": Attribute.MODEL_VERSION.value,
    "request_id": "request.id",
    "gpu": "hw.id",
}
COUNT_KEYS = {
    "batch_size": Attribute.BATCH_SIZE.value,
    "input_tokens": "gen_ai.usage.input_tokens",
    "output_tokens": "gen_ai.usage.output_tokens",
}
PATH_KEY = "url.path"
NO_RESPONSE = re.compile(r"0+(\.0)?")
FIRST_TOKEN_KEY = "gen_ai.latency.time_to_first_token"  # Seconds.
LONGEST_NS = 2.0**58  # Nine years: rejected all the same, and adding it cannot overflow.
BYTES = pa.binary()


def read_table(sheet: Sheet) -> Iterator[Export]:
    if unused := sheet.layout.unused:
        headers = ", ".join(shown(column.header) for column in unused[:20])
        sheet.source.note(f"Columns left out: {headers}. --column gives one a role.")
    with closing(RowIds()) as ids:
        table = _Table(sheet, ids)
        for cells in sheet.read():
            yield parse_export(TRACES, table.encode(cells))


class _Table:
    def __init__(self, sheet: Sheet, ids: RowIds) -> None:
        self._source, self._ids = sheet.source, ids
        self._numbers, self._times = Numbers(sheet), Times(sheet)
        roles = sheet.layout.columns.keys()
        self._has_ids = roles >= {"trace_id", "span_id"}
        self._of_spans = self._has_ids and "parent_span_id" in roles
        route = sheet.layout.columns.get("route")
        self._has_paths = route is not None and not route.name.endswith("route")
        self._sheet = sheet

    def encode(self, cells: Cells) -> bytes:
        start_ns, end_ns = self._interval(cells)
        resources = self._resources(cells)
        body = joined(fixed64(7, start_ns), fixed64(8, end_ns), *self._details(cells))
        stages_ns = {
            stage: self._numbers.duration_ns(cells, role)
            for role, stage in STAGES.items()
            if role in cells
        }
        trace_ids = written_ids(cells, "trace_id", 16, strict=self._of_spans)
        span_ids = written_ids(cells, "span_id", 8, strict=self._of_spans)
        if self._of_spans:
            span_ids = span_ids.fill_null(bytes(8))
            body = joined(body, sized(4, written_ids(cells, "parent_span_id", 8, strict=True)))
        elif trace_ids.null_count or span_ids.null_count:
            # Columns that are left out still tell two rows apart.
            others = [cells.arrays[column.index] for column in cells.layout.unused]
            stages = [as_binary(_whole(length_ns)) for length_ns in stages_ns.values()]
            content = [resources, body, trace_ids, *stages, *map(_as_bytes, others)]
            made = self._ids.take(side_by_side(content), start_ns)
            trace_ids = pc.coalesce(trace_ids, as_binary(made))
            span_ids = pc.coalesce(span_ids, as_binary(made[:, 1]))
        trace = sized(1, trace_ids)
        spans = [sized(2, joined(trace, sized(2, span_ids), body))]

        # A log has only the stages' lengths, so they are laid end to end.
        from_ns = start_ns
        for stage, length_ns in stages_ns.items():
            to_ns = np.minimum(from_ns + _whole(np.maximum(length_ns, 0)), end_ns)
            child = joined(
                trace,
                sized(2, child_ids(span_ids, list(STAGES.values()).index(stage))),
                sized(4, span_ids),
                sized(5, pa.array([stage.value]))[0],
                fixed64(7, from_ns),
                fixed64(8, to_ns),
            )
            spans.append(pc.if_else((to_ns > from_ns) & (start_ns > 0), sized(2, child), None))
            from_ns = to_ns
        return _export(resources, cells.text("scope"), joined(*spans))

    def _interval(self, cells: Cells) -> tuple[np.ndarray, np.ndarray]:
        """0 stands for a time that is missing, and gets the row rejected."""
        columns = cells.layout.columns
        start_ns = np.maximum(self._times.unix_ns(cells, "start"), 0)
        if "duration" not in cells:
            return start_ns, np.maximum(self._times.unix_ns(cells, "end"), 0)
        length_ns = self._numbers.duration_ns(cells, "duration")
        known = ~np.isnan(length_ns) & (start_ns > 0)
        if columns["start"] == columns.get("end"):
            start_ns = np.maximum(start_ns - _whole(length_ns), 0)
        return start_ns, np.where(known, np.maximum(start_ns + _whole(length_ns), 1), 0)

    def _text(self, cells: Cells, role: str) -> pa.Array:
        text = cells.text(role)
        fill = self._source.options.fill.get(role)
        return text.fill_null(fill) if fill else text

    def _resources(self, cells: Cells) -> pa.Array:
        if not ({"service", "resource"} & {*cells.layout.columns, *self._source.options.fill}):
            self._source.note("With no service named, it is unknown_service; --service sets one.")
        read = fields.attributes("resource", fields.OF_RESOURCE)
        written = cells.convert("resource", cells.text("resource"), read, BYTES).fill_null(b"")
        columns = pa.table({role: self._text(cells, role) for role in fields.RESOURCE_KEYS})
        keys = side_by_side([written, *(column.chunk(0).cast(BYTES) for column in columns.columns)])
        codes = keys.dictionary_encode().indices.to_numpy()
        firsts = np.unique(codes, return_index=True)[1]
        distinct = map(
            fields.resource, written.take(firsts).to_pylist(), columns.take(firsts).to_pylist()
        )
        return pa.array(list(distinct), BYTES).take(codes)

    def _details(self, cells: Cells) -> Iterator[pa.Array | pa.Scalar]:
        route = self._text(cells, "route")
        route = cells.convert("route", route, public_url, pa.string())
        names = cells.convert("name", cells.text("name"), self._name, pa.string())
        if self._has_paths:
            # A path may hold ids. The analyzer makes a route of a name, and replaces them.
            path = cells.convert("route", cells.text("route"), fields.path, pa.string())
            yield cells.convert("route", path, fields.attribute(PATH_KEY, fields.OF_SPAN), BYTES)
            route = pc.if_else(path.is_null(), route, None)
            named = names if self._of_spans else pc.binary_join_element_wise(names, path, " ")
            names = pc.coalesce(named, path, names)
        yield sized(5, pc.coalesce(names, route, "span" if self._of_spans else "request"))
        if not self._of_spans:
            # A service's sample rate is that of its traces. A log has every request.
            yield pa.scalar(fields.kind("server") + fields.weight(1))
        readers: dict[str, Callable[[str], bytes]] = {
            "attributes": fields.attributes("attributes", fields.OF_SPAN),
            **{role: fields.attribute(key, fields.OF_SPAN) for role, key in TEXT_KEYS.items()},
            "status": self._status,
            "failed": fields.failed,
            "succeeded": fields.succeeded,
            "status_message": fields.status_message,
            "events": fields.events,
            "links": fields.links,
            **({"kind": fields.kind} if self._of_spans else {}),
        }
        for role, read in readers.items():
            if role in cells or role in self._source.options.fill:
                yield cells.convert(role, self._text(cells, role), read, BYTES)
        write = fields.attribute(Attribute.ROUTE.value, fields.OF_SPAN)
        yield cells.convert("route", route, write, BYTES)
        for role, key in COUNT_KEYS.items():
            if role in cells:
                counts = self._numbers.plain(cells, role, whole=True)
                yield cells.convert(role, counts, fields.attribute(key, fields.OF_SPAN), BYTES)
        if "weight" in cells:
            weights = self._numbers.plain(cells, "weight", whole=False)
            yield cells.convert("weight", weights, fields.weight, BYTES)
        if "first_token" in cells:
            first_s = np.round(self._numbers.duration_ns(cells, "first_token")) / NS_PER_S
            write = fields.attribute(FIRST_TOKEN_KEY, fields.OF_SPAN)
            yield cells.convert("first_token", pa.array(first_s, from_pandas=True), write, BYTES)

    def _status(self, text: str) -> bytes:
        """0 is gRPC's success, but among HTTP statuses it means that no response came."""
        if NO_RESPONSE.fullmatch(text) and (text == "000" or self._has_http_statuses):
            return bytes(fields.FAILED)
        return fields.status(text, self._of_spans)

    @cached_property
    def _has_http_statuses(self) -> bool:
        return "http" in self._sheet.layout.columns["status"].name or any(
            pc.any(pc.match_substring_regex(cells.text("status"), r"^[1-5]\d\d(\D|$)")).as_py()
            for cells in self._sheet.read()
        )

    def _name(self, text: str) -> str:
        return text if self._of_spans else public_url(text)


def _whole(length_ns: np.ndarray) -> np.ndarray:
    return np.asarray(np.clip(np.nan_to_num(length_ns), -LONGEST_NS, LONGEST_NS).round(), np.int64)


def _as_bytes(array: pa.Array) -> pa.Array:
    return (array if "binary" in str(array.type) else array.cast(pa.string())).cast(BYTES)


def _export(resources: pa.Array, scopes: pa.Array, spans: pa.Array) -> bytes:
    """The rows' spans, gathered under one copy of each distinct resource and scope."""
    scopes = sized(1, sized(1, scopes))
    codes = joined(sized(1, resources), scopes).dictionary_encode().indices.to_numpy()
    order = np.argsort(codes, kind="stable")
    offsets = np.concatenate([[0], np.cumsum(np.bincount(codes))]).astype(np.int32)
    firsts = order[offsets[:-1]]
    gathered = pc.binary_join(pa.ListArray.from_arrays(offsets, spans.take(order)), NOTHING)
    scope_spans = sized(2, joined(scopes.take(firsts), gathered))
    return b"".join(sized(1, joined(sized(1, resources.take(firsts)), scope_spans)).to_pylist())
