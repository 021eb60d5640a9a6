"""Views that read counters and histograms alike, whether they are sent as totals or as deltas.

Workers may share a series and differ only in their start times, so a cumulative point is compared
with the previous one of its run: the points with its start. A run's first point counts whole only
if the run began after the series' previous point, or is young where there is none. Of any other,
nobody can say when its total was reached. A total that falls within a run was reset.
"""

from tailwatch.conventions import NS_PER_S
from tailwatch_store.schema import ORIGIN

YOUNG_NS = 150 * NS_PER_S  # A series that is first seen at this age is counted from its start.
SHOWN = f'name, "time", {", ".join(ORIGIN)}, unit, attributes'
SERIES = f"name, type, temporality, {', '.join(ORIGIN)}, attributes, resource, scope"
RUN = f"run AS (PARTITION BY {SERIES}, run_ns ORDER BY time_ns, seq)"
IS_FIRST = "lag(time_ns) OVER run IS NULL"


def _points(where: str) -> str:
    # Some senders that do not know the start give each point's own time for it.
    return f"""(
        SELECT *, lag(time_ns) OVER series AS newest_ns,
            CASE WHEN start_ns < time_ns OR count(*) OVER (PARTITION BY {SERIES}, start_ns) > 1
                THEN start_ns END AS run_ns,
            start_ns < time_ns
                AND start_ns >= coalesce(lag(time_ns) OVER series, time_ns - {YOUNG_NS}) AS is_new
        FROM metrics WHERE {where}
        WINDOW series AS (PARTITION BY {SERIES} ORDER BY time_ns, seq)
    )"""


_SUMS = "type = 'sum' AND (monotonic OR temporality = 'delta') AND value IS NOT NULL"
COUNTERS = f"""
SELECT {SHOWN}, value, increase, interval_s, increase / nullif(interval_s, 0) AS rate_per_s
FROM (
    SELECT *,
        CASE WHEN whole OR value < previous THEN value ELSE value - previous END AS increase,
        (time_ns - CASE WHEN whole AND start_ns < time_ns THEN start_ns
                        WHEN whole THEN newest_ns ELSE previous_ns END) / 1e9 AS interval_s
    FROM (
        SELECT *, lag(value) OVER run AS previous, lag(time_ns) OVER run AS previous_ns,
            temporality = 'delta' OR (is_new AND {IS_FIRST}) AS whole
        FROM {_points(_SUMS)}
        WINDOW {RUN}
    )
)
"""

_HISTOGRAMS = """type IN ('histogram', 'exponential_histogram') AND "count" IS NOT NULL"""
# Each point becomes up to three lists of buckets: `side` 1 and -1 are the exponential ones, and 0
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
    CASE WHEN whole OR min(grown) OVER (PARTITION BY {SERIES}, run_ns, time_ns) < 0 THEN held
         ELSE grown END::BIGINT AS increase
FROM (
    SELECT *, first + place - 1 AS position, counts[place] AS held,
        CASE side WHEN 0 THEN 1 ELSE 1::BIGINT << least(greatest(lowered, 0), 30) END AS width,
        CASE WHEN comparable THEN held::HUGEINT - coalesce(list_sum(earlier[
            greatest(position * width - earlier_first + 1, 1) :
            greatest((position + 1) * width - earlier_first, 0)
        ]), 0) END AS grown
    FROM (
        SELECT *, generate_subscripts(counts, 1) AS place
        FROM (
            SELECT *, unnest([0, 1, -1]) AS side,
                unnest([middle, positive_counts, negative_counts]) AS counts,
                unnest([0, positive_offset, negative_offset]) AS first,
                unnest([was_middle, was_positive, was_negative]) AS earlier,
                unnest([0, was_positive_offset, was_negative_offset]) AS earlier_first
            FROM (
                SELECT *, lag(middle) OVER run AS was_middle,
                    lag(positive_counts) OVER run AS was_positive,
                    lag(negative_counts) OVER run AS was_negative,
                    lag(positive_offset) OVER run AS was_positive_offset,
                    lag(negative_offset) OVER run AS was_negative_offset,
                    lag(scale) OVER run - scale AS lowered,
                    CASE type WHEN 'histogram' THEN lag(bounds) OVER run = bounds
                        ELSE lag(scale) OVER run >= scale END AS comparable,
                    temporality = 'delta' OR (is_new AND {IS_FIRST})
                        OR "count" < lag("count") OVER run AS whole
                FROM (
                    SELECT *, CASE type WHEN 'histogram' THEN bucket_counts ELSE [zero_count] END
                        AS middle
                    FROM {_points(_HISTOGRAMS)}
                )
                WINDOW {RUN}
            )
        )
    )
)
"""
