"""The JSON API as Python calls."""

from tailwatch.client.actions import Actions
from tailwatch.client.comparisons import Comparisons
from tailwatch.client.explanations import Explanations
from tailwatch.client.incidents import Incidents
from tailwatch.client.patterns import Patterns
from tailwatch.client.services import Services
from tailwatch.client.slos import Slos
from tailwatch.client.whatif import WhatIfs


class Client(Actions, Comparisons, Explanations, Incidents, Patterns, Services, Slos, WhatIfs):
    """Calls a running `tailwatch up`. A refusal raises a `tailwatch.errors.UserError`."""
