"""What ``--dry-run`` shows, and the line of work and cost before a real run."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from store.commands.output import console, dollars, duration, plain, table

if TYPE_CHECKING:
    from agents.experiments.estimate import Forecast, PlannedCalls
    from agents.experiments.evaluation import Evaluation
    from agents.models.protocol import TextModel


_UNKNOWN = "The calls of your own graph cannot be known before it runs."


def work_line(forecast: Forecast) -> str:
    demands, unknown = forecast.most.demands, f" {_UNKNOWN}" if forecast.unknown else ""
    if not demands:
        return unknown.strip() or "Every call is stored already."
    calls = ", ".join(
        f"{_between(_least(forecast, model).calls, demand.calls)} to {model.name}" for model, demand in demands.items()
    )
    cost = forecast.most.cost_usd
    price = "; cost unknown" if cost is None else f"; up to about {dollars(cost)}" if cost else ""
    return f"New calls: {calls}{price}.{unknown}"


def calls_json(evaluation: Evaluation) -> dict[str, Any]:
    """The figures are the most, and ``least_`` ones the least. Totals are None where a user's graph has work left."""
    forecast = evaluation.forecast
    models = [
        {
            "model": model.name,
            "model_id": model.identity()["model"],
            "calls": demand.calls,
            "least_calls": _least(forecast, model).calls,
            "input_tokens": demand.input_tokens,
            "output_tokens": demand.output_tokens,
            "cost_usd": demand.cost_usd,
            "least_cost_usd": _least(forecast, model).cost_usd,
            "hours": None if seconds is None else seconds / 3600,
        }
        for model, demand in forecast.most.demands.items()
        for seconds in [demand.seconds(forecast.most.database)]
    ]
    return {
        "models": models,
        "new_calls": None if forecast.unknown else forecast.most.total,
        "least_new_calls": forecast.least.total,
        "cost_usd": None if forecast.unknown else forecast.most.cost_usd,
        "least_cost_usd": forecast.least.cost_usd,
        "unknown": [trial.run.name for trial in forecast.unknown],
        "code": evaluation.design.code,
        "hosts": evaluation.hosts,
        "unavailable": evaluation.design.skipped,
    }


def _least(forecast: Forecast, model: TextModel) -> PlannedCalls:
    from agents.experiments.estimate import PlannedCalls

    return forecast.least.demands.get(model) or PlannedCalls(model)


def _between(least: Any, most: Any, shown: Callable[[Any], str] = "{:,}".format) -> str:
    return shown(most) if least in (most, None) or most is None else f"{shown(least)}–{shown(most)}"


def forecast_json(evaluation: Evaluation) -> dict[str, Any]:
    from agents.experiments.estimate import example_prompts

    runs = [
        {
            "name": trial.run.name,
            "benchmark": trial.dataset.benchmark,
            "planner": trial.run.condition["planner"],
            "executor": trial.condition.executor_name,
            "seeds": list(trial.run.seeds),
            "problems": len(trial.problems),
            "stored": stored,
            "condition": trial.run.condition,
        }
        for trial, stored in evaluation.forecast.stored.items()
    ]
    prompts = example_prompts(evaluation.trials, evaluation.forecast.most.database)
    return {"runs": runs, **prompts, **calls_json(evaluation)}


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
        ranged = " A range is the least and the most, as the answers decide." * (most != forecast["least_new_calls"])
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
