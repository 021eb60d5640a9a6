"""Deploy markers."""
