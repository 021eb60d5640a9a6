"""One batch on a model. Whatever is wrong with a request reaches that request alone."""

import time
from contextlib import suppress
from itertools import accumulate, pairwise

import numpy as np

from tailwatch_server.loading import load_model
from tailwatch_server.protocol import (
    BadRequest,
    Form,
    Job,
    ModelFailed,
    Reply,
    error_reply,
    read_form,
)
from tailwatch_server.replica import Done, ReplicaSpec
from tailwatch_server.replies import Encoder
from tailwatch_server.tensors import Array, from_json, from_raw, rows_from_json

Outcome = list[Array] | BadRequest | ModelFailed

NO_MEMORY = error_reply(500, "The replica is at its memory limit. Raise it, or send less.")


class Runner:
    """A model, loaded and warmed up in this process. Raises `UserError` if it cannot be.

    The front can keep one for a model that is far cheaper than a hop between processes, such as
    a fallback: `runner.run([job]).replies[0]`, for a job checked against `runner.signature`. The
    spec's cores, memory limit and GPU bind whole processes, so only a replica applies them.
    """

    def __init__(self, spec: ReplicaSpec) -> None:
        self._model, self.signature = load_model(spec)
        self._encoder = Encoder(spec.name, self.signature)

    def run(self, jobs: list[Job]) -> Done:
        """Jobs must have one batch key. This never raises for what a job holds."""
        done = Done([], time.monotonic_ns(), 0, 0)
        self._model.preprocess_ns = self._model.postprocess_ns = 0
        alike = self.signature.batchable and len({job.form for job in jobs}) == 1
        try:
            if not (alike and self._run_alike(read_form(jobs[0].form), jobs, done)):
                self._run_each(jobs, done)
        except MemoryError:
            done.decoded_ns = done.decoded_ns or time.monotonic_ns()
        if not done.replies:  # Only here is the memory of the failed attempt free again.
            alone = len(jobs) == 1
            done.replies = [NO_MEMORY if alone else self.run([job]).replies[0] for job in jobs]
            done.computed_ns = time.monotonic_ns()
        done.preprocess_ns = self._model.preprocess_ns
        done.postprocess_ns = self._model.postprocess_ns
        return done

    def _run_alike(self, form: Form, jobs: list[Job], done: Done) -> bool:
        """The usual batch, with no array made for any one request. False if it is not that."""
        rows, inputs = form.shapes[0][0], []
        if not rows or any(shape[0] != rows for shape in form.shapes):
            return False
        for index, spec in enumerate(self.signature.inputs):
            parts, shape = [job.data[index] for job in jobs], form.shapes[index]
            if not form.raw[index]:
                array = rows_from_json(parts, shape, spec)
            elif spec.datatype != "BYTES":
                whole = (rows * len(jobs), *shape[1:])
                array = from_raw(memoryview(b"".join(parts)), whole, spec)
            else:
                array = None
            if array is None:
                return False
            inputs.append(array)
        done.decoded_ns = time.monotonic_ns()
        outcome = self._attempt(inputs)
        done.computed_ns = time.monotonic_ns()
        if len(jobs) == 1:
            done.replies = [self._reply(jobs[0], outcome)]
        elif isinstance(outcome, list) and _has_rows(outcome, rows * len(jobs)):
            done.replies = self._encoder.many(form, outcome, len(jobs))
        return bool(done.replies)

    def _run_each(self, jobs: list[Job], done: Done) -> None:
        inputs = [self._decode(job) for job in jobs]
        done.decoded_ns = done.decoded_ns or time.monotonic_ns()
        results = iter(self._compute([each for each in inputs if isinstance(each, list)]))
        done.computed_ns = time.monotonic_ns()
        done.replies = [
            self._reply(job, next(results) if isinstance(each, list) else each)
            for job, each in zip(jobs, inputs, strict=True)
        ]

    def _decode(self, job: Job) -> Outcome:
        form = read_form(job.form)
        parts = zip(form.raw, job.data, form.shapes, self.signature.inputs, strict=True)
        try:
            return [
                (from_raw if raw else from_json)(data, shape, spec)
                for raw, data, shape, spec in parts
            ]
        except BadRequest as error:
            return error

    def _attempt(self, inputs: list[Array]) -> Outcome:
        try:
            return self._model.run(inputs)
        except (BadRequest, ModelFailed) as error:
            return error

    def _compute(self, requests: list[list[Array]]) -> list[Outcome]:
        """Run the requests together. If that fails, halve them until the culprit is alone."""
        if len(requests) <= 1:
            return list(map(self._attempt, requests))
        with suppress(ValueError, IndexError, TypeError):  # Their shapes cannot be joined.
            edges = [0, *accumulate(len(inputs[0]) for inputs in requests)]
            outputs = self._attempt(list(map(np.concatenate, zip(*requests, strict=True))))
            if isinstance(outputs, list) and _has_rows(outputs, edges[-1]):
                return [[each[start:end] for each in outputs] for start, end in pairwise(edges)]
        half = len(requests) // 2
        return self._compute(requests[:half]) + self._compute(requests[half:])

    def _reply(self, job: Job, outcome: Outcome) -> Reply:
        if isinstance(outcome, list):
            return self._encoder.one(read_form(job.form), outcome)
        return error_reply(outcome.status if isinstance(outcome, BadRequest) else 500, str(outcome))


def _has_rows(outputs: list[Array], rows: int) -> bool:
    return all(output.shape[:1] == (rows,) for output in outputs)
