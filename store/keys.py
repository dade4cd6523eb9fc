"""Content hashes: what makes two problems, generations or runs the same."""

import hashlib
import json
import unicodedata


def digest(value: object) -> str:
    """A stable 128-bit hash of any JSON value."""
    canonical = json.dumps(value, sort_keys=True, separators=(",", ":"), allow_nan=False)
    return hashlib.sha256(canonical.encode()).hexdigest()[:32]


def problem_key(text: str) -> str:
    """The key that pairs a problem across runs. Unicode form and runs of white space do not count."""
    return digest(" ".join(unicodedata.normalize("NFC", text).split()))


def derive_seed(seed: int, *labels: str) -> int:
    """A 63-bit seed of its own for each (seed, labels), so that draws do not depend on order or batching."""
    return int(digest([seed, *labels])[:16], 16) >> 1
