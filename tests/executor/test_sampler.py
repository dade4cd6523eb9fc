"""What the denoising loop promises, whatever the settings."""

import math
import random
from collections import Counter
from dataclasses import replace

import pytest

from executor import Decoding, InputError, Job, Placement
from executor.decoding import CACHES, ORDERS, PROBABILITY_ORDERS, SCHEDULES
from executor.slots import row_bytes
from tests.support.checkpoints import EOS, EOT, FAMILIES, MASK, SPARE, random_prompts, scripted_model, tiny_model

SMALL = Decoding(gen_length=16, steps=8, block_length=8, early_stop=False)


def ids_of(completions):
    return [completion.token_ids for completion in completions]


def taking(jobs):
    return lambda free: [jobs.pop(0) for _ in range(min(free, len(jobs)))]


def any_decoding(rng):
    def pick(*choices):
        return rng.choice(choices)

    blocks, block_length, order = pick(1, 2, 3), pick(1, 3, 4), pick(*ORDERS)
    return Decoding(
        gen_length=blocks * block_length,
        steps=blocks * pick(1, 2, 3, 6),
        block_length=block_length,
        temperature=pick(0, 0.7, 3),
        cfg_scale=pick(0, 0, 1.5),
        order=order,
        schedule="dream" if order == "origin" else pick(*SCHEDULES),
        top_k=pick(None, 1, 5, 10_000),
        top_p=pick(None, 0.5, 1),
        ban_eos=pick(False, True),
        defer_end_tokens=pick(False, True),
        cache=pick(*CACHES),
        threshold=pick(None, 0.3, 1) if order in PROBABILITY_ORDERS else None,
        early_stop=False,
    )


@pytest.mark.parametrize("case", range(40))
def test_any_settings_fill_the_canvas_block_by_block_whatever_the_batch(case):
    rng = random.Random(case)
    family, decoding, lengths = rng.choice(FAMILIES), any_decoding(rng), rng.choices(range(1, 41), k=3)
    model, prompts, seeds = tiny_model(family), random_prompts(*lengths), [1, 2**63, -3]
    alone = model.generate(prompts, decoding, seeds=seeds, batch_size=1)
    jobs = [Job(prompt, seed, tag=index) for index, (prompt, seed) in enumerate(zip(prompts, seeds, strict=True))]
    stream = model.stream(taking(jobs), replace(decoding, early_stop=True), batch_size=2)
    stopped = {job.tag: completion for job, completion in stream}
    for index, whole in enumerate(alone):
        assert len(whole.token_ids) == decoding.gen_length
        assert all(token < model.vocabulary.size and token != model.vocabulary.mask_id for token in whole.token_ids)
        assert not (decoding.ban_eos and model.vocabulary.eos_id in whole.token_ids)
        steps, width = whole.commit_steps, decoding.block_length
        assert all(max(steps[:at]) < min(steps[at:]) for at in range(width, decoding.gen_length, width))
        assert whole.forward_passes == len(set(steps))
        assert stopped[index].token_ids == whole.token_ids[: whole.output_tokens + 1]
        assert stopped[index].text == whole.text


@pytest.mark.parametrize("temperature", [0, 0.7])
def test_batch_size_and_order_change_nothing(temperature):
    model, decoding = tiny_model("llada"), replace(SMALL, temperature=temperature)
    prompts, seeds = random_prompts(5, 200, 17, 64, 33, 120), [42] * 6
    alone = ids_of(model.generate(prompts, decoding, seeds=seeds, batch_size=1))
    for batch_size in (2, 4):
        assert ids_of(model.generate(prompts, decoding, seeds=seeds, batch_size=batch_size)) == alone
    backwards = model.stream(taking([Job(prompt, 42) for prompt in prompts[::-1]]), decoding, batch_size=4)
    assert ids_of(completion for _, completion in backwards)[::-1] == alone
    assert (ids_of(model.generate(prompts[:1], decoding, seeds=[7])) != alone[:1]) == decoding.draws_random


def test_a_completion_holds_no_prompt_and_no_padding():
    short, long = [1, 2], [9, 9, 3] * 20
    model = scripted_model(lambda ids, at: {7 if ids[0] == 1 else 8: 5.0})
    assert ids_of(model.generate([short, long], SMALL)) == [[7] * 16, [8] * 16]


def test_the_prompt_is_never_changed_even_where_it_holds_a_mask():
    prompt, seen = [1, MASK, 2], set()

    def script(ids, at):
        seen.add(tuple(ids[:3]))
        return {4: 5.0}

    scripted_model(script).generate([prompt], SMALL)
    assert seen == {(1, MASK, 2)}


@pytest.mark.parametrize("temperature", [0, 0.5])
@pytest.mark.parametrize("end", [EOS, EOT])
def test_deferred_end_tokens_are_written_last(end, temperature):
    model = scripted_model(lambda ids, at: {end: 30.0} if at % 2 else {3: 9.0})
    plain = Decoding(8, 8, 8, temperature=temperature, early_stop=False)
    for decoding, ends_last in ((plain, False), (replace(plain, defer_end_tokens=True), True)):
        (done,) = model.generate([[1, 2]], decoding)
        assert done.token_ids == [3, end] * 4
        assert set(done.commit_steps[1::2]) == ({4, 5, 6, 7} if ends_last else {0, 1, 2, 3})


@pytest.mark.parametrize("cache", CACHES)
def test_an_unsure_model_under_a_threshold_takes_the_passes_it_needs(cache):
    model = tiny_model("llada") if cache != "none" else scripted_model(lambda ids, at: {3: 1.0})
    threshold = 0.99 if cache == "none" else 1.0
    (done,) = model.generate([[1, 2]], Decoding(64, 2, 32, cache=cache, threshold=threshold, early_stop=False))
    assert model.vocabulary.mask_id not in done.token_ids
    assert done.forward_passes == 64
    with pytest.raises(InputError, match="gen_length=100 is not a multiple of block_length=32"):
        Decoding(100, 2, 32, cache=cache, threshold=0.99)


def test_output_tokens_leave_out_the_prompt_and_the_plan():
    model = scripted_model(lambda ids, at: {5 if at - (len(ids) - 64) < 20 else EOS: 9.0})
    bare, planned = model.generate([[1] * 100, [1] * 200], Decoding(64, 32, 32))
    assert (bare.output_tokens, planned.output_tokens) == (20, 20)
    assert bare.ended
    assert bare.token_ids == [5] * 20 + [EOS]
    assert (bare.tokens_processed, planned.tokens_processed) == (164 * bare.forward_passes, 264 * bare.forward_passes)
    assert planned.flops > bare.flops
    assert planned.seconds > bare.seconds > 0


def test_a_row_stops_only_when_nothing_before_its_end_token_is_open():
    model = scripted_model(lambda ids, at: {EOT: 20.0} if at == 4 else {3: 10.0 - at})
    (done,) = model.generate([[1]], Decoding(16, 16, 8))
    assert (done.token_ids, done.commit_steps, done.forward_passes) == ([3, 3, 3, EOT], [1, 2, 3, 0], 4)
    (endless,) = scripted_model(lambda ids, at: {3: 1.0}).generate([[1]], Decoding(16, 16, 8))
    assert (endless.ended, endless.output_tokens) == (False, 16)


@pytest.mark.parametrize("options", [{}, {"threshold": 0.9}, {"order": "entropy", "top_k": 1}, {"temperature": 1}])
def test_a_model_that_predicts_the_mask_or_a_spare_row_leaves_neither(options):
    model = scripted_model(lambda ids, at: {MASK: 90.0, SPARE: 80.0, 3: 40.0})
    assert ids_of(model.generate([[1]], replace(SMALL, **options))) == [[3] * 16]


def test_near_certain_positions_are_still_ranked_by_confidence():
    model = scripted_model(lambda ids, at: {3: 25.0 + at})  # all round to a probability of 1 in float32
    assert model.generate([[1]], Decoding(4, 4, 4))[0].commit_steps == [3, 2, 1, 0]


@pytest.mark.parametrize(
    ("options", "kept"), [({}, 4), ({"top_k": 3}, 3), ({"top_p": 0.7}, 2), ({"order": "entropy", "top_p": 0.7}, 2)]
)
def test_sampling_follows_the_tempered_and_truncated_distribution(options, kept):
    chances = {0: 0.5, 5: 0.25, 6: 0.15, 11: 0.1}
    logits = {token: 50 + 0.5 * math.log(chance) for token, chance in chances.items()}
    decoding = Decoding(500, 1, 500, temperature=0.5, **options)
    done = scripted_model(lambda ids, at: logits).generate([[1]] * 4, decoding, seeds=range(4))
    counts = Counter(token for completion in done for token in completion.token_ids)
    allowed = dict([*chances.items()][:kept])
    assert counts.keys() == allowed.keys()
    for token, chance in allowed.items():
        assert counts[token] / 2000 == pytest.approx(chance / sum(allowed.values()), abs=0.035)


@pytest.mark.parametrize("order", ["random", "origin"])
def test_random_orders_ignore_confidence_and_spread_evenly_over_the_steps(order):
    model = scripted_model(lambda ids, at: {3: at / 100})
    decoding = Decoding(1000, 4, 1000, order=order, schedule="dream")
    first, second = (done.commit_steps for done in model.generate([[1], [1]], decoding, seeds=[0, 1]))
    assert first != second
    assert all(first.count(step) == pytest.approx(250, abs=45) for step in range(4))
    assert sum(first[:500]) == pytest.approx(sum(first[500:]), rel=0.15)
    assert (Counter(first) == Counter(second)) == (order == "random")


def test_under_a_threshold_rows_advance_alone_and_a_free_row_is_refilled_at_once():
    model = scripted_model(lambda ids, at: {3: 20.0 if ids[0] == 1 else 1.0})
    jobs = [Job([2], tag="unsure"), *(Job([1], tag=n) for n in range(3))]
    steps = Counter()
    jobs = [replace(job, on_step=lambda step: steps.update([step.tag])) for job in jobs]
    finished = [
        (job.tag, done.forward_passes, done.batch_size, steps["unsure"])
        for job, done in model.stream(taking(jobs), replace(SMALL, threshold=0.9), batch_size=2)
    ]
    assert finished == [(0, 2, 2, 2), (1, 2, 2, 4), (2, 2, 2, 6), ("unsure", 16, 2, 16)]


def test_a_longer_prompt_can_join_midway_without_disturbing_the_cache():
    model, decoding = tiny_model("dream"), replace(SMALL, cache="dual", cfg_scale=1.0)
    prompts = random_prompts(4, 150, 9)
    arrivals = [[Job(prompts[0])], [], [Job(prompts[1])], [Job(prompts[2])]]
    stream = model.stream(lambda free: arrivals.pop(0) if arrivals else [], decoding)
    assert ids_of(done for _, done in stream) == ids_of(model.generate(prompts, decoding, batch_size=1))


def test_the_batch_is_sized_from_free_memory_and_the_longest_prompt(monkeypatch):
    model, decoding = tiny_model("llada"), replace(SMALL, cache="dual")
    room = 3 * row_bytes(model.network.architecture, "float32", 200, decoding)
    monkeypatch.setattr(Placement, "free_bytes", room)
    assert model.fit_batch_size(5, decoding) > model.fit_batch_size(200, decoding) == 2
    assert model.fit_batch_size(4000, decoding) == 1
    prompts = random_prompts(5, 5, 5, 200, 200, 200)
    arrivals = [[Job(prompt) for prompt in prompts[:3]], [Job(prompt) for prompt in prompts[3:]]]
    done = [done for _, done in model.stream(lambda free: arrivals.pop(0) if arrivals else [], decoding)]
    assert [completion.batch_size for completion in done] == [3, 3, 3, 2, 2, 1]
    assert ids_of(done) == ids_of(model.generate(prompts, decoding, batch_size=6))


def test_on_step_sees_the_canvas_fill_and_should_stop_ends_the_stream():
    model, seen = tiny_model("llada"), []
    (done,) = model.generate([[1, 2]], SMALL, on_step=seen.append)
    assert [(step.step, step.canvas_ids.count(step.mask_id)) for step in seen] == [(n, 14 - 2 * n) for n in range(8)]
    assert seen[-1].canvas_ids == done.token_ids
    seen.clear()
    jobs = [Job([1, 2], on_step=seen.append)]
    assert list(model.stream(taking(jobs), SMALL, should_stop=lambda: len(seen) == 3)) == []
    assert len(seen) == 3


def test_logits_that_are_not_finite_are_an_error_and_never_text():
    with pytest.raises(InputError, match="not finite"):
        scripted_model(lambda ids, at: {3: math.nan}).generate([[1]], SMALL)


@pytest.mark.parametrize(
    ("prompts", "options", "message"),
    [
        ([[1] * 4081], {}, "4081 tokens and gen_length=16 do not fit .* 4096"),
        ([[]], {}, "at least one token id"),
        (["What is 2 + 3?"], {}, "list of at least one token id"),
        ([1, 2], {}, "list of at least one token id"),
        ([[384]], {}, "0 to 383"),
        ([[-1]], {}, "0 to 383"),
        ([[1.5]], {}, "0 to 383"),
        ([[1]], {"seeds": [1, 2]}, "2 seeds for 1 prompts"),
        ([[1]], {"batch_size": 0}, "batch_size=0"),
    ],
)
def test_bad_prompts_are_refused_with_the_cause(prompts, options, message):
    with pytest.raises(InputError, match=message):
        tiny_model("llada").generate(prompts, SMALL, **options)
