"""One module for each command, with a function of the same name.

Each imports its heavy libraries only when it runs, so that `--help` is quick.
"""
