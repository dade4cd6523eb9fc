"""Finding, identifying and refusing checkpoints."""

import json
import math
import os
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from executor import Decoding, InputError, Placement, inspect, load, locate
from executor.loading import files
from executor.network.architecture import ConfigReader, parse_architecture
from executor.network.transformer import Network
from tests.support.checkpoints import TINY, edit_json, expected, tiny_model

SHARD = "model-00002-of-00005.safetensors"


def tokens(model):
    return model.generate([[1, 2, 3]], Decoding(8, 4, 8, early_stop=False))[0].token_ids


def rewrite(path, change):
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    change(tensors)
    save_file(tensors, path)


def refusal(name):
    with pytest.raises(InputError) as raised:
        load(name, "cpu")
    assert "\n" not in str(raised.value)
    return str(raised.value)


@pytest.mark.parametrize(
    ("config", "index", "context"),
    [
        ("LLaDA-8B-Instruct", "LLaDA-8B-Instruct", 4096),
        ("LLaDA-8B-Instruct", "LLaDA-1.5", 4096),
        ("Dream-v0-Instruct-7B", "Dream-v0-Instruct-7B", 2048),
    ],
)
def test_the_real_configs_map_onto_the_network_with_nothing_missing_or_left_over(shared, config, index, context):
    folder = shared / "reference" / "configs"
    architecture = parse_architecture(ConfigReader(config, json.loads((folder / config / "config.json").read_text())))
    listed = json.loads((folder / index / "model.safetensors.index.json").read_text())
    views = Network(architecture, torch.device("meta"), torch.bfloat16).tensors()
    assert views.keys() == listed["weight_map"].keys()
    assert sum(view.nbytes for view in views.values()) == listed["metadata"]["total_size"]
    assert architecture.context == context


def test_a_qwen3_saved_again_by_transformers_5_gives_the_same_tokens(copy_of):
    folder = copy_of("qwen3-mdlm")
    rewrite(folder / "model.safetensors", lambda tensors: tensors.pop("lm_head.weight"))
    edit_json(folder / "config.json", rope_theta=None, rope_parameters={"rope_type": "default", "rope_theta": 1e6})
    assert tokens(load(folder, "cpu")) == tokens(tiny_model("qwen3-mdlm"))


def test_the_context_is_the_trained_one_unless_the_config_states_another(copy_of):
    folder = copy_of("qwen3-mdlm")
    with pytest.raises(InputError, match="1024 tokens"):
        inspect(folder).check(769, Decoding())
    edit_json(folder / "config.json", max_sequence_length=2000)
    assert inspect(folder).context == 2000


def test_identity_follows_the_contents_and_not_the_path(copy_of):
    folder = copy_of("llada")
    (folder / "notes.txt").write_text("not part of the model")
    seen = [inspect(folder).identity]
    assert seen == [inspect(TINY / "llada").identity]
    rewrite(folder / SHARD, lambda tensors: next(iter(tensors.values())).view(-1)[3].add_(1))
    seen.append(inspect(folder).identity)
    edit_json(folder / "config.json", rope_theta=1e4)
    seen.append(inspect(folder).identity)
    edit_json(folder / "tokenizer_config.json", chat_template="{{ messages[0].content }}")
    seen.append(inspect(folder).identity)
    assert len({identity["fingerprint"] for identity in seen}) == 4


def test_a_large_file_is_read_whole_once_for_each_change(tmp_path, monkeypatch):
    read, sha256, path = [], files.sha256, tmp_path / "model.safetensors"
    monkeypatch.setattr(files, "LARGE_BYTES", 0)
    monkeypatch.setattr(files, "sha256", lambda file: read.append(file) or sha256(file))
    head, seen = torch.zeros(1000, 100), []
    for row in (17, 517):
        head[row] = 1
        save_file({"head": head}, path)
        os.utime(path, (0, 0))  # as a copy that keeps its times would
        seen += [files.fingerprint([path]), files.fingerprint([path])]
    assert seen[0] == seen[1] != seen[2] == seen[3]
    assert len(read) == 2
    monkeypatch.setenv("THINKFIRST_CACHE", str(path / "cannot-be-made"))
    assert files.fingerprint([path]) == seen[3]


@pytest.mark.parametrize(
    ("family", "changes", "message"),
    [
        ("llada", {"alibi": True}, "alibi=True"),
        ("llada", {"block_type": "sequential"}, "block_type='sequential'"),
        ("llada", {"d_model": "wide"}, "d_model"),
        ("llada", {"n_kv_heads": 2}, "no valid attention"),
        ("llada", {"n_layers": 4}, "lacks 9 tensors"),
        ("llada", {"n_layers": 2}, "9 tensors with no place"),
        ("llada", {"mlp_hidden_size": 96}, "[48, 104], not [48, 96]"),
        ("llada", {"mask_token_id": None}, "no mask token"),
        ("llada", {"model_type": "llama"}, "hf:"),
        ("llada", {"num_experts": 64, "d_model": None}, "It is LLaDA-MoE, which routes by softmax: serve it"),
        ("llada", {"model_type": "illada"}, "It is iLLaDA"),
        ("sdar", {"model_type": "sdar_moe"}, "SDAR-30B-A3B"),
        ("dream", {"model_type": "Fast_dLLM_Qwen"}, "It is Fast-dLLM v2"),
        ("llada2", {"model_type": "llada2_moe_veomni"}, "training copy of LLaDA2"),
        ("llada2", {"score_function": "softmax"}, "score_function='softmax'"),
        ("llada2", {"rotary_dim": 16}, "rotary_dim=16"),
        ("llada2", {"n_group": 3}, "no valid routing"),
        ("llada2.2", {"expert_capacity": 2}, "no valid routing"),
        ("llada2.2", {"split_token_id": None}, "no split token"),
        ("sdar", {"rope_scaling": {"rope_type": "yarn"}}, "'yarn'"),
        ("nemotron", {"dlm_paradigm": "block_diff"}, "dlm_paradigm='block_diff'"),
        ("llada", {"quantization_config": {"bits": 4}}, "quantised"),
        ("dream", {"rope_scaling": {"type": "yarn"}}, "'yarn'"),
        ("dream", {"use_sliding_window": True}, "use_sliding_window"),
        ("qwen3-mdlm", {"_name_or_path": "dllm-hub/Qwen3-0.6B-diffusion-bd3lm-v0.1"}, "block-diffusion"),
    ],
)
def test_a_config_that_would_run_wrongly_is_refused_by_name(copy_of, family, changes, message):
    folder = copy_of(family)
    edit_json(folder / "config.json", **changes)
    said = refusal(folder)
    assert message in said
    assert str(folder) in said


def test_the_block_diffusion_sibling_is_refused_by_its_folders_name(copy_of):
    assert "block-causal" in refusal(copy_of("qwen3-mdlm", "Qwen3-0.6B-diffusion-bd3lm-v0.1"))
    assert inspect(copy_of("qwen3-mdlm", "bd3lm-study/Qwen3-mdlm")).family == "qwen3-mdlm"


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        (SHARD, lambda data: data[:-10], "header promises"),
        (SHARD, lambda data: b"", "no whole safetensors header"),
        (SHARD, lambda data: data[:8] + b"?" + data[9:], "cannot be parsed"),
        (SHARD, lambda data: b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (SHARD, None, SHARD),
        ("config.json", lambda data: data[:50], "config.json is damaged"),
        ("config.json", None, "no config.json"),
        ("model.safetensors.index.json", lambda data: b"{}", "no weight_map"),
        ("model.safetensors.index.json", None, "only safetensors"),
        ("tokenizer.json", lambda data: data[:50], "tokenizer"),
        ("tokenizer.json", None, "no tokenizer files"),
    ],
)
def test_a_damaged_checkpoint_gets_one_line_with_the_cause(copy_of, file, damage, message):
    path = copy_of("llada") / file
    if damage is None:
        path.unlink()
    else:
        path.write_bytes(damage(path.read_bytes()))
    assert message in refusal(path.parent)


def test_damaged_values_are_an_error_and_never_text(copy_of):
    folder = copy_of("llada")
    rewrite(folder / SHARD, lambda tensors: next(iter(tensors.values())).fill_(math.nan))
    with pytest.raises(InputError, match="not finite"):
        tokens(load(folder, "cpu"))


def test_names_that_are_no_checkpoint_are_refused():
    assert "neither a folder nor a hub id" in refusal("./absent")
    assert "neither a folder nor a hub id" in refusal("")
    assert "is a file" in refusal(TINY / "llada" / "config.json")


def test_weights_that_cannot_fit_are_refused_before_loading(monkeypatch):
    monkeypatch.setattr(Placement, "free_bytes", 1000)
    assert "use dtype bfloat16" in refusal(TINY / "llada")


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_precision_stays_near_the_reference_logits(family, dtype):
    from executor.network.packing import Pass

    model, case = load(TINY / family, "cpu", dtype), expected(family)["forward"][0]
    logits = model.network.logits(Pass.whole([case["input_ids"]], model.network.device))
    reference = load_file(TINY / family / "expected.safetensors")[case["logits"]]
    assert logits.dtype == getattr(torch, dtype)
    assert (logits.float() - reference).norm() / reference.norm() < (0.1 if dtype == "bfloat16" else 0.02)
    assert model.vocabulary.mask_id not in tokens(model)


@pytest.mark.parametrize("prefix", ["module.", "_orig_mod.", "module._orig_mod."])
def test_a_model_saved_inside_a_training_wrapper_loads(copy_of, prefix):
    folder = copy_of("llada")
    for shard in folder.glob("model*.safetensors"):
        rewrite(shard, lambda tensors: tensors.update({prefix + name: tensors.pop(name) for name in [*tensors]}))
    assert tokens(load(folder, "cpu")) == tokens(tiny_model("llada"))
    rewrite(folder / SHARD, lambda tensors: tensors.update({min(tensors).removeprefix(prefix): torch.zeros(1)}))
    assert "has both" in refusal(folder)


def test_a_trainers_folder_is_refused_with_the_checkpoints_that_it_holds(copy_of, tmp_path):
    for step in (1000, 200):
        copy_of("llada", f"run/checkpoint-{step}")
    wanted = f"holds checkpoint-200, checkpoint-1000: name one of them, such as {tmp_path}/run/checkpoint-1000."
    assert wanted in refusal(tmp_path / "run")
    shutil.copy(TINY / "llada" / "config.json", tmp_path / "run")
    assert wanted in refusal(tmp_path / "run")


def test_a_hub_model_is_served_offline_from_the_cache(tmp_path, monkeypatch):
    from huggingface_hub import constants

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    revision, repo = "a" * 40, tmp_path / "models--lab--tiny"
    folder = shutil.copytree(TINY / "llada", repo / "snapshots" / revision)
    (repo / "refs").mkdir()
    (repo / "refs" / "main").write_text(revision)
    checkpoint = inspect("lab/tiny")
    assert checkpoint.identity == locate(f"lab/tiny@{revision}").identity == {"hub": "lab/tiny", "revision": revision}
    assert (checkpoint.download_bytes, checkpoint.weight_bytes) == (0, inspect(TINY / "llada").weight_bytes)
    assert tokens(load(checkpoint, "cpu")) == tokens(tiny_model("llada"))
    assert "not wholly in the cache" in refusal("lab/other")
    (folder / SHARD).unlink()
    assert inspect("lab/tiny").family == "llada"
    assert SHARD in refusal("lab/tiny")


def test_mini_loads_by_name_and_another_preset_is_told_the_way(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert load("mini", "cpu").generate([[5, 6]], Decoding(32, 2))[0].token_ids
    with pytest.raises(InputError, match=r"preset's name.*OWNER/NAME"):
        load("llada", "cpu")
