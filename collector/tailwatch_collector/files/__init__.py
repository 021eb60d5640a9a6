"""Telemetry from files. Every reader gives OTLP, so the collector's own rules apply to it all."""
