"""The numbers behind an explanation."""

from datetime import datetime
from typing import Any

from dash import html
from dash.development.base_component import Component

from tailwatch import api
from tailwatch_dashboard import words
from tailwatch_dashboard.widgets import card, muted, table, time_cell, two_lines

MOST_REPLICAS = 8


def cards(explanation: api.Explanation) -> list[Component]:
    causes = explanation.causes
    drawn = [_measurements(causes[0])] if causes and causes[0].evidence else []
    drawn.append(_stages(explanation.stages))
    if explanation.attributes:
        drawn.append(_attributes(explanation.attributes))
    if explanation.metrics:
        drawn.append(_metrics(explanation.metrics))
    if len(explanation.replicas) > 1:
        drawn.append(_replicas(explanation.replicas, causes[0].instance if causes else None))
    if others := causes[1:]:
        rows = [html.Li(two_lines(cause.title, cause.summary)) for cause in others]
        drawn.append(card("Other possible causes", html.Ul(rows), hint="Likeliest first"))
    return drawn


def examples(explanation: api.Explanation, now: datetime) -> Component | None:
    if not explanation.examples:
        return None
    rows = [
        (
            two_lines(html.Code(example.trace_id, className="id"), example.route),
            time_cell(example.start_time, now),
            example.instance or words.UNKNOWN,
            example.stage,
            words.ms(example.duration_ms),
        )
        for example in explanation.examples
    ]
    return card("Example traces", table(["Trace", "Began", "Replica", "Slow in", ">Took"], rows))


def _measurements(cause: api.Cause) -> Component:
    rows = [
        (
            item.what,
            words.amount(item.normal, item.unit),
            html.Strong(words.amount(item.during, item.unit)),
            f"{item.samples:,}",
        )
        for item in cause.evidence
    ]
    return card("Evidence", table(["Measure", ">Normal", ">During", ">Samples"], rows))


def _stages(stages: list[api.StageChange]) -> Component:
    title = "Where the time went"
    longest_ms = max((max(s.normal_ms, s.slow_ms) for s in stages), default=0)
    if not longest_ms:
        return card(title, muted("There are too few requests to compare stages."))
    worst = max(stages, key=lambda stage: stage.slow_ms - stage.normal_ms)

    rows: list[Any] = [
        (
            stage.stage,
            _bars(stage.normal_ms / longest_ms, stage.slow_ms / longest_ms),
            words.ms(stage.normal_ms),
            words.ms(stage.slow_ms),
        )
        for stage in stages
    ]
    drawn = table(["Stage", "", ">Normal", ">Slow"], rows, marked=stages.index(worst))
    return card(title, drawn, hint="Mean of normal and of slow requests", id="incident-stages")


def _bars(normal: float, slow: float) -> Component:
    lengths = {"normal": normal, "slow": slow}
    bars = [html.Div(className=kind, style={"width": f"{at:.1%}"}) for kind, at in lengths.items()]
    return html.Div(bars, className="bars")


def _attributes(found: list[api.Distinction]) -> Component:
    def what(each: api.Distinction) -> list[Component]:
        same = f"Goes with {words.listing(each.same_as, 2)}" if each.same_as else ""
        return two_lines([html.Code(each.attribute), f" {each.condition}"], same)

    rows = [
        (what(each), f"{each.other_share:.0%}", html.Strong(f"{each.slow_share:.0%}"))
        for each in found
    ]
    return card(
        "What sets slow requests apart",
        table(["Attribute", ">Others", ">Slow"], rows),
        hint="Share of requests",
        id="incident-attributes",
    )


def _metrics(found: list[api.Mover]) -> Component:
    rows = [
        (
            two_lines(html.Code(each.name), each.where),
            words.amount(each.normal, each.unit),
            two_lines(
                html.Strong(words.amount(each.during, each.unit)),
                "" if each.lead_s is None else each.when,
            ),
        )
        for each in found
    ]
    return card(
        "Metrics that moved",
        table(["Metric", ">Normal", ">During"], rows),
        hint="And when, against the latency",
        id="incident-metrics",
    )


def _replicas(replicas: list[api.ReplicaChange], suspect: str | None) -> Component:
    def cell(replica: api.ReplicaChange, percentile: int) -> list[Component]:
        during_ms = words.percentile_ms(replica.during, percentile)
        normal_ms = words.percentile_ms(replica.normal, percentile)
        note = "" if normal_ms is None else f"was {words.ms(normal_ms)}"
        return two_lines(words.ms(during_ms), "too few" if during_ms is None else note)

    ranked = sorted(replicas, key=lambda r: (r.instance != suspect, -(r.during.p50_ms or 0)))
    shown = ranked[:MOST_REPLICAS]
    rows = [
        (
            replica.instance,
            cell(replica, 50),
            cell(replica, 99),
            two_lines(
                f"{replica.during.requests:,.0f}", f"{words.error_share(replica.during)} errors"
            ),
        )
        for replica in shown
    ]
    marked = 0 if shown[0].instance == suspect else None
    hint = f"The slowest {len(shown)} of {len(ranked)}" if shown != ranked else "During the spike"
    return card(
        "Replicas", table(["Replica", ">p50", ">p99", ">Requests"], rows, marked), hint=hint
    )
