"""Telling files apart by every byte, while reading a large one only once."""

import hashlib
import logging
import os
import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from executor.errors import first_line
from executor.files import damaged, read_header

LARGE_BYTES = 64 << 20
_SLOW_BYTES = 1 << 30
_log = logging.getLogger(__name__)


def fingerprint(paths: Iterable[Path]) -> str:
    """A hash of the files' names and whole contents, wherever they lie."""
    paths = sorted(paths)
    with ThreadPoolExecutor(max_workers=4) as pool:
        return combined(paths, pool.map(_contents_or_hash, paths))


def combined(paths: Iterable[Path], contents: Iterable[bytes]) -> str:
    """One hash of the files' names and sizes, and of the bytes that stand for each."""
    total = hashlib.sha256()
    for path, content in zip(paths, contents, strict=True):
        total.update(f"{path.name}\0{path.stat().st_size}\0".encode())
        total.update(content)
    return total.hexdigest()[:32]


def is_large(path: Path) -> bool:
    """Whether this is a weight file whose hash is worth keeping."""
    return path.suffix == ".safetensors" and path.stat().st_size > LARGE_BYTES


def sha256(path: Path) -> str:
    """The hash of a file, read whole."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def recall(key: str) -> str | None:
    """The hash that `remember` kept under this key. None if there is none, or it was not written to its end."""
    with suppress(OSError, UnicodeError):
        if found := re.fullmatch(r"([0-9a-f]+)\n", _cache_file(key).read_text("ascii")):
            return found[1]
    return None


def remember(key: str, digest: str) -> None:
    """Keep a hash in the user's cache. Where that cannot be written, it is worked out again next time."""
    with suppress(OSError):
        _cache_file(key).parent.mkdir(parents=True, exist_ok=True)
        _cache_file(key).write_text(f"{digest}\n", "ascii")


def _contents_or_hash(path: Path) -> bytes:
    if path.suffix == ".safetensors":
        read_header(path)  # names a file that is cut off, before it is read
    try:
        return remembered_sha256(path).encode() if is_large(path) else path.read_bytes()
    except OSError as error:
        raise damaged(path, error.strerror or first_line(error)) from error


def remembered_sha256(path: Path) -> str:
    """The hash of a file, which is read again only after it has changed."""
    status = path.stat()
    # A copy can bring an old time of writing with it, but no program can set the time of the last change.
    key = repr((str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    if known := recall(key):
        return known
    if status.st_size > _SLOW_BYTES:
        _log.warning(f"Reading {path.name} ({status.st_size / 1e9:.1f} GB) once, to identify it.")
    digest = sha256(path)
    remember(key, digest)
    return digest


def _cache_file(key: str) -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "thinkfirst")
    folder = os.path.expanduser(os.environ.get("THINKFIRST_CACHE") or usual)  # noqa: PTH111 - pathlib's can raise
    return Path(folder, "hashes", hashlib.sha256(key.encode()).hexdigest())
