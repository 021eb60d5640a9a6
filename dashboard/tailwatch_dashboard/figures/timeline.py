"""Panels stacked on one time axis, with one cursor and one zoom."""

import html
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

Json = dict[str, Any]

# From Okabe and Ito's palette for colour-blind readers; these read on light and on dark.
BLUE = "#2f86d0"
ORANGE = "#e69f00"
GREEN = "#009e73"
PINK = "#cc79a7"
SKY = "#56b4e9"
RED = "#d55e00"
GREY = "#8a93a3"
GRID = "rgba(138,147,163,0.18)"
CLEAR = "rgba(0,0,0,0)"
FONT = "Inter, system-ui, sans-serif"

HEADING_PX = 38
AXIS_PX = 40
LEFT_PX = 64


@dataclass(frozen=True)
class Panel:
    title: str
    height_px: int
    traces: list[Json]
    axis: Json = field(default_factory=dict)


@dataclass(frozen=True)
class Mark:
    """A spike, which is shaded from `start` to `end`, or with no `end` an action."""

    start: datetime
    end: datetime | None = None
    label: str = ""


@dataclass(frozen=True)
class Window:
    start: datetime
    end: datetime


def label(text: str) -> str:
    """Plotly reads HTML in labels, so names from telemetry must pass through here."""
    return html.escape(text, quote=False)


def instant(time: datetime) -> str:
    """Plotly ignores zones, so it is given UTC without one."""
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S}"


def timeline(
    graph_id: str, panels: Sequence[Panel], window: Window, marks: Sequence[Mark], subject: str
) -> Json:
    """The slots of a graph. A zoom outlasts refreshes for as long as `subject` is the same."""
    plot_px = sum(HEADING_PX + panel.height_px for panel in panels)
    layout = _layout(len(panels), subject)
    data, top_px = [], plot_px
    for number, panel in enumerate(panels, 1):
        suffix = "" if number == 1 else str(number)
        top_px -= HEADING_PX
        top, bottom = top_px / plot_px, (top_px - panel.height_px) / plot_px
        top_px -= panel.height_px
        data += [t | {"yaxis": f"y{suffix}", "legend": f"legend{suffix}"} for t in panel.traces]
        layout[f"yaxis{suffix}"] = {
            "domain": [bottom, top],
            "gridcolor": GRID,
            "zeroline": False,
            "fixedrange": True,
            "rangemode": "tozero",
            "nticks": 3,
            "ticklabelstandoff": 6,
            **panel.axis,
        }
        above = {"y": top, "yanchor": "bottom", "xref": "paper", "yref": "paper"}
        layout[f"legend{suffix}"] = above | {"orientation": "h", "x": 1, "xanchor": "right"}
        layout["annotations"].append(
            above
            | {"text": f"<b>{panel.title}</b>", "x": 0, "xanchor": "left", "showarrow": False}
            | {"xshift": -LEFT_PX, "yshift": 6}
        )
        layout["shapes"] += [
            _shape(mark, window, f"y{suffix} domain", labelled=number == 1)
            for mark in marks
            if mark.start <= window.end and (mark.end or mark.start) >= window.start
        ]
    return {
        f"{graph_id}.figure": {"data": data, "layout": layout},
        f"{graph_id}.style": {"height": plot_px + AXIS_PX},
    }


def _layout(panels: int, subject: str) -> Json:
    return {
        "uirevision": subject,
        "paper_bgcolor": CLEAR,
        "plot_bgcolor": CLEAR,
        "font": {"family": FONT, "size": 11, "color": GREY},
        "margin": {"l": LEFT_PX, "r": 8, "t": 0, "b": AXIS_PX, "autoexpand": False},
        "showlegend": True,
        "hovermode": "x unified",
        "hoverlabel": {"namelength": 48},
        "annotations": [],
        "shapes": [],
        # It has no range: a range that moves with each refresh would undo the user's zoom.
        "xaxis": {
            "type": "date",
            "anchor": "y" if panels == 1 else f"y{panels}",
            "showgrid": False,
            "hoverformat": "%H:%M:%S UTC",
            "tickformatstops": [
                {"dtickrange": [None, 59_999], "value": "%H:%M:%S\n%b %-d, UTC"},
                {"dtickrange": [60_000, None], "value": "%H:%M\n%b %-d, UTC"},
            ],
            "tickangle": 0,
            "ticks": "outside",
            "tickcolor": GRID,
            "spikemode": "across",
            "spikethickness": -2,
            "spikecolor": GREY,
        },
    }


def _shape(mark: Mark, window: Window, panel_axis: str, labelled: bool) -> Json:
    shape: Json = {
        "x0": instant(max(mark.start, window.start)),
        "x1": instant(min(mark.end or mark.start, window.end)),
        "yref": panel_axis,
        "y0": 0,
        "y1": 1,
    }
    if mark.end:
        shape |= {"type": "rect", "fillcolor": RED, "opacity": 0.11, "line": {"width": 0}}
        return shape | {"layer": "below"}
    shape |= {"type": "line", "line": {"color": PINK, "width": 2}}
    if labelled:
        place = {"textposition": "end", "textangle": 0, "xanchor": "right", "yanchor": "top"}
        shape["label"] = place | {"text": label(mark.label), "font": {"color": PINK, "size": 11}}
    return shape
