"""Gives a service that has only latency histograms the rows that charts and alerts need."""
