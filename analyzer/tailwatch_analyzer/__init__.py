"""Turns stored telemetry into requests, spikes, incidents, pages and actions."""
