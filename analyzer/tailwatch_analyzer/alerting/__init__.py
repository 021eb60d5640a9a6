"""Groups what is slow into spikes and incidents, and tells on-call."""
