"""The sections of a report. Each is a function from `Evidence` to a `Section`, and is listed in ``building.py``."""
