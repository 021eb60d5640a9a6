"""The `[[adapter]]` tables: how one kind of server's spans become requests and stages."""

import re
from typing import Literal, Self

from pydantic import Field, model_validator

from tailwatch.config.section import Section
from tailwatch.conventions import Stage

BUILT_IN = ("vllm", "sglang", "triton", "tgi", "ray-serve")

Column = Literal[
    "route",
    "instance",
    "model",
    "model_version",
    "gpu",
    "hardware",
    "batch_size",
    "queue_depth",
    "cache_result",
    "input_size",
    "input_tokens",
    "output_tokens",
    "first_token",
]


class Match(Section, frozen=True):
    """Spans that meet every condition given."""

    name: re.Pattern[str] | None = Field(None, description="Found anywhere in the span's name.")
    service: re.Pattern[str] | None = None
    scope: re.Pattern[str] | None = Field(None, description="The instrumentation scope's name.")
    attribute: str | None = Field(None, description="A key that the span has.")
    event: str | None = Field(None, description="An event that the span has.")
    root: bool | None = Field(None, description="Whether the span has no parent.")

    @model_validator(mode="after")
    def _narrows(self) -> Self:
        if not (self.name or self.service or self.scope or self.attribute or self.event):
            raise ValueError("give at least one of name, service, scope, attribute and event")
        return self


class Adapter(Section, frozen=True):
    name: str
    request: Match | None = Field(None, description="The span that stands for a request.")
    inner: tuple[Match, ...] = Field((), description="Server spans that are part of a request.")
    ignore: tuple[Match, ...] = Field((), description="Spans that only look like requests.")

    spans: dict[Stage, re.Pattern[str]] = Field({}, description="Stages by a span's name.")
    flat: bool = Field(False, description="Use only those spans, wherever they are in the tree.")
    events: dict[Stage, tuple[tuple[str, str], ...]] = Field(
        {}, description="Stages that run from one event to another, on a span or its child."
    )
    durations: dict[Stage, tuple[str, ...]] = Field(
        {}, description="Stages that are attributes. The first found counts; `a + b` adds two."
    )
    unit: Literal["s", "ms", "us", "ns"] = Field("s", description="Of times that name none.")

    columns: dict[Column, tuple[str, ...]] = Field(
        {}, description="Attributes, on any span of the request, that fill these columns."
    )
    route: str | None = Field(None, description=r"A fixed route. \1 is a group of `request.name`.")
    model: str | None = Field(None, description="The model, where no attribute names it.")
    wait_s: float = Field(0, ge=0, le=30, description="For spans from its other processes.")
    any_span_fails: bool = Field(False, description="An error on any of its spans fails it.")

    @model_validator(mode="after")
    def _complete(self) -> Self:
        describes = self.model_fields_set - {"name", "inner", "ignore"}
        if describes and self.request is None and self.name not in BUILT_IN:
            raise ValueError("say which span is the request, as in request = { name = '^infer$' }")
        if self.route and self.request and self.request.name:
            try:
                self.request.name.sub(self.route, "")
            except (re.error, IndexError) as error:
                raise ValueError(f"route does not fit request.name: {error}") from None
        return self
