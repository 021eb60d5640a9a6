"""The tables of `control.db`. A change here needs a migration in `alembic/versions`."""

# ruff: noqa: F403
from tailwatch_store.control.models.actions import *
from tailwatch_store.control.models.base import *
from tailwatch_store.control.models.deploys import *
from tailwatch_store.control.models.incidents import *
from tailwatch_store.control.models.progress import *
from tailwatch_store.control.models.spikes import *
