"""Takes in telemetry and stores it."""
