"""The likelihood of a text: exact where it is enumerated, and otherwise unbiased and no noisier than LLaDA's."""

import json
import math
from itertools import combinations, permutations

import numpy as np
import pytest
import torch

from executor import InputError, inspect, load
from executor.network.architecture import check_scorable
from executor.scoring import choose_masks, estimate
from tests.executor.plain_loop import plain_forward, weights_of
from tests.support.checkpoints import MASK, SPARE, TINY, random_prompts, scripted_model, tiny_model
from tests.support.masked_lms import build

*ENUMERATED, SAMPLED = json.loads((TINY / "llada" / "canvas.json").read_text())["scores"]


def mean_over_orders(log_probabilities, text, mask_id):
    """The bound in its other form: the chain rule's log-probability, averaged over every order of writing the text."""
    totals = []
    for order in permutations(range(len(text))):
        shown, total = [mask_id] * len(text), 0.0
        for at in order:
            total += log_probabilities(tuple(shown))[at, text[at]].item()
            shown[at] = text[at]
        totals.append(total)
    return np.mean(totals)


@pytest.mark.parametrize("batch_size", [1, None])
def test_short_texts_get_the_reference_scores_exactly(batch_size):
    prompts, texts = ([case[key] for case in ENUMERATED] for key in ("prompt_ids", "text_ids"))
    scores = tiny_model("llada").score(prompts, texts, batch_size=batch_size)
    assert [s.log_likelihood for s in scores] == pytest.approx([c["log_likelihood"] for c in ENUMERATED], abs=1e-3)
    assert [s.standard_error for s in scores] == [0, 0, 0, 0]
    assert [s.forward_passes for s in scores] == [1, 3, 15, 63]


def test_an_exact_score_is_the_chain_rule_averaged_over_all_orders(family):
    model, weights, (prompt, text) = tiny_model(family), weights_of(family), random_prompts(7, 3)
    architecture = model.network.architecture

    def log_probabilities(shown):
        logits = plain_forward(architecture, weights, [*prompt, *shown], list(range(10)), {})
        return logits[7 - architecture.logit_shift :].log_softmax(-1)

    (score,) = model.score([prompt], [text], samples=7)
    wanted = mean_over_orders(log_probabilities, text, model.vocabulary.mask_id)
    assert score.log_likelihood == pytest.approx(wanted, abs=1e-3)


@torch.no_grad()
def test_a_stock_masked_lm_scores_as_transformers_would(tmp_path):
    stock, (prompt, longer, text) = build("Bert", tmp_path), random_prompts(4, 9, 3, below=40)
    score, _ = load(tmp_path, "cpu").score([prompt, longer], [text, text])
    wanted = mean_over_orders(
        lambda shown: stock(torch.tensor([[*prompt, *shown]])).logits[0, 4:].log_softmax(-1), text, 4
    )
    assert score.log_likelihood == pytest.approx(wanted, abs=1e-3)


def test_a_sampled_score_is_near_the_reference_and_follows_its_seed_alone():
    model, prompt, text = tiny_model("llada"), SAMPLED["prompt_ids"], SAMPLED["text_ids"]
    (alone,) = model.score([prompt], [text])
    reseeded, batched = model.score([prompt] * 2, [text] * 2, seeds=[1, 0], batch_size=50)
    assert alone.forward_passes == 128
    assert 0 < alone.standard_error < SAMPLED["llada_sd_at_128"]
    assert abs(alone.log_likelihood - SAMPLED["log_likelihood"]) < 3 * alone.standard_error
    assert batched.log_likelihood == pytest.approx(alone.log_likelihood, abs=1e-3)
    assert reseeded.log_likelihood != pytest.approx(alone.log_likelihood, abs=1e-3)


def lladas_estimate(length, samples, observe, rng):
    """The estimator of LLaDA's get_log_likelihood, in batches of 16."""
    starts = rng.integers(1, length + 1, samples // 16)
    sizes = (np.round(starts[:, None] + np.arange(16) * length / 16).astype(int).ravel() - 1) % length + 1
    return length * np.mean([observe(np.sort(rng.choice(length, size, replace=False))).mean() for size in sizes])


@pytest.mark.parametrize("samples", [16, 64])
def test_the_estimate_is_unbiased_knows_its_error_and_is_less_noisy_than_lladas(samples):
    length, repeats, rng = 9, 150, np.random.default_rng(0)
    hardness, reliance = rng.exponential(2, length), rng.exponential(0.3, (length, length))

    def observe(mask):
        return -hardness[mask] - reliance[np.ix_(mask, mask)].sum(1)

    bound = sum(
        np.mean([observe(list(mask)).mean() for mask in combinations(range(length), size)])
        for size in range(1, length + 1)
    )
    results = []
    for _ in range(repeats):
        strata = choose_masks(length, samples, rng)
        results.append(estimate(length, strata, [observe(mask) for stratum in strata for mask in stratum.masks]))
    values, errors = np.array(results).T
    assert abs(values.mean() - bound) < 3 * values.std() / math.sqrt(repeats)
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(values.std(), rel=0.3)
    assert values.std() < np.std([lladas_estimate(length, samples, observe, rng) for _ in range(repeats)])


@pytest.mark.parametrize("samples", [2, 3, 4, 7, 30, 128])
@pytest.mark.parametrize("length", [1, 2, 3, 7, 8, 33, 300])
def test_the_masks_stand_for_every_size_within_the_budget(length, samples):
    strata = choose_masks(length, samples, np.random.default_rng(0))
    assert sum(stratum.weight for stratum in strata) == pytest.approx(length)
    assert sum(len(stratum.masks) for stratum in strata) == min(samples, 2**length - 1)
    assert all(stratum.is_complete for stratum in strata) == (2**length - 1 <= samples)
    assert all(stratum.is_complete or len(stratum.masks) >= 2 for stratum in strata)


@pytest.mark.parametrize(
    ("texts", "samples", "cause"),
    [
        ([[]], 128, "empty text"),
        ([[SPARE]], 128, "holds 15, but the token ids of scripted are 0 to 14"),
        ([[MASK]], 128, "is the mask"),
        ([[1, None]], 128, "holds None"),
        (["text"], 128, "must be a list"),
        ([[1], [2]], 128, "2 texts for 1 prompts"),
        ([[1] * 1024], 128, "do not fit the context"),
        ([[1]], 0, "at least 1"),
        ([[1, 2]], 1, "at least 2"),
    ],
)
def test_a_text_that_cannot_be_scored_is_refused(texts, samples, cause):
    with pytest.raises(InputError, match=cause):
        scripted_model(lambda *_: {}).score([[1]], texts, samples)


def test_logits_that_are_not_finite_give_no_score():
    with pytest.raises(InputError, match="not finite"):
        scripted_model(lambda *_: {3: math.nan}).score([[1]], [[2]])


@pytest.mark.parametrize("name", ["llada2", "sdar", "nemotron"])
def test_a_block_family_refuses_by_name(name):
    with pytest.raises(InputError, match=f"of the {name} family"):
        tiny_model(name).score([[5]], [[6]])
    with pytest.raises(InputError, match="cannot score"):
        check_scorable(name, inspect(TINY / name).architecture, 1, 1)
