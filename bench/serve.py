"""`tailwatch serve` beside mosec, LitServe, MLServer and BentoML.

    .venv/bin/python bench/serve.py [--rows small large …] [--peers mosec …]

It needs Linux and two cores: one for the generator, and one for the server with all its processes.
Every server gets the same ONNX model and the same JSON requests, on loopback, at the best of the
settings in serving/servers.py. Load is open-loop, and a reply that is shed, failed or a fallback's
counts as a miss. tailwatch sends its telemetry to a sink; the peers' metrics and logs are off.
The table goes to stdout, and each step to stderr.
"""

import argparse
import os
import resource
import signal
import sys
import tempfile
from pathlib import Path

from serving.rows import Table
from serving.search import CONNECTIONS
from serving.servers import CONTENDERS, OURS, Rig, sink

from tailwatch.errors import UserError

ROWS = ("small", "large", "overload", "slowed", "telemetry")
PEERS = [name for name in CONTENDERS if name != OURS]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS, help="none, if empty")
    parser.add_argument("--seconds", type=float, default=1, help="of each step of a search")
    parser.add_argument("--otlp", help="a real collector, in place of the sink")
    parser.add_argument(
        "--environments",
        type=Path,
        default=Path.home() / ".cache/tailwatch-bench",
        help="where the peers are installed, and kept for the next run",
    )
    options = parser.parse_args()
    cores = sorted(os.sched_getaffinity(0)) if sys.platform == "linux" else []
    if len(cores) < 2:
        raise UserError("This benchmark needs Linux and two cores.")
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 2 * CONNECTIONS)), hard))
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)  # So that the servers are ended.
    os.sched_setaffinity(0, {cores[0]})
    with sink() as url, tempfile.TemporaryDirectory() as folder:
        rig = Rig(options.environments.resolve(), cores[-1], options.otlp or url)
        for name in options.peers:
            rig.install(name)
        table = Table(rig, options.peers, Path(folder), options.seconds)
        for row in options.rows:
            for line in getattr(table, row)():
                print(line, flush=True)


if __name__ == "__main__":
    try:
        main()
    except UserError as error:
        sys.exit(str(error))
