"""LoRA adapters, against peft on the stock Qwen3 layers that the Qwen3-MDLM checkpoint is made of."""

import json

import pytest
import torch
from safetensors.torch import load_file, save_file

from executor import Decoding, InputError, inspect, load
from executor.network.packing import Pass
from executor.network.products import widened
from tests.support.checkpoints import TINY, edit_json, tiny_model, trained_adapter

IDS = list(range(20, 40))
BASE = TINY / "qwen3-mdlm"


def logits_of(model):
    return model.network.logits(Pass.whole([IDS], model.network.device))


def stock_qwen3():
    from transformers import Qwen3Config, Qwen3ForCausalLM

    settings = json.loads((BASE / "config.json").read_text())
    return Qwen3ForCausalLM.from_pretrained(BASE, config=Qwen3Config(**{**settings, "model_type": "qwen3"}))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "options",
    [
        {"target_modules": "all-linear"},
        {"target_modules": ["q_proj", "v_proj"], "use_rslora": True},
        {"target_modules": ["k_proj", "up_proj"], "rank_pattern": {"k_proj": 2}, "alpha_pattern": {"1.mlp.up_proj": 3}},
        {"target_modules": ["o_proj", "gate_proj"], "use_dora": True},
        {"target_modules": ["embed_tokens", "down_proj"]},
        {"target_modules": ["lm_head"]},
        {"target_modules": ["q_proj"], "modules_to_save": ["lm_head", "input_layernorm"]},
    ],
)
def test_an_adapter_is_merged_as_peft_applies_it(tmp_path, options):
    reference = trained_adapter(stock_qwen3(), tmp_path / "adapter", **options)
    with torch.no_grad():
        wanted = reference(torch.tensor([IDS]), attention_mask=torch.zeros(1, 1, len(IDS), len(IDS))).logits[0]
    merged = logits_of(load(tmp_path / "adapter", "cpu"))
    torch.testing.assert_close(merged, wanted, atol=1e-3, rtol=0)
    assert (merged - logits_of(tiny_model("qwen3-mdlm"))).abs().max() > 0.1


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("saved", [["embed_tokens", "lm_head"], ["embed_tokens"]])
def test_an_adapter_that_added_tokens_brings_its_larger_embedding(tmp_path, saved):
    base, tokenizer, folder = stock_qwen3(), inspect(BASE).tokenizer(), tmp_path / "adapter"
    rows = base.config.vocab_size + 8
    tokenizer.add_tokens([f"<new{n}>" for n in range(rows - len(tokenizer))])
    base.resize_token_embeddings(rows)
    reference = trained_adapter(base, folder, target_modules=["q_proj"], modules_to_save=saved)
    tokenizer.save_pretrained(folder)
    model, ids = load(folder, "cpu"), [*IDS, rows - 1]
    with torch.no_grad():
        wanted = reference(torch.tensor([ids]), attention_mask=torch.zeros(1, 1, len(ids), len(ids))).logits[0]
    torch.testing.assert_close(model.network.logits(Pass.whole([ids], wanted.device)), wanted, atol=1e-2, rtol=0)
    assert model.vocabulary.size == rows
    assert model.generate([ids], Decoding(8, 4, 8))[0].token_ids
    tokenizer.add_tokens(["<untrained>"])
    tokenizer.save_pretrained(folder)
    with pytest.raises(InputError, match=f"only {rows} rows"):
        load(folder, "cpu")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("base_model.", "module.base_model."),
        ("base_model.model.", "base_model.model._orig_mod."),
        (".1.", ".1._orig_mod."),
    ],
)
def test_an_adapter_saved_inside_a_training_wrapper_is_the_same_adapter(adapter, old, new):
    file, wanted = adapter() / "adapter_model.safetensors", logits_of(load(adapter(), "cpu"))
    save_file({name.replace(old, new): tensor.clone() for name, tensor in load_file(file).items()}, file)
    assert logits_of(load(file.parent, "cpu")).equal(wanted)


@pytest.fixture
def adapter(tmp_path):
    """A LoRA on LLaDA's `ff_out`, which names both the head and each layer's last matrix."""

    def write(tensors=None, **settings):
        folder = tmp_path / "lora"
        folder.mkdir(exist_ok=True)
        tensors = tensors or {"blocks.1.ff_out.lora_A": (2, 104), "blocks.1.ff_out.lora_B": (48, 2)}
        named = {f"base_model.model.model.transformer.{k}.weight": torch.full(v, 0.1) for k, v in tensors.items()}
        save_file(named, folder / "adapter_model.safetensors")
        usual = {"peft_type": "LORA", "r": 2, "lora_alpha": 4, "base_model_name_or_path": str(TINY / "llada")}
        (folder / "adapter_config.json").write_text(json.dumps({**usual, **settings}))
        return folder

    return write


def test_an_adapter_is_recorded_and_decodes_the_same_alone_and_batched(adapter):
    folder, base = adapter(), tiny_model("llada").network.tensors()
    identity = inspect(folder).identity
    assert identity["fingerprint"] == inspect(TINY / "llada").identity["fingerprint"]
    model = load(folder, "cpu")
    changes = {name: view - base[name] for name, view in model.network.tensors().items() if not view.equal(base[name])}
    torch.testing.assert_close(changes, {"model.transformer.blocks.1.ff_out.weight": torch.full((48, 104), 0.04)})
    decoding = Decoding(16, 8, 8)
    assert model.generate([IDS], decoding)[0].text == model.generate([[1], IDS], decoding)[1].text
    edit_json(folder / "adapter_config.json", lora_alpha=8)
    assert inspect(folder).identity["adapter"] != identity["adapter"]


def test_an_adapter_that_lies_in_its_bases_folder_is_not_ignored(adapter, copy_of):
    together, wanted = copy_of("llada"), logits_of(load(adapter(), "cpu"))
    for file in adapter(base_model_name_or_path="./gone").iterdir():
        file.replace(together / file.name)
    assert logits_of(load(together, "cpu")).equal(wanted)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"peft_type": "IA3"}, "peft_type='IA3'"),
        ({"init_lora_weights": "pissa"}, "pissa"),
        ({"layer_replication": [[0, 2]]}, "layer_replication"),
        ({"base_model_name_or_path": None}, "names no base"),
        ({"base_model_name_or_path": "./gone"}, "set base_model_name_or_path"),
        ({"base_model_name_or_path": str(TINY / "dream")}, "the base has no"),
        ({"tensors": {"blocks.1.q_proj.lora_A": (2, 48)}}, "does not fit"),
        ({"tensors": {"blocks.1.q_proj.lora_A": (2, 64), "blocks.1.q_proj.lora_B": (64, 2)}}, "does not fit"),
    ],
)
def test_an_adapter_that_cannot_be_applied_in_full_is_refused(adapter, options, message):
    with pytest.raises(InputError, match=message):
        load(adapter(**options), "cpu")


def test_an_adapter_is_merged_before_the_weights_are_rounded(adapter):
    name = "model.transformer.blocks.1.ff_out.weight"
    merged, rounded = (load(adapter(), "cpu", quantize=form).network.tensors()[name] for form in (None, "int8"))
    assert (widened(rounded, torch.float32) - merged).abs().max() <= merged.abs().max() / 250
