"""What ``--dry-run`` shows, and the line of work and cost before a real run."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from store.commands.output import console, dollars, duration, plain, table

if TYPE_CHECKING:
    from agents.experiments.estimate import Forecast, PlannedCalls
    from agents.experiments.evaluation import Evaluation
    from agents.experiments.prepare import ResolvedExperiment
    from agents.models.protocol import TextModel


_UNKNOWN = "The calls of your own graph cannot be known before it runs."


def work_line(forecast: Forecast) -> str:
    by_model, unknown = forecast.most.by_model, f" {_UNKNOWN}" if forecast.unknown else ""
    if not by_model:
        return unknown.strip() or "Every call is stored already."
    calls = ", ".join(
        f"{_between(_least(forecast, model).calls, planned.calls)} to {model.name}"
        for model, planned in by_model.items()
    )
    cost = forecast.most.cost_usd
    price = "; cost unknown" if cost is None else f"; up to about {dollars(cost)}" if cost else ""
    return f"New calls: {calls}{price}.{unknown}"


def calls_json(resolved: ResolvedExperiment, forecast: Forecast) -> dict[str, Any]:
    """The figures are the most, and ``least_`` ones the least. Totals are None where a user's graph has work left."""
    from agents.experiments.evaluation import hosts_of

    models = [
        {
            "model": model.name,
            "model_id": model.identity()["model"],
            "calls": planned.calls,
            "least_calls": _least(forecast, model).calls,
            "input_tokens": planned.input_tokens,
            "output_tokens": planned.output_tokens,
            "cost_usd": planned.cost_usd,
            "least_cost_usd": _least(forecast, model).cost_usd,
            "hours": None if seconds is None else seconds / 3600,
        }
        for model, planned in forecast.most.by_model.items()
        for seconds in [planned.seconds(forecast.most.database)]
    ]
    return {
        "models": models,
        "new_calls": None if forecast.unknown else forecast.most.total,
        "least_new_calls": forecast.least.total,
        "cost_usd": None if forecast.unknown else forecast.most.cost_usd,
        "least_cost_usd": forecast.least.cost_usd,
        "unknown": [pending_run.run.name for pending_run in forecast.unknown],
        "code": resolved.code,
        "hosts": hosts_of(forecast.contacted_models),
        "unavailable": resolved.skipped,
    }


def _least(forecast: Forecast, model: TextModel) -> PlannedCalls:
    from agents.experiments.estimate import PlannedCalls

    return forecast.least.by_model.get(model) or PlannedCalls(model)


def _between(least: Any, most: Any, shown: Callable[[Any], str] = "{:,}".format) -> str:
    return shown(most) if least in (most, None) or most is None else f"{shown(least)}–{shown(most)}"


def forecast_json(evaluation: Evaluation) -> dict[str, Any]:
    from agents.experiments.estimate import example_prompts

    runs = [
        {
            "name": pending_run.run.name,
            "benchmark": pending_run.dataset.benchmark,
            "planner": pending_run.run.condition["planner"],
            "executor": pending_run.condition.executor_name,
            "seeds": list(pending_run.run.seeds),
            "problems": len(pending_run.problems),
            "stored": stored,
            "condition": pending_run.run.condition,
        }
        for pending_run, stored in evaluation.forecast.stored.items()
    ]
    prompts = example_prompts(evaluation.pending_runs, evaluation.forecast.most.database)
    return {"runs": runs, **prompts, **calls_json(evaluation.resolved, evaluation.forecast)}


def print_forecast(forecast: dict[str, Any]) -> None:
    from rich.panel import Panel

    out = console()
    if runs := forecast.get("runs"):
        listed = table(
            "Run", ">Seeds", ">Problems", ">Stored", title="1 run" if len(runs) == 1 else f"{len(runs)} runs"
        )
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
            count = _between(model["least_calls"], model["calls"])
            cost = _between(model["least_cost_usd"], model["cost_usd"], dollars)
            tokens = (f"{model[key]:,}" for key in ("input_tokens", "output_tokens"))
            calls.add_row(plain(model["model"]), count, *tokens, cost, time)
        out.print("", calls, "", sep="\n")
        most, costs = (
            sum(model["calls"] for model in forecast["models"]),
            [each["cost_usd"] for each in forecast["models"]],
        )
        count = _between(forecast["least_new_calls"], most)
        cost = _between(forecast["least_cost_usd"], None if None in costs else sum(costs), dollars)
        ranged = ""
        if most != forecast["least_new_calls"]:
            ranged = " A range is the least and the most, as the answers decide."
        out.print(
            f"Total: {count} new calls, cost {cost}.{ranged} Tokens in are estimated from characters, and tokens out "
            "are the most allowed. Time is known once a model has stored calls."
        )
    elif not forecast["unknown"] and (runs or not forecast["unavailable"]):
        out.print("Every call is stored already.")
    if forecast["unknown"]:
        out.print(plain(f"{_UNKNOWN} Not counted: {', '.join(forecast['unknown'])}."))
    if forecast["hosts"]:
        hosts = "; ".join(f"{host} ({', '.join(models)})" for host, models in forecast["hosts"].items())
        out.print(plain(f"Prompts would go to {hosts}."))
    if forecast["code"]:
        out.print(plain(f"This code would run, and has not: {', '.join(forecast['code'])}.", "yellow"))
    for reason, names in forecast["unavailable"].items():
        out.print(plain(f"\nCannot run here ({len(names)}): {reason}", "yellow"))
        if not runs or not set(names) <= {run["name"] for run in runs}:
            out.print(plain("\n".join(f"  {name}" for name in names), "dim"))
