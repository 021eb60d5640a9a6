"""What-if replay."""

from fastapi import APIRouter

from tailwatch import api
from tailwatch_analyzer.api.context import Running
from tailwatch_analyzer.replay.answer import answer
from tailwatch_analyzer.replay.apart import apart
from tailwatch_analyzer.replay.stored import question

router = APIRouter()


@router.post("/whatif")
def whatif(analyzer: Running, request: api.WhatIfRequest) -> api.WhatIf:
    """Run recorded traffic through the scheduler under other settings. It changes nothing."""
    found = question(analyzer.telemetry, analyzer.control, analyzer.config.slo, request)
    return apart(answer, *found)
