"""Reading a checkpoint's JSON and safetensors files, and telling their contents apart."""

import hashlib
import json
import logging
import os
import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from executor.errors import InputError, first_line

if TYPE_CHECKING:
    from torch import Tensor

_MAX_HEADER_BYTES = 100_000_000  # the safetensors format's own limit
#: What data-parallel training, `torch.compile` and activation checkpointing leave in the names of tensors.
_WRAPPERS = ("module", "_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module")
WRAPPERS = rf"(?<![^.])(?:(?:{'|'.join(_WRAPPERS)})\.)+"
#: The same as a `key_mapping` for transformers, which applies each pattern once. Deeper in, `module` may be real.
UNWRAPPING = {f"^{WRAPPERS}": "", **{rf"\.{inner}\.": "." for inner in _WRAPPERS[1:]}}

LARGE_BYTES = 64 << 20
_SLOW_BYTES = 1 << 30
_log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class StoredTensor:
    """A tensor's entry in a safetensors file. `start` and `stop` are offsets in bytes."""

    name: str
    path: Path
    dtype: str
    shape: tuple[int, ...]
    start: int
    stop: int


def read_json(path: Path) -> dict[str, Any]:
    """The JSON object in a checkpoint's file."""
    try:
        value = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise damaged(path, first_line(error)) from error
    if not isinstance(value, dict):
        raise damaged(path, "it holds no JSON object")
    return value


def read_header(path: Path) -> dict[str, StoredTensor]:
    """The tensors of a safetensors file, once its length is seen to fit them."""
    try:
        size = path.stat().st_size
        with path.open("rb") as file:
            opening = file.read(8)
            if opening == b"version ":
                raise InputError(f"{path} is a Git LFS pointer, not weights: run `git lfs pull` in its folder.")
            length = int.from_bytes(opening, "little")
            if not 0 < length <= min(size - 8, _MAX_HEADER_BYTES):
                raise damaged(path, "it has no whole safetensors header")
            text = file.read(length)
    except OSError as error:
        raise damaged(path, error.strerror or first_line(error)) from error
    tensors = {}
    try:
        for name, entry in json.loads(text).items():
            if name != "__metadata__":
                start, stop = (8 + length + offset for offset in entry["data_offsets"])
                tensors[name] = StoredTensor(name, path, entry["dtype"], tuple(entry["shape"]), start, stop)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise damaged(path, "its safetensors header cannot be parsed") from error
    expected = max((tensor.stop for tensor in tensors.values()), default=8 + length)
    if size != expected:
        raise damaged(path, f"it has {size:,} bytes where its header promises {expected:,}")
    return tensors


def read_headers(paths: Iterable[Path]) -> dict[str, StoredTensor]:
    """The tensors of several files, under the names that they have outside any training wrapper."""
    tensors: dict[str, StoredTensor] = {}
    for path in paths:
        for stored in read_header(path).values():
            name = re.sub(WRAPPERS, "", stored.name)
            if name in tensors and tensors[name].name != stored.name:
                raise InputError(f"{path} has both {tensors[name].name} and {stored.name}: save it with only one.")
            tensors[name] = stored
    return tensors


def damaged(path: Path, cause: str) -> InputError:
    """The error for a file that cannot be read."""
    return InputError(f"{path} is damaged or missing ({cause}): download or copy the checkpoint again.")


def read_tensor(stored: StoredTensor) -> "Tensor":
    """One tensor, on the host. The file is opened for it alone, so the pages of a whole shard never pile up."""
    from safetensors import SafetensorError, safe_open

    if stored.dtype not in ("F64", "F32", "F16", "BF16"):
        raise InputError(f"{stored.path} stores {stored.name} as {stored.dtype}: use weights that are not quantised.")
    try:
        with safe_open(stored.path, framework="pt") as file:
            tensor: Tensor = file.get_tensor(stored.name)
    except (SafetensorError, OSError) as error:
        raise damaged(stored.path, first_line(error)) from error
    return tensor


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
