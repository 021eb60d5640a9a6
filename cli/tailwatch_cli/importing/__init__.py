"""`tailwatch import`: reading the files, and seeing their rows through to the analysts."""
