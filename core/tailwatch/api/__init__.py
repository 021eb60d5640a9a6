"""What the JSON API says and accepts. `tailwatch.Client` returns these classes."""

# ruff: noqa: F403
from tailwatch.api.actions import *
from tailwatch.api.base import *
from tailwatch.api.causes import *
from tailwatch.api.comparisons import *
from tailwatch.api.explanations import *
from tailwatch.api.incident_kinds import *
from tailwatch.api.incidents import *
from tailwatch.api.patterns import *
from tailwatch.api.services import *
from tailwatch.api.silences import *
from tailwatch.api.slos import *
from tailwatch.api.webhooks import *
from tailwatch.api.whatif import *
