"""Paired statistics on stored runs."""
