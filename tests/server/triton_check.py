"""Uses the model `echo` through NVIDIA's tritonclient. Arguments: the HTTP and the gRPC port."""

import asyncio
import sys

import numpy as np
import tritonclient.grpc as triton_grpc
import tritonclient.http as triton_http
import tritonclient.http.aio
from tritonclient.utils import InferenceServerException, triton_to_np_dtype

HTTP, GRPC = (f"127.0.0.1:{port}" for port in sys.argv[1:])


def inputs_for(module, arrays, json_for=()):
    inputs = [module.InferInput(name, array.shape, name) for name, array in arrays.items()]
    for each, array in zip(inputs, arrays.values(), strict=True):
        options = {"binary_data": False} if each.name() in json_for else {}
        each.set_data_from_numpy(array, **options)
    return inputs


def same(result, arrays):
    for name, array in arrays.items():
        got = result.as_numpy(f"{name}_out")
        assert got.dtype == array.dtype and np.array_equal(got, array), (name, got)


def check(module, client, arrays):
    assert client.is_server_live() and client.is_server_ready()
    assert client.is_model_ready("echo") and client.is_model_ready("echo", "1")
    assert not client.is_model_ready("other")
    inputs = inputs_for(module, arrays)
    same(client.infer("echo", inputs), arrays)
    wanted = [module.InferRequestedOutput("FP16_out")]
    options = {"priority": 1, "timeout": 10_000_000, "parameters": {"client": "a"}}
    result = client.infer("echo", inputs, "1", wanted, "id-1", **options)
    same(result, {"FP16": arrays["FP16"]})
    assert result.as_numpy("FP32_out") is None and "id-1" in str(result.get_response())
    for model, sent, cause in [("other", inputs, "no model"), ("echo", inputs[1:], "the inputs")]:
        try:
            client.infer(model, sent)
        except InferenceServerException as error:
            assert cause in error.message(), error
        else:
            raise AssertionError(cause)


async def check_aio(arrays):
    async with tritonclient.http.aio.InferenceServerClient(HTTP) as client:
        inputs = inputs_for(triton_http, arrays)
        for result in await asyncio.gather(*(client.infer("echo", inputs) for _ in range(20))):
            same(result, arrays)


with triton_http.InferenceServerClient(HTTP) as client:
    assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
    names = [each["datatype"] for each in client.get_model_metadata("echo")["inputs"]]
    arrays = {name: np.arange(6).reshape(2, 3).astype(triton_to_np_dtype(name)) for name in names}
    arrays["BYTES"] = np.array([["żółw".encode(), b"", b"a"]] * 2, object)
    check(triton_http, client, arrays)
    same(client.infer("echo", inputs_for(triton_http, arrays, set(names) - {"FP16"})), arrays)
    inputs = inputs_for(triton_http, arrays)
    as_json = [triton_http.InferRequestedOutput("INT64_out", binary_data=False)]
    same(client.infer("echo", inputs, outputs=as_json), {"INT64": arrays["INT64"]})
    same(client.async_infer("echo", inputs).get_result(), arrays)
    for way in ("gzip", "deflate"):
        options = {"request_compression_algorithm": way, "response_compression_algorithm": way}
        same(client.infer("echo", inputs, **options), arrays)
asyncio.run(check_aio(arrays))

with triton_grpc.InferenceServerClient(GRPC) as client:
    assert client.get_server_metadata().name == "tailwatch"
    assert [each.datatype for each in client.get_model_metadata("echo").inputs] == names
    check(triton_grpc, client, arrays)
    inputs = inputs_for(triton_grpc, arrays)
    same(client.infer("echo", inputs, compression_algorithm="gzip", client_timeout=20), arrays)
