"""Plotly figures, as plain dictionaries: validating them would cost more than drawing them."""
