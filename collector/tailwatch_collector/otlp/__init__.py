"""OTLP: its two transports, its two encodings, and its messages as rows."""
