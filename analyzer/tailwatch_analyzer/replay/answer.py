"""All that one what-if asks for, from its record."""

from tailwatch import api
from tailwatch_analyzer.moments import at_ns
from tailwatch_analyzer.replay.prediction import Limits, Predictor
from tailwatch_analyzer.replay.record import Record
from tailwatch_analyzer.replay.search import cheapest


def answer(record: Record, asked: api.WhatIfRequest, slo_ms: Limits) -> api.WhatIf:
    predictor, traffic = Predictor(record, slo_ms), asked.traffic
    return api.WhatIf(
        environment=record.environment,
        service=record.service,
        start=at_ns(record.from_ns),
        end=at_ns(record.to_ns),
        slo_ms=dict(slo_ms),
        check=predictor.check,
        unchanged=predictor.predict({}, traffic),
        predictions=[predictor.predict(change, traffic) for change in asked.changes],
        cheapest=cheapest(predictor, traffic, asked.max_replicas) if asked.search else None,
        notes=list(record.notes),
    )
