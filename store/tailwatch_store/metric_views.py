"""Views that read counters and histograms alike, whether they are sent as totals or as deltas.

A cumulative series has started over when its start time has moved on or its total has fallen.
Its first point says nothing of when the total was reached, so that one has no increase.
"""

from tailwatch_store.schema import ORIGIN

SHOWN = f'name, "time", {", ".join(ORIGIN)}, unit, attributes'
SERIES = f"""
    series AS (
        PARTITION BY name, type, temporality, {", ".join(ORIGIN)}, attributes, resource, scope
        ORDER BY time_ns, seq
    )
"""


def _started_over(total: str) -> str:
    # Some senders that do not know the start give the point's own time for it.
    return f"""coalesce(
        {total} < lag({total}) OVER series
        OR (start_ns > lag(start_ns) OVER series AND start_ns < time_ns), false
    ) AS started_over"""


COUNTERS = f"""
SELECT {SHOWN}, value, increase, interval_s, increase / nullif(interval_s, 0) AS rate_per_s
FROM (
    SELECT *,
        CASE WHEN temporality = 'delta' OR started_over THEN value ELSE value - previous END
            AS increase,
        (time_ns - CASE WHEN temporality = 'delta' AND start_ns < time_ns THEN start_ns
                        ELSE previous_ns END) / 1e9 AS interval_s
    FROM (
        SELECT *, lag(value) OVER series AS previous, lag(time_ns) OVER series AS previous_ns,
            {_started_over("value")}
        FROM metrics
        WHERE type = 'sum' AND (monotonic OR temporality = 'delta') AND value IS NOT NULL
        WINDOW {SERIES}
    )
)
"""

# Each point becomes up to three runs of buckets: `side` 1 and -1 are the exponential ones, and 0
# is the explicit buckets or the zero bucket. When a sender lowers the scale by d, its bucket i
# holds the earlier buckets from i * 2^d up to (i + 1) * 2^d.
HISTOGRAM_BUCKETS = f"""
SELECT {SHOWN},
    CASE WHEN type = 'histogram' THEN coalesce(bounds[place - 1], '-inf'::DOUBLE)
         WHEN side = 0 THEN 0 - zero_threshold
         ELSE side * pow(2, (position + (side < 0)::INT) * pow(2, -scale)) END AS lower_bound,
    CASE WHEN type = 'histogram' THEN coalesce(bounds[place], 'inf'::DOUBLE)
         WHEN side = 0 THEN zero_threshold
         ELSE side * pow(2, (position + (side > 0)::INT) * pow(2, -scale)) END AS upper_bound,
    held AS "count",
    CASE WHEN temporality = 'delta' OR started_over THEN held
         WHEN comparable THEN held - coalesce(list_sum(earlier[
            greatest(position * width - earlier_first + 1, 1) :
            greatest((position + 1) * width - earlier_first, 0)
         ])::BIGINT, 0) END AS increase
FROM (
    SELECT *, first + place - 1 AS position, counts[place] AS held,
        CASE side WHEN 0 THEN 1 ELSE 1::BIGINT << least(greatest(lowered, 0), 30) END AS width
    FROM (
        SELECT *, generate_subscripts(counts, 1) AS place
        FROM (
            SELECT *, unnest([0, 1, -1]) AS side,
                unnest([middle, positive_counts, negative_counts]) AS counts,
                unnest([0, positive_offset, negative_offset]) AS first,
                unnest([was_middle, was_positive, was_negative]) AS earlier,
                unnest([0, was_positive_offset, was_negative_offset]) AS earlier_first
            FROM (
                SELECT *, lag(middle) OVER series AS was_middle,
                    lag(positive_counts) OVER series AS was_positive,
                    lag(negative_counts) OVER series AS was_negative,
                    lag(positive_offset) OVER series AS was_positive_offset,
                    lag(negative_offset) OVER series AS was_negative_offset,
                    lag(scale) OVER series - scale AS lowered,
                    CASE type WHEN 'histogram' THEN lag(bounds) OVER series = bounds
                        ELSE lag(scale) OVER series >= scale END AS comparable,
                    {_started_over('"count"')}
                FROM (
                    SELECT *, CASE type WHEN 'histogram' THEN bucket_counts ELSE [zero_count] END
                        AS middle
                    FROM metrics
                    WHERE type IN ('histogram', 'exponential_histogram') AND "count" IS NOT NULL
                )
                WINDOW {SERIES}
            )
        )
    )
)
"""
