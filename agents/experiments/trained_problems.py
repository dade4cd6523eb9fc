"""A score on problems that a model was trained on says nothing of others, so such a run is refused."""

from collections.abc import Iterable
from dataclasses import replace

from agents.experiments.pending import PendingRun
from agents.graph.condition import LiveCondition
from agents.graph.tools import Changes
from agents.models.local.model import LocalModel
from agents.models.protocol import Prompt, Request, TextModel
from store import InputError


def refusing_trained_problems(pending_run: PendingRun) -> PendingRun:
    """Raise `InputError` if a model of the run has learnt any of its problems.

    A user's graph names its models only as it runs. The run that is returned refuses those when they are asked for.
    """
    solver = pending_run.solver
    keys = {problem.key for problem in pending_run.problems}

    def check(models: Iterable[TextModel]) -> None:
        for model in models:
            if isinstance(model, LocalModel) and (seen := keys & model.weights.trained_problems):
                raise InputError(
                    f"{model.name} was trained on {len(seen):,} of the {len(keys):,} problems of "
                    f"{pending_run.run.name}. Use another split, or pass --allow-trained-problems."
                )

    def condition_with(changes: Changes) -> LiveCondition:
        condition = solver.condition_with(changes)
        check(condition.models)
        return condition

    def question_for(name: str, prompt: Prompt, seed: int, settings: Changes) -> tuple[TextModel, Request]:
        model, request = solver.question_for(name, prompt, seed, settings)
        check([model])
        return model, request

    check([*pending_run.condition.models, *solver.models])
    if solver.graph.path != "unknown":
        return pending_run
    return replace(pending_run, solver=replace(solver, condition_with=condition_with, question_for=question_for))
