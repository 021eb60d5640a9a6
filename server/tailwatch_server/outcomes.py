"""How a model's requests end: the reply or the fallback's, the dead letter and the record."""

import time
from collections.abc import Hashable

from tailwatch.policy import Policy
from tailwatch.scheduling.messages import ShedReason
from tailwatch_server.dead_letters import DeadLetterQueue
from tailwatch_server.fallback import FallbackModel, ReplyCache
from tailwatch_server.http import Exchange
from tailwatch_server.pending import Pending
from tailwatch_server.protocol import Call, Checked, Reply, Signature, error_reply
from tailwatch_server.telemetry.facts import BatchRecord, Record
from tailwatch_server.telemetry.recorder import Recorder

CLIENT_GONE = 499  # nginx's code. It appears in telemetry only.
REFUSALS = {
    ShedReason.QUEUE_FULL: error_reply(503, "The queue is full. Try again later."),
    ShedReason.RATE_LIMITED: error_reply(429, "This client is over its rate limit. Slow down."),
    ShedReason.OVERLOADED: error_reply(503, "The queue is too long to meet the deadline."),
    ShedReason.EXPIRED: error_reply(504, "The deadline passed while the request was queued."),
    ShedReason.TIMED_OUT: error_reply(504, "The deadline passed while a replica was stalled."),
    ShedReason.CANCELLED: error_reply(CLIENT_GONE, "The client hung up."),
    ShedReason.REPLICA_LOST: error_reply(500, "Two replicas died while they ran this request."),
    ShedReason.MODEL_FAILED: error_reply(500, "The model failed."),
    ShedReason.UNAVAILABLE: error_reply(503, "The model is out of service. Try again later."),
}
OVERLOADED = ShedReason.OVERLOADED
TOO_BUSY = REFUSALS[OVERLOADED]

Unwanted = tuple[Call, Checked, Hashable, bool]  # The last two are as in `Pending`.


class Outcomes:
    def __init__(self, policy: Policy, recorder: Recorder) -> None:
        self.recorder = recorder
        self.dead_letters = DeadLetterQueue(policy.dead_letters)
        self.fallback_model: FallbackModel | None = None
        self._replies = ReplyCache(policy.fallback)
        self._record = recorder.request
        self._fallback = policy.fallback

    def change(self, policy: Policy) -> None:
        self._fallback = policy.fallback
        self._replies.change(policy.fallback)
        self.dead_letters.change(policy.dead_letters)

    def reject(self, call: Call, reply: Reply, version: str, failure: str | None = None) -> None:
        """For a call that was not checked, or did not pass."""
        ended_ns = time.monotonic_ns()
        call.answer(reply)
        record = Record(
            call.began_ns, call.received_ns, 0, ended_ns, reply.status, failure, version
        )
        record.read_ns = call.read_ns
        record.traceparent = call.headers.get(b"traceparent")
        record.body_bytes = len(call.body)
        self._record(record)
        if failure:
            self.dead_letters.add(version, reply.status, failure, record.body_bytes, None)

    def turn_away(self, requests: list[Unwanted], version: str, queue_depth: int) -> None:
        """The cheapest refusal. A flood of these would push all else out of the dead letters."""
        now_ns = time.monotonic_ns()
        for call, _, _, _ in requests:  # In one run, in which a client need be woken only once.
            call.answer(TOO_BUSY)
        for call, checked, client, direct in requests:
            self._record(
                Record(
                    call.began_ns,
                    call.received_ns,
                    call.read_ns,
                    now_ns,
                    503,
                    OVERLOADED,
                    version,
                    None,
                    queue_depth,
                    call.headers.get(b"traceparent"),
                    len(call.body),
                    checked.rows,
                    checked.values,
                    checked.timeout_ns or 0,
                    checked.priority,
                    checked.batch_key,
                    client,
                    None,
                    None,
                    False,
                    type(call) is not Exchange and not direct,
                    call.read_ns,
                )
            )

    def shed(self, request: Pending, signature: Signature, why: ShedReason, fallback: bool) -> None:
        if request.call:
            kept = request.error if why is ShedReason.MODEL_FAILED else None
            self.fail(request, signature, kept or REFUSALS[why], why, fallback)

    def fail(
        self, request: Pending, signature: Signature, error: Reply, why: str | None, fallback: bool
    ) -> None:
        version = signature.version
        if not request.direct:
            if fallback and (found := self._stand_in(request)):
                source, reply = found
                marks = {"fallback": source, "fallback_reason": str(why)}
                self.end(request, reply, version, marks=marks)
                return
            if error.status >= 500:
                checked = request.checked
                payload = None if checked.missing else (checked.job, signature)
                self.dead_letters.add(version, error.status, str(why), request.body_bytes, payload)
        self.end(request, error, version, failure=why)

    def end(
        self,
        request: Pending,
        reply: Reply,
        version: str,
        batch: BatchRecord | None = None,
        failure: str | None = None,
        marks: dict[str, str] | None = None,
    ) -> None:
        call, checked = request.call, request.checked
        if call is None:
            return
        # Read before the write, which can hand this core to the client that it wakes.
        ended_ns = time.monotonic_ns()
        call.answer(reply, marks)
        if request.cache_key and batch and reply.status == 200:
            self._replies.put(request.cache_key, reply)
        self._record(
            Record(
                call.began_ns,
                call.received_ns,
                request.arrived_ns,
                ended_ns,
                reply.status,
                failure,
                version,
                batch,
                request.queue_depth,
                call.headers.get(b"traceparent"),
                request.body_bytes,
                checked.rows,
                checked.values,
                checked.timeout_ns or 0,
                checked.priority,
                checked.batch_key,
                request.client,
                request.lookup.result if request.lookup else None,
                marks["fallback"] if marks else None,
                request.hedged,
                type(call) is not Exchange and not request.direct,
                call.read_ns,
            )
        )

    def _stand_in(self, request: Pending) -> tuple[str, Reply] | None:
        if request.cache_key and (reply := self._replies.get(request.cache_key)):
            return "cache", reply
        model = self.fallback_model if self._fallback.enabled else None
        if model and request.call and (reply := model.answer(request.call, request.lookup)):
            return "model", reply
        return None
