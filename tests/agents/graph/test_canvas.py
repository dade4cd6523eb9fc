"""A graph's own canvases, re-masking and scores."""

import asyncio
from functools import partial
from pathlib import Path
from statistics import fmean

import pytest

import agents
import executor
from agents import Masks
from agents.graph.placement import canvas_of
from agents.models.catalog import Catalog, Machine
from agents.models.protocol import Prompt, Segment
from tests.support.commands import TINY, thinkfirst
from tests.support.lab import sql

PROBLEM = "Mia has 3 pens. Tom has 4 more pens than Mia. How many pens does Tom have?"
SKELETON = ["\nFirst,", Masks(6), "\nSecond,", Masks(6)]


def solved(graph, **settings):
    return agents.solve(PROBLEM, **{"executor": "mini", "planner": "none", "answer": 7, "graph": graph, **settings})


def result_of(work, **settings):
    """What a function of the tools returns, when a graph runs it."""
    results = []

    async def graph(problem, tools):
        results.append(await work(tools))
        return await tools.execute()

    assert solved(graph, **settings).error is None
    return results[0]


def test_a_skeleton_gives_the_executors_own_tokens_and_its_pins_are_not_counted():
    solution = result_of(lambda tools: tools.execute(canvas=SKELETON))
    mini = Catalog(Machine(device="cpu")).model("mini")
    prompt = mini.prompt_ids(Prompt((Segment("", f"Solve: {PROBLEM}\n\nSolution:"),), prefill="<reasoning>"))
    canvas = [*mini.encode("\nFirst,"), *[None] * 6, *mini.encode("\nSecond,")]
    decoding = executor.Decoding(gen_length=32, steps=16, block_length=8)
    [direct] = executor.load("mini", "cpu").generate([prompt], decoding, canvases=[canvas])
    assert solution.token_ids == direct.token_ids[: direct.text_length]
    assert "".join(solution.tokens) == solution.text == direct.text
    assert solution.generation.details["pinned"] == [0, 7]
    assert solution.generation.output_tokens == direct.output_tokens
    assert solution.confidence == pytest.approx(direct.confidence, abs=1e-5)
    assert len(solution.confidences) == len(solution.tokens)


def test_an_empty_canvas_is_the_call_with_no_canvas():
    async def work(tools):
        return [await tools.execute(canvas=canvas) for canvas in (None, [], [""], [None, Masks(31)])]

    assert len({solution.generation.key for solution in result_of(work)}) == 1
    assert sql("SELECT count(*) FROM generation") == [(1,)]


def test_kept_tokens_are_still_the_models_and_pins_stay_pins():
    async def work(tools):
        draft = await tools.execute(canvas=SKELETON)
        return draft, await tools.execute(canvas=draft.remask(positions=[2, 9]))

    draft, again = result_of(work)
    details = again.generation.details
    assert [at for at, step in enumerate(details["commit_steps"]) if step >= 0] == [2, 9]
    assert details["pinned"] == [0, 7]
    assert len(again.tokens) == len(draft.tokens)
    assert again.generation.output_tokens == len(again.tokens) - 2
    assert again.confidences[3:9] == draft.confidences[3:9]
    assert again.confidence == fmean(each for at, each in enumerate(again.confidences) if at not in (0, 7))


def test_remasking_below_keeps_only_what_precedes_the_first_unsure_token():
    draft = result_of(lambda tools: tools.execute(canvas=SKELETON))
    least = min(draft.confidences)
    kept = draft.remask(below=least + 1e-9)
    assert [token.id for token in kept] == draft.token_ids[: draft.confidences.index(least)]
    assert len(draft.remask(below=least)) == len(draft.tokens) + 1  # with its end token


@pytest.mark.parametrize("pins", ["{plan}", "Hint: {plan}\n", "is \\boxed{{7}}", "Hint: It is \\boxed{{7}}"])
def test_no_answer_is_read_from_a_plan_that_a_graph_pins(pins):
    Path("leaky.py").write_text("def plan(problem):\n    return 'It is \\\\boxed{7}.'\n")

    async def graph(problem, tools):
        text = pins.format(plan=await tools.plan())
        return await tools.execute(canvas=[text, executor.inspect("mini").vocabulary.eos_id])

    trace = solved(graph, planner="leaky.py:plan")
    assert "\\boxed{7}" in trace.completion
    assert trace.answer is None
    assert trace.correct is False


@pytest.mark.parametrize(
    ("plan", "pin", "left_out"),
    [
        ("Add 3 and 4, so the answer is 7.", "Hint: so the answer is 7\n", ("so the answer is 7",)),
        ("7", "\\boxed{7}", ("7",)),
        ("答案是7", "提示答案是7", ("答案是7",)),
        ("b", "\\boxed{", ()),
        ("Use a set:\n{\n1, 2\n}", "\\boxed{", ()),
        ("The final answer is \\boxed{7}.", "The final answer is \\boxed{", ("The final answer is",)),
    ],
)
def test_a_pin_loses_what_it_took_from_a_plan_and_keeps_its_own_box(plan, pin, left_out):
    assert canvas_of([pin], [plan], 32).plan_texts == left_out


def test_other_pins_are_read_with_the_solution():
    async def graph(problem, tools):
        return await tools.execute("Add.", canvas=[Masks(7), "\n</reasoning>\n\\boxed{", Masks(1)])

    trace = solved(graph)
    assert trace.graded_text == trace.completion
    assert trace.verdict.rule.startswith("box")


def test_a_score_is_the_executors_and_is_stored_like_any_call():
    text = "\nFirst, Tom: 3"

    async def work(tools):
        score = partial(tools.score, text, samples=8)
        return [await score(), await score(), await score("Add 4.")]

    bare, same, planned = result_of(work)
    mini = Catalog(Machine(device="cpu")).model("mini")
    prompt = mini.prompt_ids(Prompt((Segment("", f"Solve: {PROBLEM}\n\nSolution:"),), prefill="<reasoning>"))
    [direct] = executor.load("mini", "cpu").score([prompt], [mini.encode(text)], samples=8)
    assert bare.log_likelihood == pytest.approx(direct.log_likelihood, abs=1e-4)
    assert same == bare != planned
    assert sql("SELECT count(*) FROM generation WHERE role = 'score'") == [(2,)]
    assert sql("SELECT forward_passes FROM trace") == sql(
        "SELECT sum(json_extract(details, '$.forward_passes')) FROM generation"
    )


async def _remask_for_another_model(tools):
    return await tools.execute(canvas=(await tools.execute()).remask(positions=[1]), executor=str(TINY / "llada"))


async def _remask_outside(tools):
    return (await tools.execute()).remask(positions=[99])


async def _tokens_of_ar(tools):
    return (await tools.execute(executor="mini-ar")).tokens


@pytest.mark.parametrize(
    ("work", "message"),
    [
        (lambda tools: tools.execute(canvas=["\nFirst,", Masks(32)]), "has 33 positions, and --gen-length is 32"),
        (lambda tools: tools.execute(canvas=[Masks(10**12)]), "--gen-length is 32"),
        (lambda tools: tools.execute(canvas=[10**6]), "holds 1000000, but the token ids of mini are 0 to"),
        (lambda tools: tools.execute(canvas="First"), "A canvas is a list"),
        (lambda tools: tools.execute(canvas=[1.5]), "not 1.5"),
        (lambda tools: tools.execute(canvas=[Masks(-1)]), "Masks takes a whole number"),
        (lambda tools: tools.execute(canvas=["a"], executor="mini-ar"), "mini-ar takes no canvas"),
        (lambda tools: tools.score("a", executor="mini-ar"), "mini-ar cannot score"),
        (lambda tools: tools.score(""), "empty"),
        (lambda tools: tools.score("a", steps=8), "steps would not change it"),
        (lambda tools: tools.score("a", fast=True), "fast would not change it"),
        (lambda tools: tools.score("a", "Add.", placement="canvas"), "with its plan in the message"),
        (_remask_for_another_model, "canvas"),
        (_remask_outside, "cannot open position 99"),
        (_tokens_of_ar, "mini-ar has no canvas"),
    ],
)
def test_a_bad_canvas_is_one_line_and_spares_its_batch(work, message):
    async def graph(problem, tools):
        good, bad = await asyncio.gather(tools.execute(), attempt(tools), return_exceptions=True)
        errors.append(bad)
        return good

    async def attempt(tools):
        return await work(tools)

    errors = []
    assert solved(graph).error is None
    assert message in str(errors[0])
    assert "\n" not in str(errors[0])


def test_pinned_kept_and_rewritten_tokens_are_told_apart_without_colour():
    async def graph(problem, tools):
        draft = await tools.execute(canvas=["\nFirst,"])
        return await tools.execute(canvas=draft.remask(positions=[])[:4])

    trace = solved(graph)
    kept = "".join(trace.generation.details["pieces"][1:4]).strip()
    shown = thinkfirst("show", trace.id).out
    assert f"⟦First,⟧ «{kept}»" in shown
    assert f"⟦1 pinned⟧, «3 kept», {trace.generation.output_tokens - 3} rewritten" in shown
    assert f"First,⟧« {kept}»" in thinkfirst("show", trace.id, "--replay").out
