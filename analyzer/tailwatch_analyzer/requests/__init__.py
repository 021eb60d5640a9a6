"""Spans become requests, split into stages, and links between services."""
