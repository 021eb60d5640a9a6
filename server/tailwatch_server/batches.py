"""One batch on a replica. Whatever is wrong with a request reaches that request alone."""

import time
from contextlib import suppress
from itertools import accumulate, pairwise

import numpy as np

from tailwatch_server.http import error_body
from tailwatch_server.protocol import BadRequest, Job
from tailwatch_server.replica import Done
from tailwatch_server.runtime import ModelFailed, OnnxModel
from tailwatch_server.tensors import Array, from_json, to_json

Outcome = list[Array] | BadRequest | ModelFailed


def run_batch(name: str, model: OnnxModel, jobs: list[Job]) -> Done:
    started_ns = time.monotonic_ns()
    inputs = [_decode(model, job) for job in jobs]
    decoded_ns = time.monotonic_ns()
    results = iter(_compute(model, [each for each in inputs if isinstance(each, list)]))
    computed_ns = time.monotonic_ns()
    replies = [
        _reply(name, model, job, next(results) if isinstance(each, list) else each)
        for job, each in zip(jobs, inputs, strict=True)
    ]
    return Done(replies, started_ns, decoded_ns, computed_ns)


def _decode(model: OnnxModel, job: Job) -> Outcome:
    try:
        return list(map(from_json, job.data, job.shapes, model.signature.inputs))
    except BadRequest as error:
        return error


def _compute(model: OnnxModel, requests: list[list[Array]]) -> list[Outcome]:
    """Run the requests together. If that fails, halve them until the culprit is alone."""
    if not requests:
        return []
    if len(requests) == 1:
        try:
            return [model.run(requests[0])]
        except (BadRequest, ModelFailed) as error:
            return [error]
    edges = [0, *accumulate(len(inputs[0]) for inputs in requests)]
    with suppress(BadRequest, ModelFailed):
        outputs = model.run([np.concatenate(parts) for parts in zip(*requests, strict=True)])
        if all(output.shape[:1] == (edges[-1],) for output in outputs):
            return [[output[start:end] for output in outputs] for start, end in pairwise(edges)]
    half = len(requests) // 2
    return _compute(model, requests[:half]) + _compute(model, requests[half:])


def _reply(name: str, model: OnnxModel, job: Job, outcome: Outcome) -> tuple[int, bytes]:
    if not isinstance(outcome, list):
        return 400 if isinstance(outcome, BadRequest) else 500, error_body(str(outcome))
    outputs = list(zip(model.signature.outputs, outcome, strict=True))
    if job.outputs:
        outputs = [outputs[index] for index in job.outputs]
    return 200, to_json(name, model.signature.version, job.id, outputs)
