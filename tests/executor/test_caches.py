"""Caches, guidance and the other shortcuts on every family, against a plain one-prompt implementation in float64."""

from dataclasses import replace

import pytest
import torch

from executor import Decoding, InputError
from executor.choice import best_of
from executor.network import attention
from tests.executor.plain_loop import plain_generate
from tests.support.checkpoints import expected, tiny_model


def agrees_with_the_plain_implementation(family, decoding):
    prompts = [case["prompt_ids"] for case in expected(family)["samples"][2:5]]
    done = tiny_model(family).generate(prompts, decoding, batch_size=2)
    return [completion.token_ids for completion in done] == [plain_generate(family, p, decoding) for p in prompts]


@pytest.mark.parametrize("options", [{}, {"threshold": 0.6}, {"cfg_scale": 1.0}])
@pytest.mark.parametrize("cache", ["prefix", "dual"])
def test_batched_caches_equal_a_plain_implementation(family, cache, options):
    assert agrees_with_the_plain_implementation(family, Decoding(16, 8, 8, cache=cache, early_stop=False, **options))


@pytest.mark.parametrize(
    "options",
    [
        {"commit": "frechet"},
        {"window": 0},
        {"window": 3, "cache": "prefix", "cfg_scale": 1.0},
        {"focus": 1, "cache": "dual"},
        {"focus": 3, "window": 2, "cache": "dual", "cfg_scale": 1.0},
        {"focus": 4, "commit": "frechet", "cache": "dual"},
        {"focus": 2, "window": 0, "threshold": 0.6, "cache": "dual"},
        {"refresh": 0.125, "focus": 4, "cache": "dual"},
        {"refresh": 0, "cache": "dual"},
    ],
    ids=str,
)
def test_batched_shortcuts_equal_a_plain_implementation(family, options):
    assert agrees_with_the_plain_implementation(family, Decoding(16, 8, 8, early_stop=False, **options))


def test_a_narrowed_row_that_draws_writes_the_same_text_alone_and_in_a_batch_that_stops_early(family):
    decoding = Decoding(16, 6, 8, 1.0, order="origin", schedule="dream", cache="dual", window=0, focus=1)
    prompts, model = [case["prompt_ids"] for case in expected(family)["samples"][2:5]], tiny_model(family)
    alone = model.generate(prompts, replace(decoding, early_stop=False), batch_size=1)
    assert [each.text for each in model.generate(prompts, decoding, batch_size=2)] == [each.text for each in alone]


def test_the_frechet_rule_writes_while_its_bound_leads_by_the_margin():
    confidences = torch.tensor([0.8, 0.99, 0.7, 0.9, 0.3, 0.2])  # 0.01 + 0.1 + 0.2 + 0.2 is under 0.75; 0.7 passes it
    rows, ranks = torch.tensor([0, 0, 0, 0, 1, 1]), torch.tensor([0, 1, 2, 3, 0, 1])
    chosen = best_of(confidences.logit(), rows, ranks, torch.tensor([1, 1]), 4, "frechet")
    assert chosen.tolist() == [True, True, False, True, True, False]


def test_a_shortcut_is_in_the_key_only_when_it_is_on():
    assert not {"commit", "window", "focus", "refresh"} & Decoding(cache="dual").resolved().keys()
    settings = Decoding(cache="dual", commit="frechet", window=0, focus=8).resolved()
    assert [settings[name] for name in ("commit", "window", "focus", "steps")] == ["frechet", 0, 8, None]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"commit": "factor"}, "choose from frechet"),
        ({"commit": "frechet", "threshold": 0.9}, "set one of them to none"),
        ({"commit": "frechet", "order": "random"}, "needs probabilities"),
        ({"commit": "frechet", "sampler": "llada2.1"}, "cannot honour commit"),
        ({"window": -1}, "at least 0"),
        ({"window": 8, "sampler": "sdar"}, "cannot honour window"),
        ({"focus": 0, "cache": "dual"}, "at least 1"),
        ({"focus": 8}, "dual cache"),
        ({"focus": 8, "sampler": "nemotron"}, "cannot honour focus"),
        ({"refresh": 1.5, "cache": "dual"}, "a share from 0 to 1"),
        ({"refresh": 0, "cache": "prefix"}, "dual cache"),
        ({"refresh": 0.25, "sampler": "sdar"}, "cannot honour refresh"),
    ],
)
def test_a_shortcut_that_cannot_be_honoured_is_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        Decoding(**options)


@pytest.mark.parametrize(
    ("options", "tokens"),
    [
        ({}, 8 * 26),
        ({"cache": "prefix"}, 2 * 26 + 3 * 16 + 3 * 8),
        ({"cache": "dual"}, 2 * 26 + 6 * 8),
        ({"cache": "dual", "window": 2, "focus": 3}, 21 + 26 + 2 * (5 + 5 + 4)),
    ],
)
def test_reported_work_is_the_work_that_was_done(options, tokens, monkeypatch):
    from torch.utils.flop_counter import FlopCounterMode

    monkeypatch.setattr(attention, "kernel_for", lambda q: attention.plain)  # padding is not work
    counted = {
        torch.ops.aten.addmm_: lambda total, x, weight, **_: 2 * x[0] * x[1] * weight[1],
    }
    with FlopCounterMode(display=False, custom_mapping=counted) as counter:
        done = tiny_model("qwen3-mdlm").generate([[1] * 10, [2] * 50], Decoding(16, 8, 8, early_stop=False, **options))
    assert done[0].tokens_processed == tokens
    assert sum(completion.flops for completion in done) == counter.get_total_flops()
