"""Builds stores for tests, with conditions from the code that `eval` records them with."""

from dataclasses import fields
from types import SimpleNamespace

from agents.graph.condition import LiveCondition, PlanSource
from agents.graph.planners import ModelPlanner
from agents.graph.templates import load_template
from agents.models.protocol import Sampling
from executor import Decoding
from store.condition import record_of
from store.database import Database
from store.generations import add_generation
from store.keys import digest, problem_key
from store.plans import PlanSlot
from store.records import Generation, NewRun, NewTrace, Problem, Verdict
from store.writing import add_dataset, add_run, add_trace, select_problems

MODEL_IDS = {"sonnet": "claude-sonnet-4-6", "llada": "GSAI-ML/LLaDA-8B-Instruct"}


def condition(planner="none", executor="llada", dtype="bfloat16", **changes):
    """The record that `eval` would store. With `max_tokens`, the executor is autoregressive."""
    identity = {"model": MODEL_IDS.get(executor, executor), "dtype": dtype, "device": "cuda"}
    model, template = SimpleNamespace(identity=lambda: identity, diffusion=False), load_template()
    decoding = {each.name: changes.pop(each.name) for each in fields(Decoding) if each.name in changes}
    if "max_tokens" in changes:
        settings = Sampling(changes.pop("max_tokens"), decoding.get("temperature", 0.0))
    else:
        settings = Decoding(**{name: value for name, value in decoding.items() if value is not None})
    planning = PlanSource()
    if planner != "none":
        slot = PlanSlot(planner, changes.pop("format", "hybrid"), changes.pop("budget", 100))
        writer = identity if planner == "self" else {"model": MODEL_IDS.get(planner, planner)}
        asked = Sampling(slot.budget, 0.3)
        planning = PlanSource(ModelPlanner(planner, slot, model, writer, asked, template, 0))
    record = LiveCondition(planning, executor, model, settings, template, "Solve.", 42).record()
    return record_of({**record, **changes})


def problems(count, benchmark="gsm8k"):
    texts = [f"{benchmark}: what is {index} + 1?" for index in range(count)]
    return [
        Problem(str(i), text, str(i + 1), {"level": i % 3}, stored_key=problem_key(text))
        for i, text in enumerate(texts)
    ]


def verdict(score, grader="default", reason=None):
    reason = reason or (None if score == 1 else "wrong-answer")
    return Verdict(grader, "numeric", "1", score == 1, float(score), "boxed", answer="1", reason=reason)


def store_run(
    path, results, *, benchmark="gsm8k", data=None, name=None, card="A100", seeds=(42,), provenance=None, **fields
):
    """Store a run and return its id. A result is a score, "error", None (not run yet) or a whole NewTrace."""
    data = data or problems(len(results), benchmark)
    resolved = condition(**fields)
    new = NewRun(
        name or f"{benchmark}-{resolved['planner']}",
        "eval",
        resolved,
        "numeric",
        seeds=seeds,
        provenance=provenance or {},
    )
    plan = None if resolved["planner"] == "none" else "Add one."
    with Database.open(path, write=True) as database, database.write() as connection:
        data_hash = digest(sorted([p.key, p.gold or ""] for p in data))
        dataset_id, ids = add_dataset(connection, benchmark, data_hash, "test", data)
        run_id = add_run(connection, dataset_id, new)
        select_problems(connection, run_id, [ids[problem.key] for problem in data[: len(results)]])
        for problem, result in zip(data, results, strict=False):
            if result == "error":
                result = NewTrace(error="The service answered 503.")
            elif isinstance(result, int | float):
                text = f"\\boxed{{{problem.gold if result == 1 else -1}}}"
                call = Generation(
                    digest([run_id, problem.key]),
                    "completion",
                    text,
                    stop_reason="end",
                    cost_usd=0.0,
                    latency_s=1.0,
                    details={"card": card},
                )
                verdicts = (verdict(result), verdict(result, "d1"))
                result = NewTrace(
                    add_generation(connection, call),
                    plan=plan,
                    plan_shown=plan,
                    leak=plan and "none",
                    verdicts=verdicts,
                )
            if result is not None:
                add_trace(connection, run_id, ids[problem.key], result)
    return run_id
