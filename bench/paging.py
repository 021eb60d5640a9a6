"""How long a fivefold slowdown takes to reach a webhook, and its end to be reported.

The service is the tests' FastAPI app with the stock OpenTelemetry SDK, which holds spans for up
to five seconds. Run it from the checkout: python -m bench.paging
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

from tests.end_to_end.scorer import scoring


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=5)
    parser.add_argument("--normal-s", type=float, default=60, help="Traffic before the first one.")
    arguments = parser.parse_args()
    delays_s: dict[str, list[float]] = {"firing": [], "resolved": []}
    with tempfile.TemporaryDirectory() as folder, scoring(Path(folder)) as scorer:
        scorer.load(arguments.normal_s)
        print(f"pages in {arguments.normal_s:.0f} s of normal traffic: {len(scorer.hook.notices)}")
        for trial in range(arguments.trials):
            scorer.load(5 + trial * 1.3)  # Another phase of the SDK's export timer each time.
            for status, slowdown in (("firing", 5), ("resolved", 1)):
                began_s = time.monotonic()
                scorer.load_until_notice(slowdown)
                delays_s[status].append(time.monotonic() - began_s)
    for status, each in delays_s.items():
        print(f"{status}: median {statistics.median(each):.1f} s, longest {max(each):.1f} s")


if __name__ == "__main__":
    main()
