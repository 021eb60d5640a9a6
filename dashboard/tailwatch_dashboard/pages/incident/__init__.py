"""Incident: what happened, why, and what to do about it."""
