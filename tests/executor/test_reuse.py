"""What a prompt need not run: the opening that it shares with others, and the part that a refresh leaves out."""

from dataclasses import replace

import pytest
from torch import ops
from torch.utils.flop_counter import FlopCounterMode

from executor import Decoding, Model
from executor.checks.verify import Uncached
from executor.network import attention
from tests.support.checkpoints import random_prompts, tiny_model

SAMPLERS = {"llada2.0": "llada2", "llada2.1": "llada2", "llada2.2": "llada2.2", "sdar": "sdar", "nemotron": "nemotron"}
SHOTS, OTHER, TAIL = random_prompts(40, 21, 7)
# Openings that nest, part inside a block, repeat, end on a block's edge, or meet again after a difference.
PROMPTS = [SHOTS[:19] + OTHER, SHOTS + TAIL, SHOTS + TAIL, SHOTS[:32], OTHER, SHOTS[:35] + TAIL, [5, *SHOTS[1:]], [5]]


def blocks_of_8(sampler):
    limits = {"max_post_steps": 1} if sampler in ("llada2.1", "llada2.2") else {}
    return Decoding(8, block_length=8, threshold=0.3, early_stop=False, sampler=sampler, **limits)


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_a_shared_opening_changes_no_token(sampler):
    model, decoding = tiny_model(SAMPLERS[sampler]), blocks_of_8(sampler)
    alone = [model.generate([prompt], decoding)[0] for prompt in PROMPTS]
    for batch_size in (2, 3, 8):
        together = model.generate(PROMPTS, decoding, batch_size=batch_size)
        for one, other in zip(alone, together, strict=True):
            assert one.token_ids == other.token_ids
            assert one.confidences == pytest.approx(other.confidences, abs=1e-3)
        assert sum(each.flops for each in together) < sum(each.flops for each in alone)


@pytest.mark.parametrize("batch_size", [2, 3])
@pytest.mark.parametrize(("sampler", "shared"), [("sdar", 32), ("nemotron", 35)])
def test_a_shared_opening_is_run_once(sampler, shared, batch_size):
    model, decoding = tiny_model(sampler), blocks_of_8(sampler)
    prompts = [[*SHOTS[:35], token, *TAIL] for token in (5, 6, 7)]
    alone = sum(model.generate([prompt], decoding)[0].tokens_processed for prompt in prompts)
    together = sum(each.tokens_processed for each in model.generate(prompts, decoding, batch_size=batch_size))
    assert alone - together == 2 * shared


def test_prompts_that_run_one_at_a_time_share_nothing():
    first, second = tiny_model("sdar").generate([SHOTS, SHOTS], blocks_of_8("sdar"), batch_size=1)
    assert first.tokens_processed == second.tokens_processed


def test_a_prompt_that_was_never_run_has_nothing_to_share():
    model, decoding, prompts = tiny_model("sdar"), blocks_of_8("sdar"), [SHOTS + TAIL + [5], SHOTS + TAIL, SHOTS]
    *_, after_full_canvas = model.generate(prompts, decoding, canvases=[[9] * 8, [9] * 8, None], batch_size=2)
    assert after_full_canvas.token_ids == model.generate([SHOTS], decoding)[0].token_ids


def test_the_uncached_reference_follows_a_shared_opening():
    model, decoding = tiny_model("sdar"), blocks_of_8("sdar")
    plain = Model("plain", Uncached(model.network, 8), model.vocabulary, model.placement)
    wanted = [each.token_ids for each in model.generate(PROMPTS[:3], decoding)]
    assert [each.token_ids for each in plain.generate(PROMPTS[:3], decoding)] == wanted


def test_a_refresh_runs_its_share_of_the_prompt_and_two_blocks_and_reports_that_work(monkeypatch):
    monkeypatch.setattr(attention, "kernel_for", lambda q: attention.plain)  # padding is not work
    decoding = Decoding(32, 4, 8, cache="dual", refresh=0.25, early_stop=False)
    counted = {ops.aten.addmm_: lambda total, x, weight, **_: 2 * x[0] * x[1] * weight[1]}
    with FlopCounterMode(display=False, custom_mapping=counted) as counter:
        (done,) = tiny_model("qwen3-mdlm").generate([SHOTS], decoding)
    assert done.tokens_processed == (40 + 32) + 3 * (10 + 16)
    assert done.flops == counter.get_total_flops()


def test_a_whole_refresh_of_two_blocks_is_the_dual_cache(family):
    dual = Decoding(16, 8, 8, cache="dual", early_stop=False)
    wanted, found = (tiny_model(family).generate(PROMPTS[:2], each) for each in (dual, replace(dual, refresh=1)))
    assert [each.token_ids for each in found] == [each.token_ids for each in wanted]
