"""The `tailwatch` command."""
