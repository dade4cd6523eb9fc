"""Commits of a hub repository that hold the same model are one model."""

import hashlib
import os
from types import SimpleNamespace

import huggingface_hub.constants
import pytest

from executor import InputError, inspect, load
from executor.checks.verify import check_files
from executor.loading import source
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


@pytest.fixture
def hub(monkeypatch):
    """Says what the two commits hold, and that the first is the last to have changed the model."""

    def serve(changes):
        def metadata(url):
            *_, at, name = url.split("/")
            return SimpleNamespace(etag=hash_of(({**FILES, **changes} if at == SECOND else FILES)[name]))

        written = [SimpleNamespace(last_commit=SimpleNamespace(oid=at, date=n)) for n, at in enumerate(["old", FIRST])]
        monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", metadata)
        monkeypatch.setattr(huggingface_hub, "get_paths_info", lambda *_, **__: written)

    return serve


@pytest.mark.parametrize("used", [[], ["c", FIRST]])
@pytest.mark.parametrize(
    ("changes", "wanted"),
    [(README, FIRST), (RETRAINED, SECOND), ({"config.json": FILES["config.json"] + b" "}, SECOND)],
)
def test_a_machine_that_comes_later_goes_by_the_same_commit(commit, hub, tmp_path, used, changes, wanted):
    for file in tmp_path.glob("*/snapshots/*/*.safetensors"):
        file.unlink()
    commit(SECOND, changes, weights=False)
    hub(changes)
    assert (source.locate("lab/tiny").agreed_commit(used) or SECOND) == wanted


def test_cached_weights_are_checked_against_the_published_hashes(commit, hub):
    hub({})
    cached = source.locate("lab/tiny")
    assert check_files([cached]).passed
    (cached.folder / SHARD).write_bytes(RETRAINED[SHARD])
    found = check_files([cached])
    assert found.passed is False and SHARD in found.detail


def test_offline_the_message_names_the_variable(commit):
    with pytest.raises(InputError, match="HF_HUB_OFFLINE is set"):
        inspect("lab/other")
