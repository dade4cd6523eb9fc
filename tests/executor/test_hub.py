"""Commits of a hub repository that hold the same model are one model."""

import hashlib
import os
from types import SimpleNamespace

import huggingface_hub.constants
import pytest

from executor import InputError, inspect, load, source
from tests.support.checkpoints import TINY

FIRST, SECOND = "b" * 40, "a" * 40
SHARD = "model-00002-of-00005.safetensors"
FILES = {path.name: path.read_bytes() for path in (TINY / "llada").iterdir()}
README = {"README.md": b"Now with a citation."}
RETRAINED = {SHARD: FILES[SHARD][:-1] + b"\x01"}


def hash_of(data):
    return hashlib.sha256(data).hexdigest()


@pytest.fixture(params=["links", "copies"])
def commit(request, tmp_path, monkeypatch):
    """Adds a commit to an offline cache, with links to blobs or, as on Windows, without."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    source._notify_of_older_commit.cache_clear()
    repo = tmp_path / "models--lab--tiny"

    def add(revision, changes=(), weights=True):
        folder = repo / "snapshots" / revision
        for part in (folder, repo / "blobs", repo / "refs"):
            part.mkdir(parents=True, exist_ok=True)
        for name, data in {**FILES, **dict(changes)}.items():
            if weights or not name.endswith(".safetensors"):
                if request.param == "links":
                    (folder / name).symlink_to(f"../../blobs/{hash_of(data)}")
                (folder / name).write_bytes(data)
                os.utime(folder / name, (0, revision == SECOND), follow_symlinks=False)
        (repo / "refs" / "main").write_text(revision)

    add(FIRST)
    return add


def revision(name="lab/tiny"):
    return inspect(name).identity["revision"]


@pytest.mark.parametrize(
    ("changes", "wanted"),
    [(README, FIRST), (RETRAINED, SECOND), ({"config.json": FILES["config.json"] + b" "}, SECOND)],
)
def test_a_commit_is_a_new_model_only_if_it_changes_the_model(commit, changes, wanted, caplog):
    commit(SECOND, changes)
    assert (revision(), revision(f"lab/tiny@{SECOND}"), caplog.messages) == (wanted, SECOND, [])


def test_cached_weights_keep_working_offline_after_a_dry_run_saw_a_newer_commit(commit, caplog):
    commit(SECOND, README, weights=False)
    assert (revision(), load("lab/tiny", "cpu").layers) == (FIRST, 3)
    assert ["Using the cached commit bbbbbbbb" in message for message in caplog.messages] == [True]
    with pytest.raises(InputError):
        load(f"lab/tiny@{SECOND}", "cpu")


@pytest.mark.parametrize(("changes", "wanted"), [(README, FIRST), (RETRAINED, SECOND)])
def test_online_the_hubs_hashes_say_whether_the_weights_changed(commit, monkeypatch, changes, wanted, caplog):
    def metadata(url):
        *_, at, name = url.split("/")
        return SimpleNamespace(etag=hash_of(({**FILES, **changes} if at == SECOND else FILES)[name]))

    commit(SECOND, changes, weights=False)
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", metadata)
    monkeypatch.setattr(source.Source, "fetch_weights", lambda self: None)
    assert (revision(), caplog.messages) == (wanted, [])
