"""What ``--dry-run`` shows, and the line of work and cost before a real run."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from store.commands.output import console, dollars, duration, plain, table

if TYPE_CHECKING:
    from agents.experiments.evaluation import Evaluation
    from agents.experiments.forecast import Rehearsal


def work_line(rehearsal: Rehearsal) -> str:
    demands = rehearsal.demands.values()
    if not demands:
        return "Every call is stored already."
    calls = ", ".join(f"{demand.calls:,} to {demand.model.name}" for demand in demands)
    cost = rehearsal.cost_usd
    return f"New calls: {calls}" + (
        "; cost unknown." if cost is None else f"; up to about {dollars(cost)}." if cost else "."
    )


def calls_json(rehearsal: Rehearsal) -> dict[str, Any]:
    models = [
        {
            "model": demand.model.name,
            "model_id": demand.model.identity()["model"],
            "calls": demand.calls,
            "input_tokens": demand.input_tokens,
            "output_tokens": demand.output_tokens,
            "cost_usd": demand.cost_usd,
            "hours": None if seconds is None else seconds / 3600,
        }
        for demand in rehearsal.demands.values()
        for seconds in [demand.seconds(rehearsal.database)]
    ]
    return {
        "models": models,
        "new_calls": sum(demand.calls for demand in rehearsal.demands.values()),
        "cost_usd": rehearsal.cost_usd,
    }


def forecast_json(evaluation: Evaluation) -> dict[str, Any]:
    from agents.experiments.forecast import example_prompts

    runs = [
        {
            "name": trial.run.name,
            "benchmark": trial.dataset.benchmark,
            "planner": trial.run.condition["planner"],
            "executor": trial.condition.executor_name,
            "seeds": list(trial.run.seeds),
            "problems": len(trial.problems),
            "stored": outlook.stored,
            "condition": trial.run.condition,
        }
        for outlook in evaluation.outlooks
        for trial in [outlook.trial]
    ]
    prompts = example_prompts(evaluation.trials, evaluation.rehearsal.database)
    return {"runs": runs, **prompts, **calls_json(evaluation.rehearsal), "unavailable": evaluation.design.skipped}


def print_forecast(forecast: dict[str, Any]) -> None:
    from rich.panel import Panel

    out = console()
    if runs := forecast.get("runs"):
        listed = table("Run", ">Seeds", ">Problems", ">Stored", title=f"{len(runs)} run{'s' * (len(runs) != 1)}")
        for run in runs:
            listed.add_row(plain(run["name"]), str(len(run["seeds"])), f"{run['problems']:,}", f"{run['stored']:,}")
        out.print(listed, "")
    for key, title in (("plan_prompt", "The planner's prompt"), ("prompt", "The executor's prompt")):
        if forecast.get(key):
            out.print(Panel(plain(forecast[key]), title=title, title_align="left", border_style="dim"))
    if forecast["models"]:
        calls = table("Model", ">New calls", ">Tokens in", ">Tokens out", ">Cost", ">Time")
        for model in forecast["models"]:
            time = duration(None if model["hours"] is None else 3600 * model["hours"])
            counts = (f"{model[key]:,}" for key in ("calls", "input_tokens", "output_tokens"))
            calls.add_row(plain(model["model"]), *counts, dollars(model["cost_usd"]), time)
        out.print("", calls, "", sep="\n")
        out.print(
            f"Total: {forecast['new_calls']:,} new calls, cost {dollars(forecast['cost_usd'])}. Tokens in are "
            "estimated from characters, and tokens out are the most allowed. Time is known "
            "once a model has stored calls."
        )
    elif runs or not forecast["unavailable"]:
        out.print("Every call is stored already.")
    for reason, names in forecast["unavailable"].items():
        out.print(plain(f"\nCannot run here ({len(names)}): {reason}", "yellow"))
        if not runs or not set(names) <= {run["name"] for run in runs}:
            out.print(plain("\n".join(f"  {name}" for name in names), "dim"))
