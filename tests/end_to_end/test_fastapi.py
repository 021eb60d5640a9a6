"""FastAPI's two instrumentations, alone and together, through the real SDK and collector."""

import sys

import pytest

import tailwatch
from tests.support.processes import running, wait_for
from tests.support.stack import started

APP = """
import sys, time
from fastapi import BackgroundTasks, Depends, FastAPI
from fastapi.testclient import TestClient
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.instrumentation.fastapi import FastAPIInstrumentor
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

way, url = sys.argv[1:]
provider = TracerProvider(resource=Resource({"service.name": way}))
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(f"{url}/v1/traces")))
trace.set_tracer_provider(provider)
app = FastAPI(telemetry={"tracing": way != "instrumentor"})
if way != "built-in":
    FastAPIInstrumentor.instrument_app(app)

@app.get("/healthz")
def health():
    return "ok"

@app.post("/score/{user}", dependencies=[Depends(lambda: time.sleep(0.02))])
def score(user: int, tasks: BackgroundTasks):
    tasks.add_task(time.sleep, 1)
    with trace.get_tracer("app").start_as_current_span("predict", attributes={"model.name": "gbm"}):
        time.sleep(0.03)
    return {"score": user}

client = TestClient(app)
for user in (1, 2):
    client.get("/healthz").raise_for_status()
    client.post(f"/score/{user}").raise_for_status()
"""


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with started(tmp_path_factory.mktemp("fastapi")) as stack:
        yield stack


@pytest.mark.parametrize("way", ["built-in", "instrumentor", "both"])
def test_each_call_is_one_request_with_its_stages(stack, way):
    with running(sys.executable, "-c", APP, way, stack.otlp_url) as app:
        assert app.wait(60) == 0

    def stored():
        with tailwatch.connect(stack.data) as db:
            requests = db.execute("FROM requests WHERE service = ?", [way]).df()
            ends = "SELECT trace_id, start_ns FROM spans WHERE name ILIKE '%background%'"
            return len(requests) and [requests.merge(db.sql(ends).df(), on="trace_id")]

    (requests,) = wait_for(stored)
    requests = requests.drop_duplicates("span_id")
    assert requests[["route", "model"]].values.tolist() == [["/score/{user}", "gbm"]] * 2
    assert (requests["model_ms"] >= 30).all()
    assert (requests["end_ns"] < requests["start_ns_y"] + 10**9).all()  # Before the task ended.
    if way == "built-in":  # It steps back where the instrumentor is present.
        assert (requests["preprocess_ms"] >= 20).all()
