"""Decides what is slow. It has no clock and never sees the future."""
