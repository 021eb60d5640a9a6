"""The open-ended demo: it causes the trouble, and the visitor fixes it in the dashboard."""

from collections.abc import Callable
from contextlib import suppress

from tailwatch.errors import Unavailable
from tailwatch.policy import Routing
from tailwatch_cli import traffic
from tailwatch_cli.demo.stage import RATE_PER_S, Stage, say

BLIP_S = 2  # Too short to page.
SHOW_S = 6  # Until the blip is in the data.
PATIENCE_S = 25  # On a busy machine, calm may never come.
LEARNING_S = 45
PROOF_S = 120  # How long the fault outlasts the fix.


def tour(stage: Stage) -> None:
    stage.supervisor.add(
        "traffic", traffic.sustain, stage.infer_url, stage.model.bodies, RATE_PER_S
    )
    say(f"Sending {RATE_PER_S} requests a second to 2 replicas. Learning what is normal (30 s).")
    _wait(stage, stage.is_calm, LEARNING_S)

    say(f"Another process takes one replica's CPU for {BLIP_S} s: a spike, but no page.")
    with stage.fault():
        stage.supervisor.watch(BLIP_S)
    stage.supervisor.watch(SHOW_S)
    _wait(stage, stage.is_calm, PATIENCE_S)

    while True:
        say("It takes that CPU again, and keeps it.")
        with stage.fault():
            if _wait(stage, stage.open_incident, PATIENCE_S) and (found := stage.open_incident()):
                say(f"{found.summary}\nFix it at {stage.dashboard_url}/incidents/{found.id}")
            _wait(stage, lambda: stage.routing() is not Routing.ROUND_ROBIN)
            say(f"The routing has changed. The fault stays on for {PROOF_S} s, to test the fix.")
            stage.supervisor.watch(PROOF_S)
        say("The fault is over. Go back to round-robin to see it again, or press Ctrl-C.")
        _wait(stage, lambda: stage.routing() is Routing.ROUND_ROBIN)


def _wait(stage: Stage, check: Callable[[], object], longest_s: float = float("inf")) -> bool:
    waited_s = 0
    while waited_s < longest_s:
        with suppress(Unavailable):  # A part is being restarted.
            if check():
                return True
        stage.supervisor.watch(1)
        waited_s += 1
    return False
