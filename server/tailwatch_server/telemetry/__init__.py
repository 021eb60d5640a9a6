"""Metrics, traces, gauges and the replay record. `hub.Telemetry` is the way in.

The front only appends a record for each request. Several times a second `recorder` counts and
samples them as arrays, and passes the result to a process of its own, `exporter`, so that neither
encoding nor a slow collector holds the front's GIL.
"""
