"""What-if replay: recorded traffic through the real scheduler, under other settings."""
