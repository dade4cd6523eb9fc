"""The graphs that take a problem to a solution, and their nodes."""
