"""model.py for the slow-replica row. A call also sleeps, as it would wait for an accelerator, so
that three replicas do not compete for the server's one core. A file slows one of them."""

import os
import time
from pathlib import Path

CALL_S = 0.002
SLOWER = 10


class Model:
    batchable = True

    def postprocess(self, tensors):
        slowed = Path(__file__).with_name(f"slow-{os.getpid()}").exists()
        time.sleep(CALL_S * SLOWER if slowed else CALL_S)
        return tensors
