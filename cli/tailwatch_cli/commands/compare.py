"""`tailwatch compare`."""

import os
from datetime import timedelta
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Exit, Option

from tailwatch.errors import UserError
from tailwatch_cli.options import ConfigFile, Data, moment
from tailwatch_cli.terminal import print_table, printable

if TYPE_CHECKING:
    from tailwatch import api

# 1 and 2 are taken by mistakes, so a pipeline never rolls back for a typo.
EXIT_CODES = {"pass": 0, "fail": 3, "cannot_tell": 4}
AROUND = timedelta(hours=1)


def _text(*flags: str, metavar: str, help: str) -> Any:
    return Option(*flags, metavar=metavar, help=help)


def compare(
    service: Annotated[str | None, Argument(help="Needed if there are several.")] = None,
    baseline: Annotated[
        str | None, _text(metavar="VALUE", help="Default: the one before the candidate.")
    ] = None,
    candidate: Annotated[str | None, _text(metavar="VALUE", help="Default: the newest.")] = None,
    by: Annotated[
        str, _text(metavar="KEY", help="version, model, hardware, instance, host or an attribute.")
    ] = "version",
    start: Annotated[
        str | None, _text("--from", metavar="TIME", help="ISO 8601; UTC if it has no zone.")
    ] = None,
    end: Annotated[str | None, _text("--to", metavar="TIME", help="Not included.")] = None,
    baseline_from: Annotated[
        str | None, _text(metavar="TIME", help="Give the baseline a range of its own.")
    ] = None,
    baseline_to: Annotated[str | None, _text(metavar="TIME", help="Default: --from.")] = None,
    at: Annotated[
        str | None, _text(metavar="TIME", help="Compare the hour after this with the hour before.")
    ] = None,
    environment: Annotated[
        str | None, _text(metavar="NAME", help="Needed if the service is in several.")
    ] = None,
    route: Annotated[str | None, _text(metavar="NAME", help="Only this route.")] = None,
    model: Annotated[str | None, _text(metavar="NAME", help="Only this model.")] = None,
    measure: Annotated[
        Literal["duration", "first_token", "per_token"] | None,
        Option(help="Default: the duration, or for an LLM both token times."),
    ] = None,
    percentile: Annotated[
        list[float] | None, _text(metavar="P", help="Repeat it for several. Default: 50, 90, 99.")
    ] = None,
    max_slowdown: Annotated[
        str | None, _text(metavar="N%", help="For each percentile. Default: 5%, wider in the tail.")
    ] = None,
    max_error_rise: Annotated[
        str | None, _text(metavar="N%", help="In points of the error rate.")
    ] = None,
    confidence: Annotated[str, _text(metavar="N%", help="Of all intervals together.")] = "95%",
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    url: Annotated[
        str | None,
        _text("--url", metavar="URL", help="Ask a `tailwatch up`. Token: TAILWATCH_API_TOKEN."),
    ] = None,
    data: Data = None,
    config: ConfigFile = None,
) -> None:
    """Set two versions, A/B arms, kinds of hardware or time ranges side by side.

    It exits with 0 if the candidate passes, 3 if it is worse, and 4 if that cannot be told yet.
    Mistakes exit with 1 or 2. `tailwatch up` need not be running.
    """
    from pydantic import ValidationError

    from tailwatch import Client, api

    old, new = _ranges(start, end, baseline_from, baseline_to, at)
    chosen = {"service": service, "environment": environment, "route": route, "model": model}
    try:
        asked = api.ComparisonRequest.model_validate(
            {**chosen, "by": by, "measure": measure}
            | {"baseline": {"value": baseline, **old}, "candidate": {"value": candidate, **new}}
            | ({"percentiles": percentile} if percentile else {})
            | {
                "confidence": _ratio("--confidence", confidence),
                "max_slowdown": _ratio("--max-slowdown", max_slowdown),
                "max_error_rise": _ratio("--max-error-rise", max_error_rise),
            }
        )
    except ValidationError as error:
        problem = error.errors()[0]
        flag = str(problem["loc"][0]).replace("_", "-").removesuffix("s")
        raise UserError(f"--{flag} is not valid. {problem['msg']}.") from None

    if url:
        with Client(url, os.environ.get("TAILWATCH_API_TOKEN")) as client:
            found = client.compare(asked)
    else:
        from tailwatch.config import load_config
        from tailwatch_analyzer.comparison import stored
        from tailwatch_store.folder import Folder
        from tailwatch_store.queries import Telemetry

        found = stored.compare(Telemetry(Folder(load_config(config, data=data).data)), asked)
    if as_json:
        print(found.model_dump_json(ensure_ascii=True))
    else:
        _print(found)
    raise Exit(EXIT_CODES[found.verdict])


def _ranges(*texts: str | None) -> tuple[dict[str, Any], dict[str, Any]]:
    """Of the baseline and of the candidate."""
    flags = "--from", "--to", "--baseline-from", "--baseline-to", "--at"
    start, end, old_start, old_end, at = map(moment, flags, texts)
    if at and (old_start or old_end):
        raise UserError("--at sets the baseline's range. Leave out --baseline-from and -to.")
    if at:
        if not 1970 < at.year < 2262:
            raise UserError("--at must lie between the years 1970 and 2262.")
        return {"start": start or at - AROUND, "end": at}, {"start": at, "end": end or at + AROUND}
    if old_start or old_end:
        old = {"start": old_start, "end": old_end or start}
        return old, {"start": start or old_end, "end": end}
    return {"start": start, "end": end}, {"start": start, "end": end}


def _ratio(flag: str, text: str | None) -> float | None:
    """A bare 0.5 could mean 0.5% or 50%, and a gate must not guess."""
    try:
        if text is None or text.endswith("%") or float(text) == 0:
            return None if text is None else float(text.removesuffix("%")) / 100
    except ValueError:
        pass
    example = "95%" if flag == "--confidence" else "5%"
    raise UserError(
        f"{flag} cannot be {text!r}. Write a percentage with its sign, as in {example}."
    )


def _print(found: "api.Comparison") -> None:
    from tailwatch_analyzer.comparison.verdict import signed

    def row(each: "api.Difference") -> list[str]:
        shown = "{:.2%}" if each is found.errors else "{:,.2f} ms"
        levels = ["-" if at is None else shown.format(at) for at in (each.baseline, each.candidate)]
        low, high, change, limit = (
            signed(each, figure) for figure in (each.low, each.high, each.change, each.limit)
        )
        verdict = each.verdict.replace("_", " ")
        return [each.what, *levels, change, f"{low} to {high}", limit, verdict]

    place = f" in {found.environment}" if found.environment else ""
    print(printable(f"{found.service}{place}, {found.measure.replace('_', ' ')}"))
    for name, arm in (("Baseline: ", found.baseline), ("Candidate:", found.candidate)):
        when = f", {arm.start:%F %T} to {arm.end:%F %T} UTC" if arm.start else ""
        print(printable(f"{name} {arm.label}, {arm.requests:,.0f} requests{when}"))
    print()
    interval = f"{found.confidence * 100:g}% interval"
    columns = ["", "baseline", "candidate", "change", interval, "limit", "verdict"]
    print_table(columns, [row(each) for each in (*found.percentiles, found.errors)])
    verdict = "" if found.verdict == "cannot_tell" else f"{found.verdict.upper()}. "
    print("", *found.notes, verdict + found.summary, sep="\n")
