"""Made-up exporters' pages, and a path from them to a real data folder whose clock tests move."""

import itertools

import numpy as np
import pyarrow as pa

from tailwatch.config.scrape import Scrape
from tailwatch_collector.otlp.attributes import Attributes
from tailwatch_collector.otlp.metrics import decode_metrics
from tailwatch_collector.prometheus.discovery import target_at
from tailwatch_collector.prometheus.fetch import Fetched
from tailwatch_collector.prometheus.recorder import Recorder, Selection
from tailwatch_store.folder import Folder
from tailwatch_store.queries import Telemetry

EPOCH_S = 1_700_000_000
VLLM_BOUNDS = (0.3, 0.5, 0.8, 1, 1.5, 2, 2.5, 5, 10, 15, 20, 30, 40, 50, 60)


def ns(second):
    return EPOCH_S * 10**9 + round(second * 1e9)


def rows_of(*exports):
    decoded = decode_metrics(exports, Attributes(keep_sensitive=False))
    assert not any(decoded.rejections)
    return decoded.rows


class Scraped:
    """One target, as the scraper records it."""

    def __init__(self, service="llm", address="10.0.0.1:8000", found=None, **settings):
        job = Scrape(service=service, targets=[address], **settings)
        self._recorder = Recorder(job, Selection(job), target_at(address, found or {}, job), ns(0))

    def export(self, page, second):
        body = page.encode() if isinstance(page, str) else page
        return self._recorder.record(Fetched(body, ""), ns(second), 0.01)

    def rows(self, page, second=0):
        return rows_of(self.export(page, second)).to_pylist()

    def values(self, page, second=0):
        return {row["name"]: row["value"] for row in self.rows(page, second)}


class Store:
    def __init__(self, data):
        self.telemetry = Telemetry(Folder(data))
        self._seq = itertools.count(1)

    def add(self, *exports):
        """Each export is one commit of the collector."""
        bodies = (e if isinstance(e, bytes) else e.SerializeToString() for e in exports)
        parts = []
        for rows, seq in zip(map(rows_of, bodies), self._seq, strict=False):
            parts.append(rows.append_column("seq", pa.repeat(seq, len(rows))))
        self.telemetry.metrics.append(pa.concat_tables(parts), seq)


class Histogram:
    def __init__(self, name, bounds=VLLM_BOUNDS, labels='model_name="llama"'):
        self.name, self.bounds, self.labels = name, bounds, labels
        self.counts, self.sum = np.zeros(len(bounds) + 1, int), 0.0

    def observe(self, seconds):
        self.counts += np.bincount(
            np.searchsorted(self.bounds, seconds), minlength=len(self.counts)
        )
        self.sum += float(np.sum(seconds))

    def page(self):
        running = zip([*self.bounds, "+Inf"], self.counts.cumsum(), strict=True)
        return "".join(
            [
                f"# TYPE {self.name} histogram\n",
                *(f'{self.name}_bucket{{le="{le}",{self.labels}}} {n}\n' for le, n in running),
                f"{self.name}_count{{{self.labels}}} {self.counts.sum()}\n",
                f"{self.name}_sum{{{self.labels}}} {self.sum}\n",
            ]
        )


class Vllm:
    def __init__(self, stages=True):
        self.whole = Histogram("vllm:e2e_request_latency_seconds")
        self.queue = Histogram("vllm:request_queue_time_seconds")
        self.decode = Histogram("vllm:request_decode_time_seconds")
        self._shown = (self.whole, self.queue, self.decode) if stages else (self.whole,)
        self.waiting = 0

    def serve(self, model_s, queue_s=0.0):
        self.whole.observe(np.add(model_s, queue_s))
        self.decode.observe(model_s)
        self.queue.observe(np.full(len(model_s), queue_s))
        self.waiting = round(queue_s * 10)
        return self.page()

    def page(self):
        waiting = f'vllm:num_requests_waiting{{model_name="llama"}} {self.waiting}\n'
        return "".join(each.page() for each in self._shown) + waiting


def dcgm(field, value, gpu=0, host="gpu-1", **labels):
    labels = {"gpu": gpu, "UUID": f"GPU-{host}-{gpu}", "Hostname": host} | labels
    text = ",".join(f'{key}="{label}"' for key, label in labels.items())
    return f"DCGM_FI_{field}{{{text}}} {value}\n"
