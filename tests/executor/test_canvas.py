"""Starting canvases and guided spans."""

import json
import random
from dataclasses import replace

import numpy as np
import pytest

from executor import Decoding, InputError, Job, Model, Order, inspect
from executor.checks.verify import Uncached
from tests.executor.plain_loop import plain_generate
from tests.support.checkpoints import EOS, EOT, MASK, SPARE, TINY, random_prompts, scripted_model, tiny_model

CASES = json.loads((TINY / "llada" / "canvas.json").read_text())["samples"]
PROMPTS = random_prompts(9, 14, 5, 11)
CANVASES = [
    [None, 31, None, None, 8, 9, None, None, None, None, 40, None, None, None, None, None, None, 50, 51],
    [*range(20, 31)],
    [None] * 8 + [*range(60, 68)] + [None] * 7 + [70],
    [],
]
SPANS = [(2, 6), None, None, (0, 4)]
BLOCK_FAMILIES = {"llada2.0": "llada2", "llada2.1": "llada2", "sdar": "sdar", "nemotron": "nemotron"}


def ids_of(completions):
    return [completion.token_ids for completion in completions]


def holds(token_ids, canvas):
    return all(token is None or token == token_ids[at] for at, token in enumerate(canvas))


def decoding_of(case):
    return Decoding(case["gen_length"], case["steps"], case["block_length"], 0, case["cfg_scale"], early_stop=False)


@pytest.mark.parametrize("batch_size", [1, 3])
def test_tokens_equal_the_reference_alone_and_batched(batch_size):
    for decoding in set(map(decoding_of, CASES)):
        cases = [case for case in CASES if decoding_of(case) == decoding]
        prompts, canvases, spans = ([case[key] for case in cases] for key in ("prompt_ids", "canvas", "guided_span"))
        done = tiny_model("llada").generate(prompts, decoding, canvases=canvases, guided=spans, batch_size=batch_size)
        assert ids_of(done) == [case["output_ids"] for case in cases]


@pytest.mark.parametrize(
    "options",
    [
        {"cfg_scale": 1.0},
        {"cache": "prefix", "threshold": 0.6, "order": "maskgit-plus"},
        {"cache": "dual", "cfg_scale": 1.0, "order": "topk-margin"},
        {"cache": "dual", "order": "entropy", "schedule": "dream"},
        {"cache": "prefix", "window": 1, "order": "sequential"},
        {"cache": "dual", "window": 0, "focus": 2},
        {"cache": "dual", "commit": "frechet", "focus": 3},
        {"cache": "dual", "refresh": 0.25, "focus": 4, "cfg_scale": 1.0},
        {"cache": "dual", "refresh": 0.5, "window": 1, "threshold": 0.6},
    ],
    ids=str,
)
def test_a_batch_of_different_canvases_equals_a_plain_loop(family, options):
    decoding = Decoding(24, 9, 8, early_stop=False, **options)
    done = tiny_model(family).generate(PROMPTS, decoding, canvases=CANVASES, guided=SPANS, batch_size=3)
    rows = zip(PROMPTS, CANVASES, SPANS, strict=True)
    assert ids_of(done) == [plain_generate(family, prompt, decoding, canvas, span) for prompt, canvas, span in rows]


@pytest.mark.parametrize("order", ["random", "origin", Order("first-logit", lambda logits: logits[:, 0])], ids=str)
def test_neighbours_and_early_stop_do_not_change_a_drawn_text(family, order):
    model, decoding = tiny_model(family), Decoding(24, 9, 8, 1.0, order=order, schedule="dream", cache="dual")
    alone = model.generate(PROMPTS, replace(decoding, early_stop=False), canvases=CANVASES, batch_size=1)
    together = model.generate(PROMPTS, decoding, canvases=CANVASES, batch_size=3)
    assert [each.text for each in together] == [each.text for each in alone]
    assert all(map(holds, ids_of(together), CANVASES))


def test_an_empty_canvas_changes_nothing(family):
    model, decoding = tiny_model(family), Decoding(16, 6, 8, 1.0, 0.5, cache="dual", window=2)
    usual = model.generate(PROMPTS, decoding)
    empty = model.generate(PROMPTS, decoding, canvases=[None, [], [None], [None] * 16], guided=[None] * 4)
    assert [replace(each, seconds=0) for each in empty] == [replace(each, seconds=0) for each in usual]


def test_a_guided_span_runs_from_no_guidance_to_the_usual_one():
    model, plain, guided = tiny_model("llada"), Decoding(16, 8, 8), Decoding(16, 8, 8, cfg_scale=2)
    whole = [(0, len(prompt)) for prompt in PROMPTS]
    assert ids_of(model.generate(PROMPTS, guided, guided=whole)) == ids_of(model.generate(PROMPTS, guided))
    assert ids_of(model.generate(PROMPTS, guided, guided=[(3, 3)] * 4)) == ids_of(model.generate(PROMPTS, plain))


def writes(*tokens, canvas, **options):
    """The completion of a model that would write these tokens, and then 1s."""
    model = scripted_model(lambda ids, at: {[*tokens, *[1] * 8][at - 1]: 3.0})
    return model.generate([[0]], Decoding(8, 4, 4, **options), canvases=[canvas])[0]


@pytest.mark.parametrize(
    ("canvas", "passes"),
    [([], 4), ([2, 2, 2, 2], 2), ([2, 2, None, 2, 2, 2, 2, 2], 1), ([2] * 8, 0), ([2, EOS], 0), ([None, EOS], 1)],
)
def test_only_open_positions_cost_passes(canvas, passes):
    done = writes(canvas=canvas)
    assert done.forward_passes == passes
    assert (done.flops > 0) == (passes > 0)
    assert holds(done.token_ids, canvas)


@pytest.mark.parametrize("early_stop", [True, False])
def test_an_end_token_before_a_given_token_does_not_cut_it_off(early_stop):
    done = writes(3, EOS, EOT, 4, 4, 4, EOS, canvas=[None] * 5 + [7], early_stop=early_stop)
    assert done.text == "3 4 4 7"
    assert done.ended
    assert (done.given, done.early_ends, done.output_tokens, done.text_length) == ([5], [1, 2], 3, 6)


def test_given_end_tokens_limit_the_text_and_do_not_prolong_it():
    assert writes(canvas=[None, None, None, EOS, EOS]).text == "1 1 1"
    assert writes(3, EOS, canvas=[None] * 6 + [EOS, EOS]).text == "3"


def test_given_tokens_are_not_counted_as_the_models():
    done, chance = writes(canvas=[5, None, 6, None, EOS]), np.exp(3) / (np.exp(3) + 15)
    assert (done.token_ids, done.given, done.commit_steps) == ([5, 1, 6, 1, EOS], [0, 2, 4], [-1, 0, -1, 1, -1])
    assert (done.output_tokens, done.text_length) == (2, 4)
    assert done.confidences == pytest.approx([1, chance, 1, chance, 1], abs=1e-5)
    assert done.confidence == pytest.approx(chance, abs=1e-5)


def test_jobs_bring_their_canvases_to_a_stream_and_a_used_slot_keeps_nothing():
    model, decoding = tiny_model("dream"), Decoding(24, 9, 8, cfg_scale=1, cache="dual")
    canvases = [*CANVASES[:2], [7] * 24, []]
    jobs = [Job(prompt, tag=at, canvas=canvases[at], guided=SPANS[at]) for at, prompt in enumerate(PROMPTS)]
    waiting = iter(jobs)
    streamed = model.stream(lambda free: [job] if (job := next(waiting, None)) else [], decoding, batch_size=2)
    by_tag = {job.tag: done.token_ids for job, done in streamed}
    alone = [model.generate([j.prompt_ids], decoding, canvases=[j.canvas], guided=[j.guided])[0] for j in jobs]
    assert [by_tag[at] for at in range(4)] == ids_of(alone)


def block_decoding(sampler, gen_length=24, early_stop=False):
    limits = {"max_post_steps": 2} if sampler in ("llada2.1", "llada2.2") else {}
    return Decoding(gen_length, block_length=8, threshold=0.6, sampler=sampler, early_stop=early_stop, **limits)


@pytest.mark.parametrize(("sampler", "name"), BLOCK_FAMILIES.items())
def test_a_block_family_keeps_given_tokens_and_its_cache_stays_exact(sampler, name):
    model, decoding = tiny_model(name), block_decoding(sampler)
    uncached = Model(name, Uncached(model.network, 8), model.vocabulary, model.placement)
    done = model.generate(PROMPTS, decoding, canvases=CANVASES, batch_size=3)
    assert all(map(holds, ids_of(done), CANVASES))
    assert ids_of(done) == ids_of(uncached.generate(PROMPTS, decoding, canvases=CANVASES, batch_size=1))
    stopped = model.generate(PROMPTS, block_decoding(sampler, early_stop=True), canvases=CANVASES)
    assert [each.text for each in stopped] == [each.text for each in done]
    assert model.generate(PROMPTS[:1], decoding, canvases=[[9] * 24])[0].forward_passes == 0


@pytest.mark.parametrize(("sampler", "name"), [*BLOCK_FAMILIES.items(), ("llada2.2", "llada2.2")])
def test_a_block_family_continues_a_given_start_as_it_would_a_longer_prompt(sampler, name):
    model, prompt = tiny_model(name), PROMPTS[0]
    start = random.Random(1).sample(range(5, 300), 8 if sampler == "nemotron" else 11)  # its blocks follow the prompt
    (given,) = model.generate([prompt], block_decoding(sampler), canvases=[start])
    (longer,) = model.generate([prompt + start], block_decoding(sampler, 24 - len(start)))
    assert given.token_ids == start + longer.token_ids
    assert given.forward_passes == longer.forward_passes


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"canvases": [[1] * 9]}, "9 positions, and gen_length is 8"),
        ({"canvases": [[SPARE]]}, "holds 15, but the token ids of scripted are 0 to 14"),
        ({"canvases": [[-1]]}, "holds -1"),
        ({"canvases": [[1.0]]}, "holds 1.0"),
        ({"canvases": [[True]]}, "holds True"),
        ({"canvases": [[MASK]]}, "put None where it is open"),
        ({"canvases": ["text"]}, "must be a list"),
        ({"canvases": [3]}, "must be a list"),
        ({"canvases": [[], []]}, "2 canvases for 1 prompts"),
        ({"guided": [(1, 3)]}, "within its prompt of 2 tokens"),
        ({"guided": [(2, 1)]}, "within its prompt"),
        ({"guided": [1]}, "must be a .start, stop."),
    ],
)
def test_a_canvas_or_span_that_cannot_be_used_is_refused(arguments, cause):
    with pytest.raises(InputError, match=cause):
        scripted_model(lambda *_: {}).generate([[1, 2]], Decoding(8, 4, 4), **arguments)


def test_what_a_block_family_cannot_honour_is_refused_before_its_weights_load():
    with pytest.raises(InputError, match=r"llada2\.2 sampler .* give only the start"):
        inspect(TINY / "llada2.2").check(4, block_decoding("llada2.2"), canvas=[None, 5])
    with pytest.raises(InputError, match=r"sdar sampler .* no guidance"):
        inspect(TINY / "sdar").check(4, block_decoding("sdar"), guided=(0, 2))
