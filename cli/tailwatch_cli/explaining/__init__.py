"""What `tailwatch explain` reads and prints."""
