"""Logits and tokens against the outputs of the published model code and samplers."""

from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file

from executor import Decoding, InputError, inspect, load
from executor.network.packing import Pass
from tests.support.checkpoints import FAMILIES, TINY, expected, random_prompts, tiny_model

# dllm rounds a block's counts to the nearest where the steps do not divide it, and allows a short last block.
NOT_COVERED = {("dream", "dllm-mdlm-15"), ("qwen3-mdlm", "dllm-mdlm-07"), ("qwen3-mdlm", "dllm-mdlm-08")}
CASES = [
    pytest.param(family, case, id=f"{family}/{case['id']}")
    for family in FAMILIES
    for case in expected(family)["samples"]
    if (family, case["id"]) not in NOT_COVERED
]


def decoding_of(case):
    length = case["gen_length"]
    block_length, steps = case.get("block_length", length), case["steps"]
    if case["sampler"] == "d1":  # it rounds the step count silently, where we refuse
        steps = case["forward_passes"]
    return Decoding(
        gen_length=length,
        steps=steps,
        block_length=block_length,
        cfg_scale=case.get("cfg_scale", 0),
        order=case.get("alg", "low-confidence"),
        schedule="dream" if case["sampler"] == "dream" else "llada",
        top_k=case.get("top_k"),
        top_p=case.get("top_p"),
        ban_eos=case.get("logits_eos_inf", False),
        defer_end_tokens=case.get("confidence_eos_eot_inf", False),
        cache=case.get("cache", "none"),
        threshold=case.get("threshold"),
        early_stop=False,
    )


def ranks(steps):
    return [sorted(set(steps)).index(step) for step in steps]


def test_logits_match_the_published_code_alone_and_packed(family):
    network, cases = tiny_model(family).network, expected(family)["forward"]
    stored = load_file(TINY / family / "expected.safetensors")
    for chosen in ([cases[0]], [cases[1]], cases):
        logits = network.logits(Pass.whole([case["input_ids"] for case in chosen], network.device))
        torch.testing.assert_close(logits, torch.cat([stored[case["logits"]] for case in chosen]), atol=1e-3, rtol=0)


@pytest.mark.parametrize(("family", "case"), CASES)
def test_tokens_match_the_published_sampler_alone_and_batched(family, case):
    model, decoding = tiny_model(family), decoding_of(case)
    short, long = random_prompts(3, 70)
    (alone,) = model.generate([case["prompt_ids"]], decoding)
    batched = model.generate([short, case["prompt_ids"], long], decoding)[1]
    for completion in (alone, batched):
        assert completion.token_ids == case["output_ids"]
        assert completion.forward_passes <= case["forward_passes"]
        if case["sampler"] in ("llada", "d1", "dream"):
            assert completion.commit_steps == case["commit_step"]
        else:  # these number their idle passes in their own ways
            assert ranks(completion.commit_steps) == ranks(case["commit_step"])
    (stopped,) = model.generate([case["prompt_ids"]], replace(decoding, early_stop=True))
    assert stopped.text == alone.text
    assert stopped.token_ids == case["output_ids"][: alone.output_tokens + 1]


def test_a_short_last_block_is_refused_and_not_rounded():
    case = next(case for case in expected("qwen3-mdlm")["samples"] if case["id"] == "dllm-mdlm-08")
    with pytest.raises(InputError, match="not a multiple of block_length"):
        decoding_of(case)


def assert_tokenizer_matches(folder, family):
    checkpoint, facts = inspect(folder), expected(family)
    tokenizer, ids = checkpoint.tokenizer(), facts["special_ids"]
    assert checkpoint.family == family
    assert checkpoint.chat_template_kwargs == facts["chat_template_kwargs"]
    assert (checkpoint.vocabulary.mask_id, checkpoint.vocabulary.eos_id) == (ids["mask"], ids["eos"])
    assert set(checkpoint.vocabulary.end_ids) == {ids["eos"], ids["eot"]}
    assert len(tokenizer) == facts["tokenizer_size"]
    for chat in facts["chat"]:
        text = tokenizer.apply_chat_template(
            chat["messages"], tokenize=False, add_generation_prompt=True, **checkpoint.chat_template_kwargs
        )
        assert text == chat["text"]
        assert tokenizer.encode(text, add_special_tokens=False) == chat["ids"]


def test_tokenizers_load_without_a_word_on_the_terminal(family, capfd):
    assert_tokenizer_matches(TINY / family, family)
    assert capfd.readouterr() == ("", "")


def test_dream_loads_with_its_tokenizer_laid_out_as_published(copy_of, capfd):
    folder = copy_of("dream")
    (folder / "tokenizer.json").unlink()
    for file in (folder / "published-tokenizer").iterdir():
        file.replace(folder / file.name)
    assert_tokenizer_matches(folder, "dream")
    case = expected("dream")["samples"][0]
    assert load(folder, "cpu").generate([case["prompt_ids"]], decoding_of(case))[0].token_ids == case["output_ids"]
    assert capfd.readouterr() == ("", "")
