"""Real faults, and what the analyzer makes of them from telemetry alone."""

import argparse
import json
import shutil
import signal
import sys
import tempfile
from pathlib import Path

from bench.faults import foreign, live
from bench.faults.replay import replay
from bench.faults.score import LATE_S, report
from bench.serving.servers import Rig
from tailwatch_cli.demo.lab.kinds import FAULTS, STRENGTHS

SERVERS = ("tailwatch", "mlserver")
TRUTH, DATA = "truth.json", "tailwatch-data"


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.matrix", description=__doc__)
    add = parser.add_argument
    add("--seed", type=int, default=1, help="Decides order, strengths, victims and traffic.")
    add("--kinds", nargs="+", choices=FAULTS, default=list(FAULTS), metavar="KIND")
    add("--strengths", nargs="+", choices=STRENGTHS, default=list(STRENGTHS))
    add("--servers", nargs="+", choices=SERVERS, default=SERVERS)
    add("--fault-s", type=float, default=12, help="How long each fault lasts.")
    add("--healthy", type=float, metavar="SECONDS", help="Cause no fault, and count the pages.")
    add("--keep", type=Path, metavar="DIR", help=f"Keep the data folder and {TRUTH} there.")
    add("--replay", type=Path, metavar="DIR", help="Analyze a kept run again.")
    add("--step-s", type=float, default=1, help="Of a replay's clock. Longer is cheaper.")
    options = parser.parse_args()
    if options.keep and options.keep.exists():
        parser.error(f"{options.keep} exists. Name a new folder for --keep.")
    if options.replay and not (options.replay / TRUTH).is_file():
        parser.error(f"{options.replay} has no {TRUTH}. Name a folder that --keep has made.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # /tmp may be in memory, where faults of the disk cannot bite.
    with tempfile.TemporaryDirectory(dir="/var/tmp", prefix="tailwatch-matrix-") as scratch:
        folder = (options.keep or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        record = {"seed": options.seed, "trials": [], "pages": []}
        try:
            (_replay if options.replay else _run)(folder, options, record)
        except KeyboardInterrupt:
            if options.replay:
                sys.exit("Stopped early.")
            print("Stopped early. The last faults may not have had time to page.", file=sys.stderr)
        finally:
            (folder / TRUTH).write_text(json.dumps(record, indent=1))
            shutil.rmtree(folder / "models", ignore_errors=True)
    if "end_s" in record:
        print(f"Seed {record['seed']}, {record['end_s'] - record['start_s']:.0f} s of traffic")
        print(report(record["trials"], record["pages"], record["start_s"]))


def _run(folder, options, record):
    if "mlserver" in options.servers and set(options.kinds) & set(foreign.FAULTS):
        Rig(foreign.PYTHON.parents[2], 0, "").install("mlserver")
    live.run(folder, options, record)


def _replay(folder, options, record):
    """Services that have none of the chosen faults are left out, and so is what comes after."""
    record |= json.loads((options.replay / TRUTH).read_text()) | {"pages": []}
    trials, left_out = record["trials"], []
    chosen = [
        each
        for each in trials
        if each["fault"] in options.kinds
        and each["level"] in options.strengths
        and each["server"] in options.servers
    ]
    if len(chosen) < len(trials):
        if not chosen:
            sys.exit("That run has none of those faults. Choose others.")
        left_out = list(record["services"].keys() - {each["service"] for each in chosen})
        record["end_s"] = min(record["end_s"], chosen[-1]["end_s"] + 2 * LATE_S)
        record["trials"] = [
            each
            for each in trials
            if each["service"] not in left_out and each["start_s"] < record["end_s"]
        ]
    kept = options.replay / DATA
    record["pages"] = replay(kept, folder / DATA, record, left_out, options.step_s)
