"""CPU that `tailwatch up` spends on scraping a fleet: python -m bench.scrape [TARGETS]"""

import json
import sys
import tempfile
import time
from pathlib import Path

import httpx
import numpy as np

from tests.prometheus.fleet import Histogram, Vllm
from tests.prometheus.servers import exporting
from tests.support.stack import started

WARM_S, MEASURE_S = 15, 20


def main(targets: int) -> None:
    random = np.random.default_rng(0)
    others = "".join(Histogram(f"vllm:other_{i}").page() for i in range(20))  # As vLLM has.
    replicas = {f"/{i}": Vllm() for i in range(targets)}

    def page(asked):
        return replicas[asked.path].serve(random.lognormal(0, 0.5, 50)) + others

    with exporting(page) as server, tempfile.TemporaryDirectory() as folder:
        urls = json.dumps([f"http://{server.address}{path}" for path in replicas])
        with started(Path(folder), f'[[scrape]]\nservice = "llm"\ntargets = {urls}') as stack:
            parts = {"collector": stack.part(stack.otlp_port), "analyzer": stack.part(stack.port)}
            time.sleep(WARM_S)
            before = {name: sum(part.cpu_times()[:2]) for name, part in parts.items()}
            scrapes = len(server.requests)
            time.sleep(MEASURE_S)
            scrapes = len(server.requests) - scrapes
            for name, part in parts.items():
                cpu_s = sum(part.cpu_times()[:2]) - before[name]
                share, each_ms = cpu_s / MEASURE_S, 1000 * cpu_s / scrapes
                print(f"{name}: {share:.0%} of a core, {each_ms:.1f} ms a scrape")
            lines = httpx.get(f"{stack.url}/metrics", timeout=60).text.splitlines()
            up = sum(
                line.startswith("tailwatch_scrape_up{") and line.endswith("1.0") for line in lines
            )
            print(f"{up} of {targets} targets up, {scrapes / MEASURE_S:.0f} scrapes a second")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 300)
