"""Finding a model's files, in a folder or on the Hugging Face hub, without fetching its weights.

A hub model's commit is part of every stored key. So when a new commit changes only a README, the model goes on under
the commit that it had before, and nothing is generated or downloaded again.
"""

import logging
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

from executor.errors import InputError, first_line
from executor.loading.files import damaged, fingerprint, read_json

INDEX = "model.safetensors.index.json"
SINGLE_FILE = "model.safetensors"
ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_FILE = "adapter_model.safetensors"

# All that can change a model's output, besides its weights. No code is among them.
_SMALL_FILES = (
    "config.json",
    "generation_config.json",
    ADAPTER_CONFIG,
    INDEX,
    "tokenizer*.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.json",
    "vocab.txt",
    "merges.txt",
    "chat_template.*",
    "*.model",
)
_HUB_ID = re.compile(r"(?P<repo>(\w[\w.-]*/)?\w[\w.-]*)(@(?P<revision>[\w./-]+))?", re.ASCII)
_COMMIT = re.compile("[0-9a-f]{40}")
_log = logging.getLogger(__name__)


def locate(name_or_folder: str | os.PathLike[str]) -> "Source":
    """Find a model by folder, hub id or `id@revision`. Only small files are downloaded; offline, the cache serves."""
    name = os.fspath(name_or_folder)
    path = Path(os.path.expanduser(name))  # noqa: PTH111 - Path.expanduser raises on an unknown user
    if name and os.path.isdir(path):  # noqa: PTH112 - Path.is_dir raises on an overlong name
        source = Source(name, path.resolve())
    elif os.path.isfile(path):  # noqa: PTH113
        raise InputError(f"{name!r} is a file: give the checkpoint's folder, the one with config.json.")
    elif hub := _HUB_ID.fullmatch(name):
        source = Source(name, _snapshot(name, hub["repo"], hub["revision"], list(_SMALL_FILES)), hub["repo"])
    else:
        raise InputError(f"{name!r} is neither a folder nor a hub id such as GSAI-ML/LLaDA-8B-Instruct.")
    if not source.is_adapter and not (source.folder / "config.json").is_file():
        raise source._not_a_checkpoint()
    if source.repo is None:
        source._missing_weights()  # raises for a folder that lacks any
    elif not name.endswith(f"@{source.folder.name}"):  # a commit that is named is taken as it is
        return _first_cached(source)
    return source


@dataclass(frozen=True)
class Source:
    """A model's files. `folder` holds the config and tokenizer; after `fetch_weights`, the weights too."""

    name: str
    folder: Path
    repo: str | None = None  # the hub id; None for a local folder

    @cached_property
    def identity(self) -> dict[str, Any]:
        """What tells these files from any others: the hub's revision, or a fingerprint that ignores the path."""
        if self.repo is not None:
            return {"hub": self.repo, "revision": self.folder.name}
        return {"fingerprint": fingerprint(self.files)}

    @property
    def files(self) -> list[Path]:
        """Its config, tokenizer and weights."""
        return [self.folder / name for name in [*self._small_files, *self.weight_files]]

    @property
    def is_adapter(self) -> bool:
        """Whether the files include a PEFT adapter."""
        return (self.folder / ADAPTER_CONFIG).is_file()

    @cached_property
    def model_files(self) -> list[str]:
        """The names of the files that hold a whole model's weights. An adapter alone has none."""
        if (self.folder / INDEX).is_file():
            shards = read_json(self.folder / INDEX).get("weight_map")
            if not isinstance(shards, dict) or not shards:
                raise damaged(self.folder / INDEX, "it has no weight_map")
            if not all(isinstance(name, str) and name == Path(name).name for name in shards.values()):
                raise damaged(self.folder / INDEX, "it names a shard outside its folder")
            return sorted(set(shards.values()))
        return [] if self.is_adapter and not (self.folder / SINGLE_FILE).is_file() else [SINGLE_FILE]

    @property
    def weight_files(self) -> list[str]:
        """The names of all weight files, an adapter's included."""
        return [*self.model_files, ADAPTER_FILE] if self.is_adapter else self.model_files

    @property
    def weight_bytes(self) -> int:
        """The size of the weights as stored."""
        present = [self.folder / name for name in self.weight_files if (self.folder / name).is_file()]
        return sum(path.stat().st_size for path in present) + self.download_bytes

    @property
    def download_bytes(self) -> int:
        """What `fetch_weights` would download."""
        return sum(self._hub_size(name) for name in self._missing_weights())

    def fetch_weights(self) -> Path:
        """Download the weights, unless they are here already, and return the folder that holds everything."""
        if missing := self._missing_weights():
            _snapshot(self.name, str(self.repo), self.folder.name, missing)
        if missing := self._missing_weights():
            raise self._no_weights(missing[0])
        return self.folder

    @property
    def works_offline(self) -> bool:
        """Whether the weights are here, or those of a commit that would stand in for this one."""
        if not self._missing_weights():
            return True
        names_a_commit = self.name.endswith(f"@{self.folder.name}")
        return not names_a_commit and bool(self._commits_with_same_small_files())

    def same_model(self) -> list["Source"]:
        """The wholly cached commits of a hub model that have this one's config, tokenizer and weights, oldest first."""
        if self.repo is None or self._missing_weights():
            return []
        return [
            other for other in self._commits_with_same_small_files() if self._has_same_files(other, self.weight_files)
        ]

    def agreed_commit(self, used: Sequence[str]) -> str | None:
        """The commit that this hub model should go by, so that machines agree on it. None for its own.

        That is the first of `used` that holds this very model. Failing that, if the weights are yet to be downloaded,
        it is the last commit that changed the model, which later edits to the README leave as it is.
        """
        cached = [self.folder.name, *(other.folder.name for other in self.same_model())]
        if commit := next((each for each in used if each in cached), None):
            return commit
        if self._missing_weights():
            files = [*self._small_files, *self.weight_files]
            used = [*used, _last_change(str(self.repo), self.folder.name, files) or ""]
        return next((each for each in used if _COMMIT.fullmatch(each) and self._is_same_on_hub(each)), None)

    def _is_same_on_hub(self, commit: str) -> bool:
        """Whether the hub shows this model under another commit, which would cost no second download."""
        first = self.folder / self.weight_files[0]
        if first.is_file() and not first.is_symlink():
            return False
        if not _same_on_hub(str(self.repo), commit, self.folder, self.weight_files):
            return False
        try:
            other = locate(f"{self.repo}@{commit}")
            same = other._small_files == self._small_files and self._has_same_files(other, self._small_files)
            if same and not self._missing_weights():
                other.fetch_weights()  # only links the blobs that are here
        except InputError:
            return False
        return same

    def _commits_with_same_small_files(self) -> list["Source"]:
        """The wholly cached commits that differ from this one in their weights, if at all."""
        others = (replace(self, folder=folder) for folder in _snapshots_with(self.folder, self.weight_files))
        small = self._small_files
        return [other for other in others if other._small_files == small and self._has_same_files(other, small)]

    def _has_same_files(self, other: "Source", names: list[str]) -> bool:
        return other == self or all(_same_contents(self.folder / name, other.folder / name) for name in names)

    @property
    def _small_files(self) -> list[str]:
        names = sorted(path.name for path in self.folder.iterdir())
        return [name for name in names if any(fnmatch(name, form) for form in _SMALL_FILES)]

    def _missing_weights(self) -> list[str]:
        missing = [name for name in self.weight_files if not (self.folder / name).is_file()]
        if missing and self.repo is None:
            raise self._no_weights(missing[0])
        return missing

    def _no_weights(self, file: str) -> InputError:
        if file in (SINGLE_FILE, ADAPTER_FILE):
            if self._trainer_checkpoints():
                return self._not_a_checkpoint()
            return InputError(f"{self.name} has no {file}: only safetensors weights are read, so save them as such.")
        return damaged(self.folder / file, "the index lists it, but there is no such file")

    def _trainer_checkpoints(self) -> list[str]:
        names = (path.name for path in self.folder.glob("checkpoint-*") if path.is_dir())
        return sorted(names, key=lambda name: (len(name), name))

    def _not_a_checkpoint(self) -> InputError:
        if not (steps := self._trainer_checkpoints()):
            return InputError(f"{self.name!r} has no config.json or {ADAPTER_CONFIG}, so it is not a checkpoint.")
        listed = ", ".join(steps if len(steps) <= 8 else [*steps[:2], "...", *steps[-5:]])
        return InputError(
            f"{self.name!r} is a trainer's folder, which holds {listed}: name one of them, such as "
            f"{Path(self.name, steps[-1])}."
        )

    def _hub_size(self, file: str) -> int:
        from huggingface_hub import errors, get_hf_file_metadata, hf_hub_url

        try:
            return get_hf_file_metadata(hf_hub_url(str(self.repo), file, revision=self.folder.name)).size or 0
        except errors.EntryNotFoundError as error:
            raise self._no_weights(file) from error
        except Exception as error:  # the hub's client lets its HTTP library's own errors through
            raise _unavailable(self.name, error, file) from error


def _first_cached(newest: Source) -> Source:
    """The commit that first brought this model into the cache, since stored texts carry that commit's name."""
    if missing := newest._missing_weights():
        for other in reversed(newest._commits_with_same_small_files()):
            same = _same_on_hub(str(newest.repo), newest.folder.name, other.folder, newest.weight_files)
            if same is None:
                _notify_of_older_commit(newest.name, newest.folder.name, other.folder.name)
            elif not same:
                continue
            elif (other.folder / missing[0]).is_symlink():
                newest.fetch_weights()  # only links the blobs that are here, so that an offline machine knows too
            return other.same_model()[0]
        return newest
    return newest.same_model()[0]


@cache
def _notify_of_older_commit(name: str, newest: str, cached: str) -> None:
    _log.warning(
        f"Using the cached commit {cached[:8]} of {name}. The weights of commit {newest[:8]} are not here, and the "
        "hub cannot be asked whether they differ."
    )


def _snapshots_with(folder: Path, weights: Sequence[str]) -> list[Path]:
    """The repository's cached snapshots that have these weight files, in the order that they got them."""
    whole = [other for other in folder.parent.iterdir() if all((other / name).is_file() for name in weights)]
    return sorted(whole, key=lambda other: ((other / weights[0]).lstat().st_mtime_ns, other.name))


def _same_contents(one: Path, other: Path) -> bool:
    """Whether two cached files are equal. The cache links a file to a blob named by its hash, where it can."""
    if one.is_symlink() and other.is_symlink() and one.suffix == ".safetensors":
        return one.resolve() == other.resolve()
    return fingerprint([one]) == fingerprint([other])


def _same_on_hub(repo: str, commit: str, snapshot: Path, weights: Sequence[str]) -> bool | None:
    """Whether a commit has the weights of a cached snapshot, by the hub's hashes. None if the hub cannot be asked."""
    from huggingface_hub import errors

    try:
        return all(_hash_on_hub(repo, name, commit) == _cached_hash(repo, snapshot / name) for name in weights)
    except errors.EntryNotFoundError:
        return False
    except Exception:  # the hub's client lets its HTTP library's own errors through
        return None


def _last_change(repo: str, commit: str, files: Sequence[str]) -> str | None:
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


def _snapshot(name: str, repo: str, revision: str | None, files: list[str]) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import tqdm

    class Silent(tqdm):
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__(*args, **{**kwargs, "disable": True})  # type: ignore[no-untyped-call]

    bar = None if files[0].endswith(".safetensors") else Silent  # only weights are worth a progress bar
    fetch = partial(snapshot_download, repo, revision=revision, allow_patterns=files, ignore_patterns="*/*")
    try:
        return Path(fetch(tqdm_class=bar))
    except Exception as error:  # the hub's client lets its HTTP library's own errors through
        if bar and _COMMIT.fullmatch(revision or ""):  # version 1 wants the hub even for a cached commit
            with suppress(OSError):
                return Path(fetch(local_files_only=True))
        raise _unavailable(name, error, None if bar else files[0]) from error


def _unavailable(name: str, error: Exception, lacking: str | None = None) -> InputError:
    from huggingface_hub import constants, errors

    cause = error.__cause__ if isinstance(error.__cause__, errors.HfHubHTTPError) else error
    # A name with no owner, such as "llada", is more likely one of thinkfirst's presets than a hub id.
    hint = "" if "/" in name else " A preset's name is not enough here: give its hub id, as OWNER/NAME."
    if isinstance(cause, errors.GatedRepoError):
        return InputError(f"{name!r} is gated: accept its terms on the Hugging Face hub, then run `hf auth login`.")
    if isinstance(cause, errors.HfHubHTTPError) and cause.response.status_code in (401, 403, 404):
        return InputError(
            f"{name!r} is not a folder, and the Hugging Face hub does not serve it (HTTP "
            f"{cause.response.status_code}): check the name, or run `hf auth login` if it is private.{hint}"
        )
    state = (
        f"is not wholly in the cache (it lacks {lacking})" if lacking else "is not a folder, is not wholly in the cache"
    )
    why = (
        "(HF_HUB_OFFLINE is set): unset it"
        if constants.HF_HUB_OFFLINE
        else f"({first_line(error)}): check the name and the connection"
    )
    return InputError(
        f"{name!r} {state}, and could not be fetched from the Hugging Face hub {why}, or give a folder.{hint}"
    )
