"""The block families' logits and tokens, against the outputs of their published code."""

import json
from dataclasses import fields, replace

import pytest
import torch
from safetensors.torch import load_file

from executor import Decoding, inspect, load
from executor.network.architecture import ConfigReader, parse_architecture
from executor.network.packing import whole_pass
from executor.network.transformer import Network
from tests.support.checkpoints import TINY, expected, random_prompts, tiny_model

BLOCK_FAMILIES = ("llada2", "llada2.2", "sdar", "nemotron")
CASES = [pytest.param(family, case, id=case["id"]) for family in BLOCK_FAMILIES for case in expected(family)["samples"]]


def decoding_of(case):
    settings = {each.name: case[each.name] for each in fields(Decoding) if each.name in case}
    return Decoding(**settings, order="sequential" if case.get("strategy") == "sequential" else "low-confidence")


@pytest.mark.parametrize("name", BLOCK_FAMILIES)
def test_logits_match_the_published_code_alone_and_packed(name):
    network, stored = tiny_model(name).network, load_file(TINY / name / "expected.safetensors")
    for case in expected(name)["forward"]:
        ids, stride = case["input_ids"], case.get("block_length", 1)
        settled, (other,) = case.get("causal_length", len(ids)), random_prompts(24)
        for sequences, lengths in (([ids], [settled]), ([other, ids], [16, settled])):
            logits = network.logits(whole_pass(sequences, lengths, stride, network.device))
            torch.testing.assert_close(logits[-len(ids) :], stored[case["logits"]], atol=1e-3, rtol=0)


@pytest.mark.parametrize(("name", "case"), CASES)
def test_tokens_match_the_published_sampler_alone_and_batched(name, case):
    model, decoding, steps = tiny_model(name), decoding_of(case), []
    short, long = random_prompts(3, 90)
    (alone,) = model.generate([case["prompt_ids"]], decoding, on_step=steps.append)
    whole = model.generate([short, case["prompt_ids"], long], replace(decoding, early_stop=False))[1]
    written = [at for at, token in enumerate(case["output_ids"]) if token != model.vocabulary.mask_id]
    assert [whole.token_ids[at] for at in written] == [case["output_ids"][at] for at in written]
    assert alone.token_ids == case["answer_ids"]
    assert alone.text == whole.text
    assert alone.forward_passes <= case["forward_passes"]
    if decoding.rules.seeded:  # the reference leaves the passes that give a seed out of its count
        ours = [
            step - at // decoding.block_length - 1 if at % decoding.block_length else -1
            for at, step in enumerate(whole.commit_steps)
        ]
    else:
        ours = whole.commit_steps
    assert [ours[at] for at in written] == [case["commit_step"][at] for at in written]
    if "trace" in case:
        blocks = [[*case["prompt_ids"], *step.canvas_ids, *step.surplus_ids][slice(*step.seen)] for step in steps]
        assert blocks == case["trace"][: len(blocks)]


@pytest.mark.parametrize("name", BLOCK_FAMILIES)
def test_each_device_gives_the_reference_tokens_in_float32_and_nearly_its_logits_in_bfloat16(name, device):
    case = expected(name)["samples"][-1]
    done = load(TINY / name, device, "float32").generate([[9, 9], case["prompt_ids"]], decoding_of(case))
    assert done[1].token_ids == case["answer_ids"]
    half, full = (
        network.logits(whole_pass(random_prompts(32), [24], 8, network.device)).float().cpu()
        for network in (load(TINY / name, device, "bfloat16").network, tiny_model(name).network)
    )
    assert ((half - full).norm(dim=1) / full.norm(dim=1)).median() < 0.25


@pytest.mark.parametrize("name", BLOCK_FAMILIES)
def test_templates_and_special_tokens_match(name):
    checkpoint, facts = inspect(TINY / name), expected(name)
    tokenizer, vocabulary, ids = checkpoint.tokenizer(), checkpoint.vocabulary, facts["special_ids"]
    assert (checkpoint.family, checkpoint.chat_template_kwargs) == (name, facts["chat_template_kwargs"])
    assert (vocabulary.mask_id, set(vocabulary.end_ids)) == (ids["mask"], {ids["eos"], ids["eot"]})
    assert vocabulary.control_ids == tuple(ids[key] for key in ("delete", "split") if key in ids)
    for chat in facts["chat"]:
        text = tokenizer.apply_chat_template(
            chat["messages"], tokenize=False, add_generation_prompt=True, **checkpoint.chat_template_kwargs
        )
        assert (text, tokenizer.encode(text, add_special_tokens=False)) == (chat["text"], chat["ids"])


def real_tensors(shared, name, **changes):
    values = json.loads((shared / "reference" / "configs" / name / "config.json").read_text())
    return Network(
        parse_architecture(ConfigReader(name, values | changes)), torch.device("meta"), torch.bfloat16
    ).tensors()


@pytest.mark.parametrize("name", ["SDAR-4B-Chat", "SDAR-8B-Chat"])
def test_the_real_sdar_index_files_map_with_nothing_missing_or_left_over(shared, name):
    listed = json.loads((shared / "reference" / "configs" / name / "model.safetensors.index.json").read_text())
    views = real_tensors(shared, name)
    assert views.keys() == listed["weight_map"].keys()
    assert sum(view.nbytes for view in views.values()) == listed["metadata"]["total_size"]


@pytest.mark.parametrize(
    ("name", "changes", "billions", "tensors"),
    [
        ("LLaDA2.0-mini-dfactory", {"model_type": "llada2_moe"}, "16.26", 14_813),
        ("LLaDA2.0-flash-dfactory", {"model_type": "llada2_moe"}, "102.9", 24_161),
        ("Nemotron-Labs-Diffusion-8B", {}, "8.49", 309),
        (
            "Nemotron-Labs-Diffusion-8B",
            {"hidden_size": 3072, "intermediate_size": 9216, "num_hidden_layers": 26},
            "3.832",
            237,
        ),
    ],
)
def test_the_real_configs_give_the_published_sizes(shared, name, changes, billions, tensors):
    views = real_tensors(shared, name, **changes)
    assert (f"{sum(view.numel() for view in views.values()) / 1e9:.4g}", len(views)) == (billions, tensors)
