"""Comparisons and deploy markers."""

from tailwatch.client.connection import Connection


class Comparisons(Connection):
    pass
