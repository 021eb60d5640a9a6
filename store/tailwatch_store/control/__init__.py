"""Rows that change (baselines, spikes, incidents, actions, the outbox), in SQLite."""
