"""The conditions that a server offers as its models, and what a request's parameters make of them."""

from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from itertools import count
from typing import Any

import executor
from agents.data import Dataset, instruction_for
from agents.experiments.estimate import PlannedCalls
from agents.experiments.evaluation import RunOptions, announce_hosts, check_models, hosts_of, load_code
from agents.experiments.files import Experiment, load_experiment
from agents.experiments.graphs import points_of
from agents.experiments.pending import PendingRun, Selection, make_run
from agents.experiments.prepare import expand, prepare
from agents.experiments.spec import Grid, Point, distinct
from agents.graph.corruptions import MISMATCHED
from agents.models.catalog import Catalog, Defaults
from agents.models.protocol import Sampling, TextModel
from agents.plugins import is_code
from agents.serving.chat import Chat, Refusal
from store import InputError
from store.database import Database
from store.settings import DEFAULT_TEMPLATE, OFF

# Every served run shares it, and each request adds its problem. Votes and cascades compare answers as its grader does.
REQUESTS = Dataset("serve", "", "math", (), "serve")
_KEPT_VARIATIONS = 256


class ChatCatalog(Catalog):
    """A model with no template of its own gets the chat's, in place of the one that asks for a benchmark's layout."""

    def defaults(self, name: str) -> Defaults:
        usual = super().defaults(name)
        return replace(usual, template="chat") if usual.template == DEFAULT_TEMPLATE else usual


class ServedConditions:
    """The checked conditions that a server offers. No weights are loaded, and nothing is written."""

    def __init__(
        self, source: str | None, flags: Grid, catalog: ChatCatalog, database: Database, max_cost: float | None
    ) -> None:
        experiment = load_experiment(source) if source else Experiment()
        grid = expand(experiment.grids, experiment.overrides, flags, lambda name: catalog.preset(name).denoises)
        points = list(distinct(point.model_copy(update={"benchmark": None}) for point in grid))
        resolved = prepare(experiment, points, catalog, database, source=source, flags=flags)
        self.resolver = resolved.resolver
        for point in points:
            self._refuse_needing_data(point)
        self._run_of = lru_cache(_KEPT_VARIATIONS)(self._make_run)
        self.points: dict[str, Point] = {}  # by the name that a request gives as its model
        for point in {self._run_of(point).key: point for point in points}.values():
            name = self._run_of(point).run.name.removeprefix(f"{REQUESTS.benchmark}/")
            names = (name if number == 1 else f"{name}-{number}" for number in count(1))
            self.points[next(each for each in names if each not in self.points)] = point
        pending_runs = [self._run_of(point) for point in self.points.values()]
        load_code(resolved, pending_runs)
        by_model = _required_models(pending_runs)
        check_models(by_model, (), RunOptions(max_cost=max_cost))
        announce_hosts(resolved, hosts_of(model for pending_run in pending_runs for model in pending_run.solver.models))
        self.models = list(by_model)

    def name_for(self, asked: str | None) -> str:
        """A server with one condition answers to any name, as many programs have theirs built in."""
        if len(self.points) == 1:
            return next(iter(self.points))
        if asked not in self.points:
            message = f"There is no model {asked!r:.80}. Choose from {', '.join(self.points)}."
            raise Refusal(404, "model_not_found", message, "model")
        return asked

    def run_for(self, chat: Chat) -> PendingRun:
        """The condition that the request names, under the request's own settings."""
        point = self.points[self.name_for(chat.model)]
        try:
            pending_run = self._run_of(point.model_copy(update=_changes(chat, self._run_of(point))))
        except (InputError, executor.InputError) as error:
            raise Refusal(400, "unsupported_value", str(error)) from None
        _check_honoured(chat, pending_run)
        return pending_run

    def _make_run(self, point: Point) -> PendingRun:
        """The paper's template comes with the instruction of ``eval``, so that it gives the very same prompt."""
        instruction = instruction_for(REQUESTS.grader) if point.template == DEFAULT_TEMPLATE else ""
        pending_run = make_run(self.resolver, point, Selection(replace(REQUESTS, instruction=instruction), ()), "serve")
        if pending_run.run.condition.seed is None:  # or the run would list every seed that a client has sent
            return replace(pending_run, run=replace(pending_run.run, seeds=()))
        return pending_run

    def _refuse_needing_data(self, point: Point) -> None:
        resolver = self.resolver
        for each in points_of(resolver, point):
            planner = resolver.planner_name(each)
            corruption = resolver.corruption(each)
            if planner == OFF:
                continue
            if not (resolver.is_model(planner) or is_code(each.planner)):
                raise InputError(f"The planner {planner} has no plans for new problems. Serve a model or a function.")
            if corruption and (corruption.needs_gold or each.corrupt == MISMATCHED):
                raise InputError(
                    f"--corrupt {each.corrupt} needs a benchmark, and a request has none. Use it with eval."
                )


def _required_models(pending_runs: Iterable[PendingRun]) -> dict[TextModel, PlannedCalls]:
    """The models that must be ready. As in ``eval``, a user's graph is not known to need the planner."""
    by_model: dict[TextModel, PlannedCalls] = {}
    for solver in (pending_run.solver for pending_run in pending_runs):
        models = [solver.condition.executor] if solver.graph.path == "unknown" else solver.models
        by_model |= {model: PlannedCalls(model) for model in models if model not in by_model}
        for condition in solver.conditions:
            by_model[condition.executor].asked[condition.settings] = "completion"
    return by_model


def _changes(chat: Chat, served: PendingRun) -> dict[str, Any]:
    """A canvas keeps its size whatever ``max_tokens`` is: another size gives another text, and cannot share a batch."""
    changes = {
        "temperature": chat.temperature,
        "top_p": OFF if chat.top_p == 1 else chat.top_p,
        "seed": None if chat.seed is None else chat.seed % 2**63,
    }
    usual = served.condition.settings
    if usual.temperature is None and chat.temperature == 0:
        # Harnesses send 0 to ask for a repeatable reply, which the store gives whatever the model's own temperature.
        changes |= {"temperature": None, "top_p": None}
    with_canvas = any(condition.executor.diffusion for condition in served.solver.conditions)
    if chat.most_tokens and isinstance(usual, Sampling) and not with_canvas and chat.most_tokens < usual.max_tokens:
        changes["gen_length"] = chat.most_tokens
    return {key: value for key, value in changes.items() if value is not None}


def _check_honoured(chat: Chat, pending_run: PendingRun) -> None:
    def refusal(param: str, message: str) -> Refusal:
        return Refusal(400, "unsupported_value", message, param)

    if chat.temperature not in (None, 0, pending_run.condition.settings.temperature):
        raise refusal("temperature", f"{pending_run.condition.executor.name} sets its own temperature. Send 0 or none.")
    for condition in pending_run.solver.conditions:
        settings = condition.settings
        name = condition.executor.name
        if chat.conversation.prefill and condition.executor.hosted:
            raise refusal("messages", f"{name} is behind a server, so it cannot continue a turn of the assistant's.")
        if not isinstance(settings, Sampling):
            continue
        if chat.top_p not in (None, 1) and settings.draws_random and chat.temperature != 0:
            raise refusal("top_p", f"thinkfirst cannot give {name} a top_p. Leave it out.")
        if chat.most_tokens and settings.max_tokens > chat.most_tokens:
            raise refusal("max_tokens", f"This graph gives {name} {settings.max_tokens} tokens. Allow that many.")
