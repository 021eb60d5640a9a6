"""The parts of the fault matrix."""
