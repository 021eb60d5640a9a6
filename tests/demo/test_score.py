"""The matrix gives no credit that has not been earned."""

import random

from bench.faults.live import plan
from bench.faults.score import matched, report, summary
from tailwatch_cli.demo.lab.kinds import FAULTS, STRENGTHS


def trial(at_s, fault, during_ms=40, kinds=None):
    where = {"service": "fraud", "server": "tailwatch", "victim": None, "stage": "model"}
    when = {"start_s": at_s, "end_s": at_s + 12, "level": "low", "strength": 4}
    latency = {"before": {"p50_ms": 4}, "during": {"p50_ms": during_ms}}
    return {"fault": fault, "kinds": kinds or [fault]} | where | when | latency


def page(at_s, first, final, stage="model", service="fraud"):
    verdicts = {
        when: {"summary": "", "causes": [{"kind": kind, "stage": stage, "instance": None}]}
        for when, kind in (("first", first), ("final", final))
    }
    return {"id": at_s, "service": service, "paged_s": at_s, "pattern": final} | verdicts


def test_misses_wrong_stages_and_strays_are_counted():
    trials = [
        trial(0, "disk.io"),
        trial(100, "disk.io"),
        trial(200, "cpu.limit"),
        trial(300, "cpu.limit", during_ms=5),
        trial(400, "unlisted.model_sleep", kinds=["unknown"]),
    ]
    pages = [
        page(6, "unknown", "disk.io"),
        page(108, "disk.io", "disk.io"),
        page(205, "cpu.limit", "cpu.limit", service="ranker"),
        page(260, "cpu.limit", "cpu.limit"),
        page(410, "unknown", "unknown", stage="queue"),
    ]
    found, strays = matched(trials, pages)
    assert [each["id"] for each in strays] == [205, 260]
    assert summary(found) == {
        "faults": 5,
        "did not bite": 1,
        "missed": 1,
        "repeated pages": 0,
        "listed right, first": "1 of 3 (33%)",
        "listed right, final": "2 of 3 (67%)",
        "unlisted right, first": "0 of 1 (0%)",
        "unlisted right, final": "0 of 1 (0%)",
        "median time to page": "8.0 s",
        "patterns, adjusted Rand index": "1.00",
    }
    assert "Pages for a service that had no fault: 2" in report(trials, pages, 0)


def test_a_seed_decides_the_plan_and_leaves_nothing_out():
    one, again, other = (
        plan(FAULTS, STRENGTHS, ["tailwatch"], random.Random(n)) for n in (1, 1, 2)
    )
    assert one == again != other
    assert len({(each.fault, each.level) for each in one}) == len(one) == 3 * len(FAULTS)
