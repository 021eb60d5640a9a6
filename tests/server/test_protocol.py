"""Binary tensors, compression and gRPC on a running server."""

import gzip
import json
import socket
import subprocess
import sys
import zlib
from pathlib import Path

import grpc
import numpy as np
import pytest

from tailwatch_server import grpc_messages as messages
from tailwatch_server.grpc_front import SERVICE
from tailwatch_server.tensors import DATATYPES, to_raw
from tests.server.echo import extremes, write_echo
from tests.server.support import outputs, serving, tensor
from tests.support.processes import free_port, run_cli

ARRAYS = extremes()
AS_JSON = {"inputs": [tensor(name, name, array.tolist()) for name, array in ARRAYS.items()]}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_echo(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def echo(model):
    port = free_port()
    with serving(model, "--grpc-port", port) as server:
        server.grpc_port = port
        with grpc.insecure_channel(f"127.0.0.1:{port}") as server.channel:
            yield server


def call(channel, method, request, kind):
    body = request if isinstance(request, bytes) else request.SerializeToString()
    send = channel.unary_unary(f"/{SERVICE}/{method}")
    return kind.FromString(send(body, timeout=20, wait_for_ready=True))


def raw_request(**fields):
    inputs = [{"name": name, "datatype": name, "shape": [2, 3]} for name in ARRAYS]
    usual = {"model_name": "echo", "raw_input_contents": list(map(to_raw, ARRAYS.values()))}
    return messages.InferRequest(inputs=inputs, **usual | fields)


def test_every_datatype_survives_json(echo):
    got = outputs(echo.infer(json.dumps(AS_JSON)).json())
    for name, array in ARRAYS.items():
        assert np.array_equal(np.array(got[f"{name}_out"], array.dtype), array.ravel()), name


def test_binary_and_json_tensors_mix(echo):
    inputs, tail = [], b""
    for index, (name, array) in enumerate(ARRAYS.items()):
        inputs.append(tensor(name, name, array.tolist()))
        if index % 2 == 0:
            del inputs[-1]["data"]
            inputs[-1]["parameters"] = {"binary_data_size": len(raw := to_raw(array))}
            tail += raw
    wanted = [
        {"name": "BYTES_out"},
        {"name": "INT8_out", "parameters": {"binary_data": False}},
        {"name": "FP16_out"},
    ]
    parameters = {"binary_data_output": True}
    request = {"id": "ż", "inputs": inputs, "outputs": wanted, "parameters": parameters}
    head = json.dumps(request).encode()
    reply = echo.infer(head + tail, **{"inference-header-content-length": str(len(head))})
    cut = int(reply.headers["inference-header-content-length"])
    response = json.loads(reply.content[:cut])
    assert response["id"] == "ż"
    assert [each["name"] for each in response["outputs"]] == [each["name"] for each in wanted]
    assert response["outputs"][1]["data"] == ARRAYS["INT8"].ravel().tolist()
    assert reply.content[cut:] == to_raw(ARRAYS["BYTES"]) + ARRAYS["FP16"].tobytes()


def test_compressed_bodies(echo):
    body = json.dumps(AS_JSON).encode()
    for encoding, sent, status in [
        ("gzip", gzip.compress(body), 200),
        ("deflate", zlib.compress(body), 200),
        ("gzip", gzip.compress(body)[:-4], 400),
        ("gzip", body, 400),
        ("gzip", gzip.compress(body + b" " * (17 << 20), 1), 413),
        ("br", body, 415),
    ]:
        reply = echo.infer(sent, **{"content-encoding": encoding})
        assert (reply.status_code, "error" in reply.json()) == (status, status != 200)


def test_grpc_inference(echo):
    reply = call(echo.channel, "ModelInfer", raw_request(id="a"), messages.InferResponse)
    assert (reply.model_name, reply.model_version, reply.id) == ("echo", "1", "a")
    assert [(each.datatype, each.shape) for each in reply.outputs] == [(n, [2, 3]) for n in ARRAYS]
    assert reply.raw_output_contents == list(map(to_raw, ARRAYS.values()))


def test_grpc_health_and_metadata(echo):
    for method in ("ServerLive", "ServerReady"):
        assert call(echo.channel, method, b"", messages.Flag).value
    assert call(echo.channel, "ServerMetadata", b"", messages.ServerMetadata).name == "tailwatch"
    for name, ready in [("echo", True), ("other", False)]:
        asked = messages.ModelRequest(name=name)
        assert call(echo.channel, "ModelReady", asked, messages.Flag).value == ready
    asked = messages.ModelRequest(name="echo", version="1")
    about = call(echo.channel, "ModelMetadata", asked, messages.ModelMetadata)
    assert [(each.datatype, each.shape) for each in about.inputs] == [
        (name, [-1, -1]) for name in DATATYPES
    ]


@pytest.mark.parametrize(
    ("make", "code", "cause"),
    [
        (lambda: b"\xff\xff", "INVALID_ARGUMENT", "not one of"),
        (lambda: raw_request(model_name="other"), "NOT_FOUND", "no model"),
        (lambda: raw_request(model_version="7"), "NOT_FOUND", "no version"),
        (lambda: raw_request(raw_input_contents=[b""]), "INVALID_ARGUMENT", "every input"),
        (lambda: raw_request(raw_input_contents=[b"1"] * 13), "INVALID_ARGUMENT", "too little"),
        (lambda: raw_request(id="a" * (17 << 20)), "RESOURCE_EXHAUSTED", "larger than max"),
    ],
)
def test_grpc_errors(echo, make, code, cause):
    with pytest.raises(grpc.RpcError) as raised:
        call(echo.channel, "ModelInfer", make(), messages.InferResponse)
    assert raised.value.code().name == code
    assert cause in raised.value.details()


def test_a_busy_grpc_port_stops_only_a_server_that_asked_for_it(model):
    while True:
        try:
            busy = socket.create_server(("127.0.0.1", (port := free_port()) + 1))
            break
        except OSError:
            continue
    with busy:
        with serving(model, port=port) as server:
            assert server.infer(json.dumps(AS_JSON)).status_code == 200
        refused = run_cli("serve", model, "--port", free_port(), "--grpc-port", port + 1)
    assert refused.returncode == 1
    assert "--grpc-port" in refused.stderr


@pytest.mark.slow
def test_tritonclient(echo, tmp_path):
    """It has an environment of its own, because it caps a library that onnx also needs."""
    subprocess.run([sys.executable, "-m", "venv", tmp_path], check=True)
    python = tmp_path / "bin/python"
    install = [python, "-m", "pip", "install", "-q", "--no-compile", "tritonclient[grpc,http]"]
    subprocess.run(install, check=True)
    script = Path(__file__).with_name("triton_check.py")
    subprocess.run([python, script, str(echo.port), str(echo.grpc_port)], check=True)
