import itertools
import re
import shlex

import pytest

from stats.runs.pairing import Candidates, arms_of
from store import InputError
from store.baselines import confounds, differences
from store.records import Run
from tests.support.stores import condition

BENCHMARKS = ("gsm8k", "math500", "humaneval", "countdown", "sudoku")
AR = {"max_tokens": 512}
SHORT = {"gen_length": 128, "steps": 64}
PLAIN = {"model": "served"}
THINKING, THINKS = PLAIN | {"thinking": "adaptive"}, "executor_model.thinking"


def runs_of(*conditions, origin="eval", defaults=None):
    """Runs from (benchmark, condition) pairs, with no database behind them."""
    return [
        Run(
            id=i,
            name=f"r{i}",
            origin=origin,
            benchmark=name,
            dataset_id=hash(name),
            data_hash=name,
            data_source="",
            grader="numeric",
            condition=fields,
            defaults=defaults or {},
            seeds=(42,),
            stop_rule=None,
            created_at="",
            provenance={},
            source_hash=None,
        )
        for i, (name, fields) in enumerate(conditions, 1)
    ]


def paper_grid(executor="llada", control="llama"):
    points = []
    for benchmark, length in itertools.product(BENCHMARKS, (SHORT, {})):
        points.append((benchmark, length))
        for name in ("strategy", "outline", "constraints", "hybrid"):
            points.append((benchmark, {"planner": "sonnet", "format": name, **length}))
    for benchmark, planner in itertools.product(BENCHMARKS[:4], ("none", "sonnet", "haiku")):
        points.append((benchmark, {"planner": planner, "executor": control, **AR}))
    for benchmark in ("gsm8k", "countdown"):
        points += [(benchmark, {"planner": "sonnet", "budget": budget}) for budget in (25, 50, 150, 200)]
        points += [(benchmark, {"planner": planner}) for planner in ("haiku", "llama", "llama-3b")]
    points += [("gsm8k", fields) for fields in ({"planner": "self"}, {"gen_length": 384, "steps": 192}, {"steps": 256})]
    for corruption, seed in [("wrong-strategy", None), ("shuffled", 42), ("shuffled", 123), ("random-tokens", 42)]:
        points.append(("gsm8k", {"planner": "sonnet", "corruption": corruption, "seed": seed}))
    return runs_of(*((name, condition(**{"executor": executor, **fields})) for name, fields in points))


def chosen(runs, *selectors):
    candidates = Candidates(runs, *selectors)
    return {name: candidates.choose(name) for name in candidates.benchmarks()}


def conditions(choice):
    return [arm.run.condition for arm in choice.arms]


@pytest.mark.parametrize(("executor", "control"), [("llada", "llama"), ("mini", "mini-ar")])
def test_the_paper_grid_gives_its_headline_pairs(executor, control):
    runs = paper_grid(executor, control)
    ((benchmark, choice),) = chosen(runs, "sonnet", "self").items()
    assert (benchmark, conditions(choice)) == ("gsm8k", [condition("sonnet", executor), condition("self", executor)])
    assert "at the defaults" in choice.note
    rows = chosen(runs, "sonnet", "none")
    assert tuple(rows) == BENCHMARKS
    assert all(conditions(row) == [condition("sonnet", executor), condition("none", executor)] for row in rows.values())


@pytest.mark.parametrize(
    ("a", "b", "treatment", "baseline"),
    [
        ("sonnet,gen_length=128", "none", condition("sonnet", **SHORT), condition(**SHORT)),
        ("sonnet", "none,gen_length=128", condition("sonnet", **SHORT), condition(**SHORT)),
        ("sonnet,executor=llama", "none", condition("sonnet", "llama", **AR), condition("none", "llama", **AR)),
        ("sonnet,budget=150", "sonnet", condition("sonnet", budget=150), condition("sonnet")),
        ("sonnet,format=outline", "sonnet", condition("sonnet", format="outline"), condition("sonnet")),
        ("none,steps=256", "none", condition(steps=256), condition()),
        ("corruption=wrong-strategy", "sonnet", condition("sonnet", corruption="wrong-strategy"), condition("sonnet")),
        ("corruption=wrong-strategy", "none", condition("sonnet", corruption="wrong-strategy"), condition()),
        ("sonnet", "haiku", condition("sonnet"), condition("haiku")),
    ],
)
def test_a_filter_on_one_side_finds_its_match_on_the_other(a, b, treatment, baseline):
    choice = Candidates(paper_grid(), a, b).choose("gsm8k")
    assert conditions(choice) == [treatment, baseline]
    assert not confounds(differences(*choice.arms), choice.named)


def test_seeds_are_one_arm():
    choice = chosen(paper_grid(), "corruption=shuffled", "none")["gsm8k"]
    assert [run.condition["seed"] for run in choice.arms[0].runs] == [42, 123]


@pytest.mark.parametrize(
    ("runs", "a", "b"),
    [
        (paper_grid(), "benchmark=gsm8k", "none"),
        (
            runs_of(*(("gsm8k", condition("sonnet", budget=n)) for n in (50, 150)), ("gsm8k", condition())),
            "sonnet",
            "none",
        ),
        (
            runs_of(*(("gsm8k", condition(p, dtype=t)) for p in ("sonnet", "none") for t in ("float32", "bfloat16"))),
            "sonnet",
            "none",
        ),
    ],
)
def test_every_filter_offered_settles_the_choice(runs, a, b):
    with pytest.raises(InputError, match="Give one of") as refusal:
        chosen(runs, a, b)
    offers = [shlex.split(offer) for offer in re.split(r" \| ", str(refusal.value).partition("Give one of: ")[2])]
    settled = {chosen(runs, *offer)["gsm8k"].arms[0].ids for offer in offers}
    assert len(settled) == len(offers) > 1
    assert all("=" in offer[0].removeprefix(a) for offer in offers)


def test_a_mismatch_that_every_pair_has_does_not_hide_the_nearest_pair():
    runs = runs_of(
        ("gsm8k", condition("sonnet", **SHORT)),
        ("gsm8k", condition(dtype="float32")),
        ("gsm8k", condition(dtype="float32", **SHORT)),
    )
    assert chosen(runs, "sonnet", "none")["gsm8k"].arms[1].ids == (3,)


@pytest.mark.parametrize(
    ("treatment", "baseline", "named", "expected"),
    [
        (condition("sonnet"), condition("self", planner_temperature=0.3), (), []),
        (condition("sonnet"), condition("self", planner_temperature=0.9), (), ["planner_temperature"]),
        (condition("sonnet", executor_model=THINKING), condition(executor_model=PLAIN), (), [THINKS]),
        (condition("sonnet", executor_model=PLAIN), condition(executor_model=THINKING), (), [THINKS]),
        (condition(executor="x", executor_model=THINKING), condition(executor_model=PLAIN), ("executor",), []),
        (*(condition("file:p", planner_model={"model": "file:p", "fingerprint": f}) for f in "ab"), (), []),
        (*(condition("dream", budget=n, planner_model={"model": "d", "decoding": {"n": n}}) for n in (1, 2)), (), []),
        (condition("sonnet", threshold=0.9, steps=None), condition(), (), ["threshold"]),
        (condition("sonnet", executor="dream"), condition(), (), ["executor"]),
        (condition("sonnet", template="mine", prompt={"layout": "?"}), condition(), (), ["template"]),
        (condition("sonnet", prompt={"layout": "?"}), condition(), (), ["prompt.layout"]),
        (condition("sonnet", dtype="float32"), condition(), ("dtype",), ["dtype"]),
        (condition(dtype="float32"), condition(), (), ["dtype"]),
        (condition(dtype="float32"), condition(), ("dtype",), []),
        (condition(cache="dual"), condition(), (), []),
        (condition(**SHORT), condition(), (), ["gen_length", "steps"]),
        (condition("sonnet", executor="GSAI-ML/LLaDA-8B-Instruct"), condition(), (), []),
    ],
)
def test_whatever_else_differs_is_a_confound(treatment, baseline, named, expected):
    found = differences(*arms_of(runs_of(("gsm8k", treatment), ("gsm8k", baseline))))
    assert [difference.field for difference in confounds(found, named)] == expected


def test_of_two_names_for_one_model_each_side_takes_its_own():
    names = ("llada", "GSAI-ML/LLaDA-8B-Instruct")
    runs = runs_of(*(("gsm8k", condition(planner, name)) for name in names for planner in ("sonnet", "none")))
    assert [arm.ids for arm in chosen(runs, "3", "none")["gsm8k"].arms] == [(3,), (4,)]


def test_imports_that_record_nothing_are_not_taken_for_seeds():
    assert len(arms_of(runs_of(("gsm8k", {}), ("gsm8k", {}), origin="import"))) == 2


def test_selectors_that_cannot_pair_are_refused():
    with pytest.raises(InputError, match="select the same runs"):
        chosen(paper_grid(), "sonnet", "planner=sonnet,corruption=none")
    with pytest.raises(InputError, match="share no benchmark"):
        chosen(paper_grid(), "self", "benchmark=sudoku")


def test_executors_that_tie_get_a_pair_each_after_the_benchmarks_that_have_one_pair():
    points = [("gsm8k", "dream", {}), ("gsm8k", "small", {}), ("gsm8k", "mini", SHORT), ("sudoku", "dream", {})]
    runs = runs_of(*((name, condition(p, on, **more)) for name, on, more in points for p in ("self", "none")))

    def pairs(runs):
        return Candidates(runs, "self", "none").each(lambda choice: [arm.run.id for arm in choice.arms])

    assert pairs(runs) == [[7, 8], [1, 2], [3, 4], [5, 6]]
    assert pairs(runs[2:6]) == [[3, 4]]  # the defaults single one out
