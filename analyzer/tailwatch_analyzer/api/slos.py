"""Objectives and their error budgets."""

import time

from fastapi import APIRouter

from tailwatch import api
from tailwatch_analyzer.api.context import Running
from tailwatch_analyzer.slo.budgets import chooser
from tailwatch_analyzer.slo.suggestions import suggestions

router = APIRouter()


@router.get("/slos")
def slos(
    analyzer: Running, service: str | None = None, environment: str | None = None
) -> list[api.SloStatus]:
    """Error budgets and burn rates, the most troubled first."""
    wanted = chooser(environment, service)
    found = analyzer.budgets.statuses(time.time())
    return [each for each in found if wanted(each.environment, each.service)]


@router.get("/slos/suggestions")
def suggested_slos(
    analyzer: Running, service: str | None = None, environment: str | None = None
) -> list[api.SloSuggestion]:
    """Tighter SLOs, and first ones for services that have none, where the record supports them."""
    wanted = chooser(environment, service)
    return suggestions(analyzer.config.slo, analyzer.telemetry, time.time(), wanted)
