"""The stored columns of the Delta tables. Times are Unix nanoseconds; ids are lower-case hex.

Every row has a `seq`: the number of the collector's commit that brought it, or that brought the
span it was derived from. Readers follow a table by `seq`, so late data is never missed.
"""

from dataclasses import dataclass, replace

import pyarrow as pa

from tailwatch.conventions import Stage

TEXT, INT, REAL = pa.string(), pa.int64(), pa.float64()


@dataclass(frozen=True)
class TableSpec:
    name: str
    columns: pa.Schema
    first_ns: str  # The columns that say when a row begins and ends.
    last_ns: str


# From the resource. All but `service` are "" where the sender names none.
ORIGIN = dict.fromkeys(("environment", "namespace", "service", "instance", "host", "pod"), TEXT)

SPANS = TableSpec(
    "spans",
    pa.schema(
        {
            "seq": INT,
            "trace_id": TEXT,
            "span_id": TEXT,
            "parent_span_id": TEXT,  # Null for a root.
            **ORIGIN,
            "name": TEXT,
            "kind": TEXT,  # internal, server, client, producer or consumer.
            "start_ns": INT,
            "end_ns": INT,
            "failed": pa.bool_(),
            "weight": REAL,  # How many spans this sampled one stands for.
            "attributes": TEXT,  # JSON, as are `resource`, `events` and `links`.
            "resource": TEXT,
            "scope": TEXT,
            "status_message": TEXT,
            "events": TEXT,
            "links": TEXT,
        }
    ),
    "start_ns",
    "end_ns",
)

METRICS = TableSpec(
    "metrics",
    pa.schema(
        {
            "seq": INT,
            "name": TEXT,
            "time_ns": INT,
            "value": REAL,
            **ORIGIN,
            "unit": TEXT,
            "attributes": TEXT,
            "resource": TEXT,
            "scope": TEXT,
            # Only a gauge or a sum has a `value`. A number that is not finite is null.
            "type": TEXT,  # gauge, sum, histogram, exponential_histogram or summary.
            "temporality": TEXT,  # delta or cumulative; null for a gauge.
            "monotonic": pa.bool_(),
            "start_ns": INT,  # Where the interval that a point covers begins.
            "count": INT,
            "sum": REAL,
            "min": REAL,
            "max": REAL,
            "bounds": pa.list_(REAL),  # Upper bounds; `bucket_counts` has one more, for overflow.
            "bucket_counts": pa.list_(INT),
            # Exponential bucket i is (b^(offset + i), b^(offset + i + 1)], where b = 2^2^-scale.
            "scale": INT,
            "zero_count": INT,
            "zero_threshold": REAL,
            "positive_offset": INT,
            "positive_counts": pa.list_(INT),
            "negative_offset": INT,
            "negative_counts": pa.list_(INT),
            "quantiles": pa.list_(REAL),
            "quantile_values": pa.list_(REAL),
            "exemplars": TEXT,  # JSON.
        }
    ),
    "time_ns",
    "time_ns",
)

REQUESTS = TableSpec(
    "requests",
    pa.schema(
        {
            "seq": INT,
            "trace_id": TEXT,
            "span_id": TEXT,
            **ORIGIN,
            "route": TEXT,
            "model": TEXT,
            "model_version": TEXT,
            "start_ns": INT,
            "end_ns": INT,
            "duration_ms": REAL,
            "weight": REAL,
            "failed": pa.bool_(),
            "batch_size": INT,
            "queue_depth": INT,  # How many requests were waiting when it came.
            "cache_result": TEXT,  # Of its feature lookup.
            "gpu": TEXT,
            "hardware": TEXT,  # The type of its GPU or host.
            "input_size": INT,  # Tokens; failing that values, or bytes.
            "input_tokens": INT,
            "output_tokens": INT,
            "first_token_ms": REAL,
            "per_token_ms": REAL,  # For each output token after the first.
            **{f"{stage}_ms": REAL for stage in Stage},
            "own_time_ms": REAL,  # The duration less the wait for other services.
        }
    ),
    "start_ns",
    "end_ns",
)

LINKS = TableSpec(
    "links",
    pa.schema(
        {
            "seq": INT,
            "trace_id": TEXT,
            "span_id": TEXT,  # The callee's.
            "environment": TEXT,
            "caller": TEXT,  # Full names: `namespace/service` where there is a namespace.
            "caller_instance": TEXT,
            "callee": TEXT,
            "callee_instance": TEXT,
            "start_ns": INT,  # On the caller's clock.
            "end_ns": INT,
            "caller_ms": REAL,
            "callee_ms": REAL,
            "gap_ms": REAL,
            "weight": REAL,
        }
    ),
    "start_ns",
    "end_ns",
)

# What latency histograms say of a service that sends no traces. A row stands for `weight`
# requests of about `duration_ms` that ended by `end_ns`. Its `seq` is that of the metric point.
BUCKETS = TableSpec(
    "buckets",
    pa.schema(
        {
            "seq": INT,
            **ORIGIN,
            "route": TEXT,
            "model": TEXT,
            "start_ns": INT,
            "end_ns": INT,
            "duration_ms": REAL,
            "weight": REAL,
            "failed": pa.bool_(),
        }
    ),
    "start_ns",
    "end_ns",
)

# Like `buckets`, from histograms of token times: `duration_ms` is that of the row's `measure`.
TOKEN_BUCKETS = replace(
    BUCKETS, name="token_buckets", columns=BUCKETS.columns.append(pa.field("measure", TEXT))
)
