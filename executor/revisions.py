"""Which commits of a hub repository hold the same model, so that an edit to its README does not make a new one."""

from collections.abc import Sequence
from pathlib import Path

from executor.files import fingerprint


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
    from huggingface_hub import errors, get_hf_file_metadata, hf_hub_url

    def hash_of(name: str, revision: str) -> str | None:
        return get_hf_file_metadata(hf_hub_url(repo, name, revision=revision)).etag

    def cached_hash(file: Path) -> str | None:
        return file.readlink().name if file.is_symlink() else hash_of(file.name, snapshot.name)

    try:
        return all(hash_of(name, commit) == cached_hash(snapshot / name) for name in weights)
    except errors.EntryNotFoundError:
        return False
    except Exception:  # the hub's client lets its HTTP library's own errors through
        return None
