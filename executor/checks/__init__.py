"""Checks and timings of the fast loop against a plain one."""
