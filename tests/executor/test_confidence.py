"""Each token's probability when it was written, and a user's own order."""

import math
import pickle
from dataclasses import replace

import pytest
import torch

from executor import Decoding, InputError, Job, Order
from executor.network.packing import Pass
from tests.support.checkpoints import EOS, random_prompts, scripted_model, tiny_model

SMALL = Decoding(8, 4, 4, early_stop=False)
LEFTMOST = Order("leftmost", lambda logits: -torch.arange(len(logits)))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"temperature": 0.8, "top_k": 3},
        {"order": "entropy", "temperature": 0.5},
        {"order": "random"},
        {"order": LEFTMOST},
        {"defer_end_tokens": True},
        {"threshold": 0.3},
    ],
)
def test_a_confidence_is_the_models_own_probability_on_the_canvas_that_its_step_saw(options):
    model, prompts = tiny_model("llada"), random_prompts(5, 12)
    for prompt, done in zip(prompts, model.generate(prompts, replace(SMALL, **options)), strict=True):
        written = list(zip(done.token_ids, done.commit_steps, strict=True))
        for at, (token, step) in enumerate(written):
            seen = [*prompt, *(t if when < step else model.vocabulary.mask_id for t, when in written)]
            logits = model.network.logits(Pass.whole([seen], model.network.device))[len(prompt) + at]
            assert done.confidences[at] == pytest.approx(float(logits.softmax(0)[token]), abs=1e-4)


def test_the_confidence_is_the_mean_over_the_text_alone():
    chances = {1: 0.9, 2: 0.6}
    model = scripted_model(
        lambda ids, at: {3: 50 + math.log(chances[at]), 4: 50 + math.log(1 - chances[at])} if at < 3 else {EOS: 50.0}
    )
    for early_stop in (False, True):
        (done,) = model.generate([[1]], replace(SMALL, early_stop=early_stop))
        assert len(done.confidences) == len(done.token_ids)
        assert done.confidence == pytest.approx(0.75, abs=1e-4)
    assert model.generate([[1, 1, 1]], SMALL)[0].confidence == 0  # an empty text is the least to be trusted


def test_a_users_order_decides_what_is_written_first():
    model, prompts = tiny_model("llada"), random_prompts(5, 12)
    for done in model.generate(prompts, replace(SMALL, order=LEFTMOST)):
        assert done.commit_steps == [0, 0, 1, 1, 2, 2, 3, 3]

    def likeliest(logits):
        scores = logits.softmax(1).amax(1)
        logits.zero_()  # its copy is its own
        return scores

    own = model.generate(prompts, replace(SMALL, order=Order("likeliest", likeliest)))
    assert [done.token_ids for done in own] == [done.token_ids for done in model.generate(prompts, SMALL)]


def test_a_users_order_is_recorded_by_its_name_and_reaches_other_processes():
    decoding = pickle.loads(pickle.dumps(Decoding(order=Order("my_file.py:f", torch.sum))))
    assert decoding.order.score is torch.sum
    assert type(decoding.resolved()["order"]) is str
    assert decoding.resolved()["order"] == "my_file.py:f"


def test_a_failure_of_a_users_order_is_that_prompts_alone_and_names_the_line():
    def picky(logits):
        if logits[0, 7] > 1:
            raise ValueError("no sevens")
        return logits.amax(1)

    model = scripted_model(lambda ids, at: {ids[0]: 5.0})
    jobs = [[Job([7], tag=7), Job([8], tag=8)]]
    stream = model.stream(lambda free: jobs.pop() if jobs else [], replace(SMALL, order=Order("picky", picky)))
    done = {job.tag: completion for job, completion in stream}
    assert f"{__file__}:{picky.__code__.co_firstlineno + 2}: ValueError: no sevens" in done[7].error
    assert (done[8].error, done[8].token_ids) == (None, [8] * 8)
    with pytest.raises(InputError, match=r"gave shape \[\] for 4 open positions"):
        model.generate([[1]], replace(SMALL, order=Order("sum", torch.sum)))
