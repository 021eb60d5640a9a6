"""Rows written straight into the tables, and what analysts then see."""

import time

import numpy as np
import pyarrow as pa

import tailwatch
from tailwatch_store.publish import publish
from tailwatch_store.rollups import HOUR_NS

THIS_HOUR_NS = time.time_ns() // HOUR_NS * HOUR_NS


def requests(seq, end_ns, duration_ms=10.0, **columns):
    """Each column is one value for all rows, or one for each."""
    ends = np.atleast_1d(end_ns)
    defaults = {"environment": "", "namespace": "", "service": "fraud", "weight": 1.0}
    given = defaults | {"seq": seq, "start_ns": ends - 1, "end_ns": ends, "failed": False}
    given |= {"duration_ms": duration_ms} | columns
    return pa.table({name: np.broadcast_to(each, len(ends)) for name, each in given.items()})


def roll_up(telemetry):
    for rollup in telemetry.rollups:
        rollup.feed()


def maintain(telemetry):
    for table in telemetry.tables.values():
        table.maintain()


def ask(folder, telemetry, query):
    publish(folder, telemetry, {})
    with tailwatch.connect(folder.root) as db:
        return db.sql(query).fetchall()
