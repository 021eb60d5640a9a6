"""The real Node SDK, over JSON."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.collector.harness import RunningCollector
from tests.support.programs import program

PACKAGES = [
    f"@opentelemetry/{name}"
    for name in (
        "api",
        "resources",
        "sdk-trace-base",
        "sdk-metrics",
        "exporter-trace-otlp-http",
        "exporter-metrics-otlp-http",
    )
]


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_the_stock_node_sdk(tmp_path, compression):
    program("npm")
    app = shutil.copy(Path(__file__).with_name("node_app.js"), tmp_path)
    install = ["npm", "install", "--prefix", tmp_path, "--ignore-scripts", "--no-audit"]
    subprocess.run([*install, *PACKAGES], check=True)
    with RunningCollector(tmp_path / "data") as collector:
        settings = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url,
            "OTEL_EXPORTER_OTLP_COMPRESSION": compression,
        }
        subprocess.run(["node", app], env=os.environ | settings, check=True)
    spans = {row["name"]: row for row in collector.rows("spans", "service = 'node-app'")}
    model, request = spans["model"], spans["request"]
    assert (model["parent_span_id"], request["kind"]) == (request["span_id"], "server")
    assert json.loads(model["attributes"]) == {
        "size": 4,
        "share": 0.5,
        "tags": ["a", "é"],
        "hit": False,
        "cut": "\N{REPLACEMENT CHARACTER}",
        "huge": 1e30,
    }
    assert model["failed"]
    assert json.loads(model["events"])[0]["attributes"] == {"at": 1}
    assert json.loads(model["links"])[0]["span_id"] == request["span_id"]
    points = {row["name"]: row for row in collector.rows("metrics")}
    assert (points["latency"]["sum"], points["served"]["value"]) == (7, 3)
