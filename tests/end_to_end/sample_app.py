"""A FastAPI service with the stock OpenTelemetry SDK, and nothing of tailwatch."""

import asyncio
import random

from fastapi import FastAPI
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.instrumentation.fastapi import FastAPIInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)

app = FastAPI()
FastAPIInstrumentor.instrument_app(app)


@app.post("/predict")
async def predict(slowdown: float = 1) -> dict[str, float]:
    with trace.get_tracer(__name__).start_as_current_span("model.predict"):
        await asyncio.sleep(slowdown * 0.01 * random.lognormvariate(0, 0.25))
    return {"score": 0.5}
