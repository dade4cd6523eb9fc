"""A checkpoint is known by every byte, and an upgrade keeps the texts of one that has not changed."""

import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

from agents.models import old_identities
from agents.models.catalog import Catalog, Machine
from executor import Source
from executor.loading import files
from tests.support.checkpoints import edit_json
from tests.support.commands import ROOT, TINY, thinkfirst
from tests.support.lab import DIFFUSION, sql, write_problems

LONG_AGO = (1e9, 1e9)


@pytest.fixture(autouse=True)
def _tiny_files_are_large(monkeypatch):
    monkeypatch.setattr(files, "LARGE_BYTES", 0)


def checkpoint(name):
    folder = Path(shutil.copytree(TINY / "llada", name))
    for file in folder.iterdir():
        os.utime(file, LONG_AGO)
    return folder


def change_one_weight(folder, times=None):
    """Change a byte that the old fingerprint does not sample."""
    before = old_identities._old_source_identity(Source("", folder))
    tensors = (each for file in folder.glob("*.safetensors") for each in old_identities.read_header(file).values())
    largest = max(tensors, key=lambda tensor: tensor.stop - tensor.start)
    data = bytearray(largest.path.read_bytes())
    data[largest.start + 64] ^= 1
    largest.path.write_bytes(data)
    os.utime(largest.path, times)
    assert old_identities._old_source_identity(Source("", folder)) == before


def stored_after_eval(folder):
    result = thinkfirst(
        "eval", "--executor", f"./{folder}", *DIFFUSION[2:], "--planner", "none", "--data", "sums.jsonl"
    )
    assert result.status == 0, result.err
    return sql("SELECT count(*) FROM generation")[0][0]


@pytest.fixture
def used_before(monkeypatch):
    """A checkpoint with one text stored under its old fingerprint, some years ago."""
    monkeypatch.setattr(old_identities, "_WINDOW_BYTES", 16)
    write_problems(1)
    folder = checkpoint("a/model")
    with monkeypatch.context() as old:
        old.setattr(Source, "identity", property(old_identities._old_source_identity))
        old.setattr("agents.experiments.resolve.keep_old_identity", lambda *_: None)
        assert stored_after_eval(folder) == 1
    with closing(sqlite3.connect("thinkfirst.db")) as connection, connection:
        connection.execute("UPDATE generation SET created_at = '2020-01-01T00:00:00+00:00'")
    return folder


def test_the_old_fingerprint_is_the_one_that_was_released(monkeypatch):
    monkeypatch.setattr(files, "LARGE_BYTES", 64 << 20)
    Path("config.json").write_text("{}")
    save_file({"large": torch.arange(17 << 20, dtype=torch.int32), "small": torch.ones(3)}, "model.safetensors")
    assert old_identities._old_source_identity(Source("", Path())) == {
        "fingerprint": "e087b5b5cb16f315715a91baa5d99fa3"
    }


def test_an_unchanged_checkpoint_keeps_its_texts_and_its_run_until_it_changes(used_before):
    assert stored_after_eval(used_before) == 1
    assert sql("SELECT count(*) FROM run") == [(1,)]
    for file in used_before.iterdir():
        file.touch()
    assert stored_after_eval(used_before) == 1
    change_one_weight(used_before, LONG_AGO)
    assert stored_after_eval(used_before) == 2
    assert stored_after_eval(used_before) == 2


@pytest.mark.parametrize("renewed", ["*", "config.json"])
def test_a_fresh_copy_keeps_its_texts_until_it_changes(used_before, renewed):
    copy = Path(shutil.move(used_before, "model"))
    for file in copy.glob(renewed):
        file.touch()
    assert stored_after_eval(copy) == 1
    change_one_weight(copy)
    assert stored_after_eval(copy) == 2


def test_a_dry_run_does_not_decide_whose_the_old_texts_are(used_before):
    arguments = ("--executor", f"./{used_before}", *DIFFUSION[2:], "--planner", "none", "--data", "sums.jsonl")
    weights = {file: file.read_bytes() for file in used_before.glob("*.safetensors")}
    change_one_weight(used_before, LONG_AGO)
    assert thinkfirst("eval", *arguments, "--dry-run").status == 0
    for file, data in weights.items():
        file.write_bytes(data)
        os.utime(file, LONG_AGO)
    assert stored_after_eval(used_before) == 1


def test_a_checkpoint_that_changed_before_the_upgrade_gets_no_old_text(used_before):
    change_one_weight(used_before)
    assert stored_after_eval(used_before) == 2


def test_an_edited_copy_of_the_same_name_and_age_gets_no_old_text(used_before):
    twin = checkpoint("b/model")
    change_one_weight(twin, LONG_AGO)
    assert stored_after_eval(twin) == 2
    assert stored_after_eval(used_before) == 2


def test_a_folders_own_code_is_part_of_its_identity_when_it_may_run():
    folder = Path(shutil.copytree(ROOT / "agents/models/bundled/mini-ar", "own"))
    edit_json(folder / "config.json", auto_map={"AutoModelForCausalLM": "modeling.Model"})

    def identity(code, trusted):
        (folder / "modeling.py").write_text(code)
        return Catalog(Machine(device="cpu", trust_remote_code=trusted)).model("hf:./own").identity()

    assert identity("A = 1", True) != identity("A = 2", True)
    assert identity("A = 1", False) == identity("A = 2", False)
