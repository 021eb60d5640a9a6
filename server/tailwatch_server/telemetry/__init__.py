"""Traces and gauges, as OTLP.

The front only appends a record for each request. Twice a second `reporter` passes them to a process
of their own, `exporter`, so that neither encoding nor a slow collector holds the front's GIL.
"""
