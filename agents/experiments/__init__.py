"""Experiments: from a file or flags to a grid of conditions, and from those to stored runs."""
