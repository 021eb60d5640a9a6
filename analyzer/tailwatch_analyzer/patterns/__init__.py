"""Recognises a spike that has been seen before."""
