"""Importing this has the machine's certificates read once, where every HTTP client of every test would read them."""

from functools import cache

import httpcore2

httpcore2.default_ssl_context = cache(httpcore2.default_ssl_context)
