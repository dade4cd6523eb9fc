"""Finds the calls that earlier releases stored for a model under another identity, so that none is made again.

They left a server's address out of its identity. Version 0.1 also hashed only samples of a large weight file, and none
of a folder's own code. That fingerprint fits an edited checkpoint as well as the one that wrote the texts, so the
files' times must tell the two apart.
"""

import logging
from collections.abc import Iterator, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from agents.models.catalog import Catalog
from agents.models.hosted.endpoints import address_of
from agents.models.hosted.model import HostedModel
from agents.models.local.model import LocalModel
from agents.models.local.weights import Weights
from agents.models.protocol import TextModel
from agents.plugins import is_dry_run
from executor import Source
from executor.loading import files
from executor.loading.files import read_header
from store import InputError, generations
from store.condition import Role
from store.database import Database
from store.keys import digest
from store.queries import list_runs
from store.records import Generation
from store.tables import generation, run

_WINDOWS, _WINDOW_BYTES = 16, 4096
_FILE_FIELDS = ("model", "fingerprint", "hub", "revision", "adapter", "code")
_NAMED_IN: dict[Role, str] = {"executor": "executor", "planner": "planner", "corruption": "corruption_writer"}
_log = logging.getLogger(__name__)


def keep_old_identity(database: Database, catalog: Catalog, model: TextModel) -> None:
    """Have a model go by its old identity, if the database holds its calls under that one."""
    if isinstance(model, HostedModel):
        _keep_without_address(database, catalog, model)
    elif isinstance(model, LocalModel):
        _keep_old_fingerprint(database, model.weights)


def without_address(identity: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in identity.items() if key != "address"}


def came_from(call: Generation, address: str) -> bool:
    return "address" in call.details and address_of(call.details["address"]) == address


def _keep_without_address(database: Database, catalog: Catalog, model: HostedModel[Any]) -> None:
    """Have a server go by its identity without the address, if the calls stored under that one are all its own.

    Its stored runs then go on as they were. Any other server of the same name starts its own.
    """
    if "address" not in model.identity():
        return
    address = model.identity()["address"]
    old = without_address(model.identity())
    with database.read() as connection:
        urls = generations.addresses(connection, old)
    if recorded := {address_of(url) for url in urls if url}:
        model.keeps_old_identity = recorded == {address}
    elif urls:
        model.keeps_old_identity = _first_address(database, catalog, old) in (address, None)
    with database.read() as connection:
        reused = generations.addresses(connection, model.identity())
    if None in reused or (reused and model.endpoint.local):  # a restart with other weights cannot be seen from here
        _log.warning(
            "The server of %s does not name its weights, and the calls stored for %s are reused. If the weights have "
            'changed, name them in its preset in thinkfirst.toml, as in launch = { weights = "tuned" }.',
            *(model.name, old["model"]),
        )


def _first_address(database: Database, catalog: Catalog, identity: Mapping[str, Any]) -> str | None:
    """Where the name leads that the first run of this model gave it. None if no run did, or the name is gone."""
    with database.read() as connection:
        conditions = [run.condition for run in list_runs(connection)]
    names = (each.get(key) for each in conditions for role, key in _NAMED_IN.items() if each.model(role) == identity)
    try:
        first = catalog.model(next(names, None) or "")
    except InputError:
        return None
    return address_of(first.endpoint.url) if isinstance(first, HostedModel) else None


def _keep_old_fingerprint(database: Database, weights: Weights) -> None:
    """Give a checkpoint its old fingerprint, if the database has texts under it and the files are unchanged."""
    local_files = [file for source in weights.sources if not source.repo for file in source.files]
    code = getattr(weights.checkpoint, "code_files", [])
    if not code and not any(map(files.is_large, local_files)):
        return  # the two fingerprints are the same
    old = _old_identity(weights)
    with database.read() as connection:
        first_used = _first_used(connection, old)
        if first_used is None:
            return
        folders = _folders_named(connection, old)
    # The first contents to be accepted are remembered: a later copy of them keeps the texts, and no edit gets them.
    key, contents = digest([_files_in(old), first_used]), digest(weights.checkpoint.identity)
    if files.recall(key) is None:
        if _edited_since(datetime.fromisoformat(first_used).timestamp(), weights, code):
            return
        if any(_holds_other_weights(folder, weights) for folder in folders):
            return
        if not is_dry_run():
            files.remember(key, contents)
    if files.recall(key) in (None, contents):
        weights.stored_as = old


def _edited_since(time: float, weights: Weights, code: list[Path]) -> bool:
    """Whether a file that the old fingerprint did not cover was written since then, and the rest of its folder was not.

    A copy, a clone or a download renews every file.
    """
    for source in weights.sources:
        if source.repo:
            continue
        own_code = [file for file in code if file.is_relative_to(source.folder)]
        local_files = [*source.files, *own_code]
        newer = [file for file in local_files if int(file.stat().st_mtime) > time]
        if len(newer) < len(local_files) and any(files.is_large(file) or file in own_code for file in newer):
            return True
    return False


def _old_identity(weights: Weights) -> dict[str, Any]:
    identity = weights.identity()
    identity.pop("code", None)
    identity |= _old_source_identity(weights.checkpoint.source)
    if adapter := getattr(weights.checkpoint, "adapter", None):
        identity["adapter"] = _old_source_identity(adapter)
    return identity


def _old_source_identity(source: Source) -> dict[str, Any]:
    if source.repo:
        return source.identity
    paths = sorted(source.files)
    contents = (b"".join(_samples(path)) if files.is_large(path) else path.read_bytes() for path in paths)
    return {"fingerprint": files.combined(paths, contents)}


def _samples(path: Path) -> Iterator[bytes]:
    """A weight file's header, and 64 KiB spread over each tensor."""
    tensors = read_header(path).values()
    with path.open("rb") as file:
        yield file.read(min(tensor.start for tensor in tensors))
        for tensor in tensors:
            length = tensor.stop - tensor.start
            if length <= _WINDOWS * _WINDOW_BYTES:
                file.seek(tensor.start)
                yield file.read(length)
                continue
            for window in range(_WINDOWS):
                file.seek(tensor.start + window * (length - _WINDOW_BYTES) // (_WINDOWS - 1))
                yield file.read(_WINDOW_BYTES)


def _files_in(identity: dict[str, Any]) -> list[Any]:
    """The part of an identity that names the files, whatever the device and the precision."""
    return [identity.get(field) for field in _FILE_FIELDS]


def _first_used(connection: sa.Connection, old: dict[str, Any]) -> str | None:
    """When the first text was stored under this identity."""
    query = sa.select(generation.c.model, sa.func.min(generation.c.created_at)).group_by(generation.c.model)
    times = [time for model, time in connection.execute(query) if _files_in(model) == _files_in(old)]
    return min(times, default=None)


def _folders_named(connection: sa.Connection, old: dict[str, Any]) -> set[Path]:
    """The names that stored runs gave the model of this identity, as paths."""
    folders = set()
    for condition in connection.scalars(sa.select(run.c.condition)):
        for role in ("executor", "planner"):
            if _files_in(condition.get(f"{role}_model") or {}) == _files_in(old):
                folders.add(Path(condition[role].removeprefix("hf:").removeprefix("diffusion-gemma:")).expanduser())
    return folders


def _holds_other_weights(folder: Path, weights: Weights) -> bool:
    """Whether a folder has these weight files with other contents, so that the texts may be that folder's."""
    named = weights.sources[-1]  # the adapter, if there is one
    theirs = [folder / name for name in named.weight_files]
    if named.repo or not all(file.is_file() for file in theirs):
        return False
    return files.fingerprint(theirs) != files.fingerprint(named.folder / name for name in named.weight_files)
