"""What the routes are handed."""

from typing import Annotated

from fastapi import Depends, Query, Request

from tailwatch.config import Role
from tailwatch_analyzer.analyzer import Analyzer


async def _analyzer(request: Request) -> Analyzer:
    analyzer: Analyzer = request.app.state.analyzer
    return analyzer


async def _operator(request: Request) -> str:
    name: str = request.app.state.gate.admit(request.headers, Role.OPERATOR)
    return name


Running = Annotated[Analyzer, Depends(_analyzer)]
Operator = Annotated[str, Depends(_operator)]
Limit = Annotated[int, Query(ge=1, le=1000)]
Id = Annotated[int | None, Query(ge=1, lt=2**63)]
