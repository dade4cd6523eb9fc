"""Weights across calls of the Python API."""

import gc
import shutil
import weakref
from pathlib import Path

import pytest
from safetensors.torch import load_file, save_file

import agents
from agents.models.local.weights import Weights
from tests.support.commands import ROOT

MINI = {"gen_length": 32, "steps": 16, "block_length": 8, "template": "mini", "device": "cpu"}


def problem(number):
    return f"Mia has {number} apples. She buys 7 more. How many apples does she have now?"


@pytest.fixture
def loads(monkeypatch):
    """The name of each model that is loaded, with a weak reference to it."""
    seen, load = [], Weights.load

    def counted(weights, placement):
        model = load(weights, placement)
        seen.append((weights.label, weakref.ref(model)))
        return model

    monkeypatch.setattr(Weights, "load", counted)
    return seen


def test_weights_load_once_until_they_are_released(loads):
    assert [agents.solve(problem(number), executor="mini").answer for number in (3, 4)] == ["10", "11"]
    agents.evaluate(benchmark="mini-math", executor="mini", planner=["mini-ar", "none"], limit=2, batch_size=2)
    assert [name for name, _ in loads] == ["mini-ar", "mini"]
    agents.release()
    assert [model() for _, model in loads] == [None, None]
    assert agents.solve(problem(5), executor="mini").answer == "12" and len(loads) == 4


def test_changed_files_or_precision_are_loaded_afresh_in_place_of_the_old(loads):
    folder = Path(shutil.copytree(ROOT / "agents/models/bundled/mini", "trained")).resolve()
    assert agents.solve(problem(3), executor=folder, planner="none", **MINI).answer == "10"
    tensors = {name: tensor.flip(0) for name, tensor in load_file(folder / "model.safetensors").items()}
    save_file(tensors, folder / "model.safetensors")
    assert agents.solve(problem(3), executor=folder, planner="none", **MINI).answer != "10"
    agents.solve(problem(3), executor=folder, planner="none", dtype="bfloat16", **MINI)
    gc.collect()
    assert [model() is None for _, model in loads] == [True, True, False]
