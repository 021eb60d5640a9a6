import os
import sys

import bentoml
from shared import SETTING, load

TIMEOUT_MS = SETTING.get("timeout_ms", 3000)
TRAFFIC = {"timeout": TIMEOUT_MS / 1000}
if "queue" in SETTING:
    TRAFFIC["max_concurrency"] = SETTING["queue"]


@bentoml.service(
    workers=1,
    traffic=TRAFFIC,
    metrics={"enabled": False},
    logging={"access": {"enabled": False}},
)
class Digits:
    def __init__(self):
        self.model = load()

    @bentoml.api(
        batchable=SETTING["batch"] > 1,
        max_batch_size=max(2, SETTING["batch"]),
        max_latency_ms=TIMEOUT_MS,
    )
    async def predict(self, inputs: list[dict]) -> list[dict]:
        return self.model([tensor["data"] for tensor in inputs])


if __name__ == "__main__":
    flags = ["--host", "127.0.0.1", "--port", str(SETTING["port"]), "--quiet"]
    flags += ["--working-dir", sys.path[0]]
    os.execv(
        sys.executable, [sys.executable, "-m", "bentoml", "serve", "on_bentoml:Digits", *flags]
    )
