"""Benchmark files, downloaded once into a cache and checked."""

import os
from pathlib import Path


def cache_folder() -> Path:
    """Where downloads are kept: `THINKFIRST_CACHE`, else the user's cache folder."""
    if chosen := os.environ.get("THINKFIRST_CACHE"):
        return Path(chosen).expanduser()
    from platformdirs import user_cache_path

    return user_cache_path("thinkfirst")
