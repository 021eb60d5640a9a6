"""Scrapes Prometheus targets, and hands what it reads to the collector as OTLP."""
