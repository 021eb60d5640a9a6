"""Objectives and their budgets."""

from tailwatch.client.connection import Connection


class Slos(Connection):
    pass
