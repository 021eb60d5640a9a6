"""An explanation as plain text: the answer and what to do first, then the evidence."""

import shutil
import textwrap
from collections.abc import Iterable, Iterator, Sequence

from tailwatch import api
from tailwatch_analyzer.wording import milliseconds
from tailwatch_cli.terminal import printable

WIDEST = 100
MOST_REPLICAS = 5


def report(found: api.Explanation) -> str:
    return "\n\n".join("\n".join(lines) for lines in map(list, _parts(found)) if lines)


def _parts(found: api.Explanation) -> Iterator[Iterable[str]]:
    yield _wrapped(found.summary)
    if found.causes:
        yield _wrapped(f"What to do: {found.causes[0].advice}")
    yield _periods(found)
    yield _table((found.service, "normal", "during"), _latency(found))
    if found.causes:
        yield _table(
            ("Evidence", "normal", "during", "samples"),
            [
                (e.what, _amount(e.normal, e.unit), _amount(e.during, e.unit), f"{e.samples:,}")
                for e in found.causes[0].evidence
            ],
        )
    if len(found.stages) > 1:
        yield _table(
            ("Mean time by stage", "normal", "slow"),
            [(s.stage, _amount(s.normal_ms), _amount(s.slow_ms)) for s in found.stages],
        )
    if len(found.replicas) > 1:
        yield _table(
            ("Slowest replicas", "normal p50", "p50", "p99", "requests"),
            [
                (
                    each.instance,
                    *map(_amount, (each.normal.p50_ms, each.during.p50_ms, each.during.p99_ms)),
                    f"{each.during.requests:,.0f}",
                )
                for each in found.replicas[:MOST_REPLICAS]
            ],
        )
    yield _table(
        ("What sets slow requests apart", "others", "slow"),
        [
            (f"{d.attribute} {d.condition}", f"{d.other_share:.0%}", f"{d.slow_share:.0%}")
            for d in found.attributes
        ],
    )
    yield _table(
        ("Metrics that moved", "normal", "during", "when"),
        [
            (f"{m.name} {m.where}", _amount(m.normal, m.unit), _amount(m.during, m.unit), m.when)
            for m in found.metrics
        ],
    )
    yield _table(
        ("Example traces", "began", "slow in", "took"),
        [
            (e.trace_id, f"{e.start_time:%H:%M:%S}", e.stage, _amount(e.duration_ms))
            for e in found.examples
        ],
    )
    if others := found.causes[1:]:
        lines = (_wrapped(each.summary, f"  {n}. ") for n, each in enumerate(others, 2))
        yield ["Other possible causes", *(line for own in lines for line in own)]


def _periods(found: api.Explanation) -> Iterator[str]:
    for name, period in (("During", found.period), ("Normal", found.normal_period)):
        if period:
            same_day = period.start.date() == period.end.date()
            end = f"{period.end:%H:%M:%S}" if same_day else f"{period.end:%Y-%m-%d %H:%M:%S}"
            yield f"{name}: {period.start:%Y-%m-%d %H:%M:%S} to {end} UTC"
    if found.environment:
        yield f"Environment: {printable(found.environment)}"


def _latency(found: api.Explanation) -> list[Sequence[str]]:
    both = found.normal, found.during
    rows = [
        *(
            (p, *(_amount(getattr(each, f"{p}_ms")) for each in both))
            for p in ("p50", "p90", "p99")
        ),
        ("requests", *(f"{each.requests:,.0f}" for each in both)),
        ("errors", *(f"{each.errors:,.0f}" for each in both)),
    ]
    return [row for row in rows if not set(row[1:]) <= {"-", "0"}]


def _amount(value: float | None, unit: str = "ms") -> str:
    if value is None:
        return "-"
    if unit == "ms":
        return milliseconds(value)
    number = f"{value:,.0f}" if 10 <= abs(value) < 1e15 else f"{value:.2g}"
    return f"{number}{'' if unit in ('', '%', '/s') else ' '}{unit}"


def _wrapped(text: str, lead: str = "") -> list[str]:
    width = min(shutil.get_terminal_size((WIDEST, 0)).columns, WIDEST)
    return textwrap.wrap(
        lead + printable(text),
        width,
        subsequent_indent=" " * len(lead),
        break_long_words=False,
        break_on_hyphens=False,
    )


def _table(heading: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    lines = [heading, *((f"  {first}", *rest) for first, *rest in rows)] if rows else []
    cells = [list(map(printable, line)) for line in lines]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for first, *rest in cells:
        yield "  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]).rstrip()
