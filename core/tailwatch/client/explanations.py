"""Explanations of any window."""

from tailwatch.client.connection import Connection


class Explanations(Connection):
    pass
