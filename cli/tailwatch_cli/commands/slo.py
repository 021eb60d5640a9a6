"""`tailwatch slo`."""

import json
import time
from typing import TYPE_CHECKING, Annotated

from typer import Option

from tailwatch.errors import UserError
from tailwatch_cli.options import ConfigFile, Data
from tailwatch_cli.terminal import print_table, printable

if TYPE_CHECKING:
    from tailwatch import api

COLUMNS = "service", "objective", "limit", "requests", "bad", "budget left", "burn rates", "state"


def slo(
    data: Data = None,
    config: ConfigFile = None,
    service: Annotated[str | None, Option(help="Only this service.")] = None,
    environment: Annotated[str | None, Option(help="Only this environment.")] = None,
    suggest: Annotated[
        bool, Option("--suggest", help="Print tighter SLOs, and first ones, with their evidence.")
    ] = False,
    as_json: Annotated[bool, Option("--json", help="Print what the API would.")] = False,
) -> None:
    """Show error budgets and burn rates, whether or not `tailwatch up` is running."""
    from tailwatch.config import load_config
    from tailwatch_analyzer.slo.budgets import Budgets, chooser
    from tailwatch_analyzer.slo.suggestions import suggestions
    from tailwatch_store.folder import Folder
    from tailwatch_store.queries import Telemetry

    settings = load_config(config, data=data)
    folder = Folder(settings.data)
    if not (folder.tables.exists() or folder.control.exists()):
        raise UserError(f"{folder.root} holds no data. Name the folder of `up` with --data.")
    telemetry, wanted, now_s = Telemetry(folder), chooser(environment, service), time.time()
    suggested = suggestions(settings.slo, telemetry, now_s, wanted) if suggest else []
    every = [] if suggest else Budgets(settings.slo, telemetry).statuses(now_s)
    statuses = [each for each in every if wanted(each.environment, each.service)]
    if as_json:
        print(json.dumps([each.model_dump(mode="json") for each in (*suggested, *statuses)]))
    elif suggest:
        nothing = "The record supports no new SLO. A first one needs 3 days, and a tighter one 7."
        print("\n".join(map(_with_evidence, suggested)).rstrip() or nothing)
    elif statuses:
        print_table(COLUMNS, [_row(s, each) for s in statuses for each in s.objectives])
    elif every:
        raise UserError("No SLO matches --service and --environment. Leave them out to see all.")
    else:
        print("The config has no [[slo]]. Name another with --config, or try --suggest.")


def _row(status: "api.SloStatus", objective: "api.Objective") -> list[object]:
    budget = objective.budget
    rates = (f"{burn.window}: {burn.rate:.1f}" for burn in budget.burns if burn.rate is not None)
    period = f"{objective.period_days:g}d"
    return [
        status.service + (status.environment and f" ({status.environment})"),
        objective.title,
        f"{objective.limit_ms:,.10g} ms",
        round(budget.requests),
        round(budget.bad),
        "-" if budget.left_ratio is None else f"{budget.left_ratio:,.0%} of {period}",
        ", ".join(rates) or "-",
        budget.state.replace("_", " "),
    ]


def _with_evidence(suggestion: "api.SloSuggestion") -> str:
    """The evidence is in comments, so that all of it can be pasted."""
    what = "Replaces the SLO of" if suggestion.replaces else "A first SLO for"
    record = f"{suggestion.requests:,.0f} requests on {suggestion.days} days"
    lines = [f"{what} {printable(suggestion.name)}, from {record}."]
    for limit in suggestion.limits:
        now = f", down from {limit.current_ms:,.10g} ms," if limit.current_ms else ""
        lines.append(
            f"p{limit.percentile:g} was {_ms(limit.measured_ms)}, and {_ms(limit.worst_day_ms)} on "
            f"its worst day. {_ms(limit.limit_ms)}{now} would have left {limit.left_ratio:.0%} of "
            "the budget."
        )
    return "".join(f"# {line}\n" for line in lines) + suggestion.toml


def _ms(ms: float) -> str:
    return f"{float(f'{ms:.3g}'):,.10g} ms"
