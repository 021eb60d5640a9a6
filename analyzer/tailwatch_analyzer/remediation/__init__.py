"""Proposes and applies changes to a model server, and measures their effect."""
