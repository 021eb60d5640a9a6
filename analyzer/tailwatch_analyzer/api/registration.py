"""Model servers offer themselves as targets of actions."""

from fastapi import APIRouter

from tailwatch.config import Target
from tailwatch_analyzer.api.context import Operator, Running

router = APIRouter()


@router.put("/targets", status_code=204)
def register(analyzer: Running, target: Target, _: Operator) -> None:
    """Called by `tailwatch serve --register`. A `[[target]]` in the config takes precedence."""
    analyzer.targets.register(target)
