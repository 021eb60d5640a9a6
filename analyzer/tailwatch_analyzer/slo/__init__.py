"""Error budgets, how fast they burn, and the SLOs that the record supports."""
