"""Which commits of a hub repository hold the same model, so that an edit to its README does not make a new one."""

import re
from collections.abc import Sequence
from pathlib import Path

from executor.hashes import fingerprint


def complete_siblings(folder: Path, weights: Sequence[str]) -> list[Path]:
    """The repository's cached snapshots that have these weight files, in the order that they got them."""
    whole = [other for other in folder.parent.iterdir() if all((other / name).is_file() for name in weights)]
    return sorted(whole, key=lambda other: ((other / weights[0]).lstat().st_mtime_ns, other.name))


def same_contents(one: Path, other: Path) -> bool:
    """Whether two cached files are equal. The cache links a file to a blob named by its hash, where it can."""
    if one.is_symlink() and other.is_symlink() and one.suffix == ".safetensors":
        return one.resolve() == other.resolve()
    return fingerprint([one]) == fingerprint([other])


def same_on_hub(repo: str, commit: str, snapshot: Path, weights: Sequence[str]) -> bool | None:
    """Whether a commit has the weights of a cached snapshot, by the hub's hashes. None if the hub cannot be asked."""
    from huggingface_hub import errors

    try:
        return all(_hash_on_hub(repo, name, commit) == _cached_hash(repo, snapshot / name) for name in weights)
    except errors.EntryNotFoundError:
        return False
    except Exception:  # the hub's client lets its HTTP library's own errors through
        return None


def last_change(repo: str, commit: str, files: Sequence[str]) -> str | None:
    """The latest commit, up to this one, that wrote any of these files. None if the hub cannot be asked."""
    from huggingface_hub import get_paths_info

    try:
        changes = [file.last_commit for file in get_paths_info(repo, list(files), expand=True, revision=commit)]
        return max(filter(None, changes), key=lambda change: change.date).oid
    except Exception:  # the hub's client lets its HTTP library's own errors through
        return None


def published_hash(repo: str, file: Path) -> str | None:
    """The SHA-256 that the hub gives for a cached file. None if it cannot be had, or is a small file's Git hash."""
    try:
        stated = _cached_hash(repo, file) or ""
    except Exception:  # the hub's client lets its HTTP library's own errors through
        return None
    return stated if re.fullmatch("[0-9a-f]{64}", stated) else None


def _cached_hash(repo: str, file: Path) -> str | None:
    return file.readlink().name if file.is_symlink() else _hash_on_hub(repo, file.name, file.parent.name)


def _hash_on_hub(repo: str, name: str, commit: str) -> str | None:
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    return get_hf_file_metadata(hf_hub_url(repo, name, revision=commit)).etag
