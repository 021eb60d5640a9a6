"""Says why a spike happened, and whether it has happened before."""
