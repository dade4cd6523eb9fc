"""Checks of this machine and its models: doctor, verify, attention, and what speed costs."""
