"""What a request's attributes say: its route, model, tokens and outcome."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from tailwatch.config.adapters import Adapter
from tailwatch.conventions import NS_PER_MS, Attribute
from tailwatch_analyzer.requests.batch import Batch, nanoseconds
from tailwatch_analyzer.requests.critical_path import NONE, Mask
from tailwatch_analyzer.requests.probes import is_probe
from tailwatch_store.engine import json_fields

# Each takes the first of its keys that is present.
OF_THE_MODEL: dict[str, Sequence[str]] = {
    "model": [
        *("gen_ai.response.model", "gen_ai.request.model", "triton.model_name"),
        *("llm.model_name", Attribute.MODEL),
    ],
    "model_version": ["triton.model_version", Attribute.MODEL_VERSION],
    "gpu": ["hw.id", "gpu.uuid", "gpu.id"],
    "hardware": ["hw.model", "gpu.model", "host.type"],
    "batch_size": [Attribute.BATCH_SIZE],
    "queue_depth": [Attribute.QUEUE_DEPTH],
    "cache_result": [Attribute.CACHE_RESULT],
    "input_size": [Attribute.INPUT_VALUES, Attribute.INPUT_BYTES, "http.request_content_length"],
    "input_tokens": ["gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens"],
    "output_tokens": ["gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens"],
    "first_token": ["gen_ai.latency.time_to_first_token", "gen_ai.response.time_to_first_chunk"],
}
OF_THE_CALL: dict[str, Sequence[str]] = {
    "route": [Attribute.ROUTE],
    "path": ["url.path", "http.target"],
    "status": [Attribute.STATUS_CODE, "http.status_code"],
    "error": ["error.type"],
}
OF_THE_RESOURCE: dict[str, Sequence[str]] = {
    "model": OF_THE_MODEL["model"],
    "model_version": [Attribute.MODEL_VERSION, "service.version"],
    "gpu": OF_THE_MODEL["gpu"],
    "hardware": OF_THE_MODEL["hardware"],
}
ID = re.compile(r"(?<=/)(\d+|[0-9a-fA-F]{8}[0-9a-fA-F-]{8,})(?=[/?]|$)")
COUNTS = ("batch_size", "queue_depth", "input_size", "input_tokens", "output_tokens")


def columns_of(batch: Batch) -> pd.DataFrame:
    """A row for each request. `probe` says that it is no request after all."""
    forest = batch.forest
    own = forest.spans.select(["name", "instance", "failed", "attributes", "resource"])
    own = own.take(batch.entries)
    found = json_fields(own["attributes"], OF_THE_CALL | OF_THE_MODEL).to_pandas()
    found["instance"] = own["instance"].to_pandas()
    found["failed"] = own["failed"].to_numpy()

    # An app often names the model on the span that runs it. A call out names someone else's.
    unnamed = np.append(found["model"].isna(), False)[batch.row]
    below = unnamed & ~forest.entry & ~forest.is_call
    if below.any():
        found.update(batch.attributes(OF_THE_MODEL, below), overwrite=False)
    found["first_token_ms"] = _milliseconds(found["first_token"], "s")
    for adapter, members in batch.adapted():
        _adapt(batch, adapter, members, found)
    _fill_from_resources(found, own["resource"].to_pandas(), OF_THE_RESOURCE)

    for name in (*COUNTS, "status"):
        found[name] = _whole_numbers(found[name])
    found["input_size"] = found["input_tokens"].fillna(found["input_size"])
    # A 4xx leaves a server span's status unset, so a shed request would pass for a fast success.
    status = found["status"].fillna(0)
    found["failed"] |= (status == 429) | (status >= 500) | (found["error"].notna() & (status == 0))
    found["route"] = found["route"].fillna(_without_ids(own["name"].to_pandas()))
    found["probe"] = _probes(found["route"]) | _probes(found["path"])
    return found


def _adapt(batch: Batch, adapter: Adapter, members: Mask, found: pd.DataFrame) -> None:
    forest = batch.forest
    rows = batch.row[members & forest.entry]
    if adapter.route and adapter.request:
        spans = np.flatnonzero(members & (forest.marked != NONE))
        codes, names = forest.coded("name")
        pattern = adapter.request.name
        matches = (pattern and pattern.search(names[code]) for code in codes[spans].tolist())
        routes = [named.expand(adapter.route) if named else adapter.route for named in matches]
        found.loc[batch.row[spans], "route"] = routes
    if adapter.columns:
        stated = batch.attributes({str(k): keys for k, keys in adapter.columns.items()}, members)
        if "first_token" in stated:
            stated["first_token_ms"] = _milliseconds(stated["first_token"], adapter.unit)
        found.update(stated)
    if adapter.model:
        found.loc[rows, "model"] = found.loc[rows, "model"].fillna(adapter.model)
    if adapter.any_span_fails:
        found.loc[batch.row[members & forest.spans["failed"].to_numpy()], "failed"] = True


def _fill_from_resources(
    found: pd.DataFrame, resources: pd.Series, fields: Mapping[str, Sequence[str]]
) -> None:
    codes, distinct = resources.factorize()
    fallback = json_fields(pa.chunked_array([pa.array(distinct, pa.string())]), fields)
    for name, values in fallback.take(codes).to_pandas().items():
        found[name] = found[name].fillna(values)


def _milliseconds(texts: pd.Series, unit: str) -> pd.Series:
    return (nanoseconds(texts.dropna(), unit) / NS_PER_MS).reindex(texts.index)


def _whole_numbers(texts: pd.Series) -> pd.Series:
    codes, distinct = texts.factorize()
    numbers = pd.to_numeric(pd.Series(distinct), errors="coerce").astype(float)
    whole = numbers.where(numbers.between(0, 2**53)).round().astype("Int64")
    return pd.Series(whole.array.take(codes, allow_fill=True))


def _without_ids(names: pd.Series) -> pd.Series:
    """`GET /item/123` and `GET /item/456` are one route."""
    codes, distinct = names.factorize()
    return pd.Series(pd.Series([ID.sub("{id}", name) for name in distinct]).array.take(codes))


def _probes(routes: pd.Series) -> Mask:
    codes, distinct = routes.factorize()
    probes: Mask = np.array([*map(is_probe, distinct), False])[codes]
    return probes
