"""Faults on a real GPU: `tailwatch serve` on CUDA, and what the analyzer makes of them.

It needs an NVIDIA GPU and `onnxruntime-gpu`: python -m bench.gpu FOLDER
"""

import argparse
import json
import multiprocessing
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from pathlib import Path

import httpx
import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from bench.faults.pages import Pages
from bench.faults.score import report
from tailwatch_cli import traffic
from tailwatch_cli.demo.lab.trial import PERCENTILES, percentile_ms
from tests.support.processes import TAILWATCH, free_port, running, wait_for
from tests.support.stack import started

WIDTH, ROWS, LAYERS = 2048, 8192, 16
RATE_PER_S, LEARN_S, FAULT_S, REST_S = 25, 45, 14, 34
INPUT = np.linspace(-1, 1, WIDTH, dtype=np.float32)[None]
TENSOR = {"name": "x", "datatype": "FP32", "shape": [1, WIDTH], "data": INPUT[0].tolist()}
BODY = json.dumps({"inputs": [TENSOR]}).encode()


def write_model(path: Path) -> None:
    """A small request that makes much work: each row is spread out, then multiplied many times."""
    random = np.random.default_rng(0)
    constants = {
        "w": random.normal(0, 1.5 / WIDTH**0.5, (WIDTH, WIDTH)).astype(np.float32),
        "spread": np.linspace(0.5, 1.5, ROWS, dtype=np.float32)[:, None],
        "axis": np.array([1]),
    }
    nodes = [
        helper.make_node("Unsqueeze", ["x", "axis"], ["row"]),
        helper.make_node("Mul", ["row", "spread"], ["h0"]),
    ]
    for layer in range(LAYERS):
        nodes.append(helper.make_node("MatMul", [f"h{layer}", "w"], [f"m{layer}"]))
        nodes.append(helper.make_node("Tanh", [f"m{layer}"], [f"h{layer + 1}"]))
    nodes.append(helper.make_node("ReduceMean", [f"h{LAYERS}", "axis"], ["y"], keepdims=0))
    ends = ([helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, ["n", WIDTH])] for n in "xy")
    weights = [numpy_helper.from_array(value, name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "vision", *ends, weights)
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9), path
    )


def _rival(model, ready, busy):
    onnxruntime.preload_dlls()
    session = onnxruntime.InferenceSession(model, providers=["CUDAExecutionProvider"])
    session.run(None, {"x": INPUT})
    ready.wait()
    while multiprocessing.parent_process().is_alive():
        session.run(None, {"x": INPUT}) if busy else time.sleep(1)


@contextmanager
def rivals(model, count, busy=True):
    context = multiprocessing.get_context("spawn")
    ready = context.Barrier(count + 1)
    processes = [context.Process(target=_rival, args=(model, ready, busy)) for _ in range(count)]
    try:
        for process in processes:
            process.start()
        ready.wait(120)
        yield
    finally:
        for process in processes:
            process.kill()
            process.join()


def trials(model, capacity_per_s):
    """The right kind, the level, what to do, and the rate. With no kind, nobody should be paged."""
    for level, count, times in (("low", 2, 0.9), ("medium", 4, 1.05), ("high", 8, 1.3)):
        yield "gpu.contention", level, rivals(model, count), RATE_PER_S
        idler = rivals(model, 1, busy=False) if level == "medium" else nullcontext()
        yield "queue.overload", level, idler, capacity_per_s * times
    yield None, "", rivals(model, 1, busy=False), RATE_PER_S


def play(url, model, pages, record):
    loads = []

    def load(rate_per_s, seconds):
        arrivals_s = traffic.poisson(rate_per_s, seconds, len(loads))
        loads.append(pool.submit(traffic.measure, url, [BODY], arrivals_s, 30))
        return loads[-1]

    def levels(future):
        while not future.done():
            pages.note(time.time())
            time.sleep(0.1)
        return {f"p{p}_ms": percentile_ms(future.result(), p) for p in PERCENTILES}

    with ThreadPoolExecutor() as pool:
        before = levels(load(RATE_PER_S, LEARN_S))
        for kind, level, fault, rate_per_s in trials(model, 1000 / (before["p50_ms"] - 1)):
            meanwhile = load(RATE_PER_S, 8)  # While the rivals start.
            with fault:
                start_s = time.time()
                extra = [load(rate_per_s - RATE_PER_S, FAULT_S)] if rate_per_s > RATE_PER_S else []
                levels(meanwhile)
                during = levels(load(RATE_PER_S, max(start_s + FAULT_S - time.time(), 5)))
                for each in extra:
                    levels(each)
                end_s = time.time()
            row = {
                "fault": kind,
                "kinds": [kind],
                "level": level,
                "before": before,
                "during": during,
            }
            row |= {"service": "vision", "server": "tailwatch", "stage": None, "victim": None}
            print(kind, level, before, during, flush=True)
            if kind:
                record["trials"].append(row | {"strength": 0, "start_s": start_s, "end_s": end_s})
            levels(load(RATE_PER_S, REST_S if kind else 10))


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.gpu", description=__doc__)
    parser.add_argument("folder", type=Path, help="A new one, for the data and truth.json.")
    folder = parser.parse_args().folder.resolve()
    folder.mkdir()
    model, port = str(folder / "vision.onnx"), free_port()
    write_model(Path(model))
    config = '[serve]\ndevice = "cuda"\n[serve.policy.batching]\nmax_size = 1\n'
    url = f"http://127.0.0.1:{port}/v2/models/vision"
    with started(folder, config) as stack:
        serve = TAILWATCH, "serve", model, "--port", port, "--otlp", stack.otlp_url
        with running(*serve, cwd=folder), httpx.Client(base_url=stack.url, timeout=60) as http:
            wait_for(lambda: httpx.get(f"{url}/ready").is_success, timeout_s=90)
            served = httpx.post(f"{url}/infer", content=BODY).json()["outputs"][0]["data"]
            on_cpu = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
            error = np.abs(on_cpu.run(None, {"x": INPUT})[0].ravel() - np.ravel(served)).max()
            print(f"The served answer is within {error:.1g} of the CPU's.", flush=True)
            pages, record = Pages(http.get), {"start_s": time.time(), "trials": []}
            play(f"{url}/infer", model, pages, record)
            record |= {"end_s": time.time(), "pages": pages.final()}
    (folder / "truth.json").write_text(json.dumps(record, indent=1))
    print(report(record["trials"], record["pages"], record["start_s"]))


if __name__ == "__main__":
    main()
