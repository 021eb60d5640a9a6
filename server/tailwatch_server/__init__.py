"""The batching model server."""
