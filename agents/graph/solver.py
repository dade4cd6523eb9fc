"""A condition's graph, ready for any number of problems at once."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from agents.data import Problem
from agents.grading import GraderFault
from agents.graph.condition import LiveCondition
from agents.graph.graph import Graph
from agents.graph.planners import Author
from agents.graph.tools import ProblemContext, Tools, Unscored, Variants, Watcher
from agents.models.calls import Calls, for_one_problem
from agents.models.protocol import CallError, Conversation, FatalCallError, TextModel
from store.records import NewTrace


@dataclass(frozen=True, eq=False)
class Solver:
    """It takes any problem, in its run's data or not, to a trace. Grading and recording are the caller's."""

    graph: Graph
    variants: Variants
    condition: LiveCondition  # the one that the run is recorded under

    @cached_property
    def conditions(self) -> list[LiveCondition]:
        """All that its graph is known to run."""
        return [self.variants.condition(changes) for changes in (*self.graph.parts, *self.graph.checks)]

    @cached_property
    def models(self) -> list[TextModel]:
        return list(dict.fromkeys(model for condition in self.conditions for model in condition.models))

    async def solve(
        self,
        problem: Problem,
        calls: Calls,
        *,
        need_confidence: bool = False,
        on_step: Watcher | None = None,
        guess: float | None = None,
        on_plan: Callable[[Author, Problem], None] | None = None,
        on_error: Callable[[Exception], None] | None = None,
        conversation: Conversation | None = None,
    ) -> NewTrace:
        """The ungraded trace. A fault of ours, of a service or of the user's code is its error.

        Raises what stops a whole run: a fatal call, the cost cap, a model that cannot be used. With a ``guess`` it
        is a forecast, in which every solution that is not stored has that confidence.
        """
        walk = ProblemContext(
            self.variants, Problem(problem.id, problem.text), calls, on_step, guess, on_plan, conversation
        )
        run = self.graph.run if guess is None else self.graph.foresee
        while True:
            tools, solution, failure = Tools(walk), None, None
            try:
                with for_one_problem():
                    solution = await run({"problem": problem.text, "tools": tools})
                if need_confidence:
                    solution.confidence  # noqa: B018 - reading it asks for it
            except Exception as error:
                if not walk.stop and (
                    isinstance(error, FatalCallError) or not isinstance(error, CallError | GraderFault)
                ):
                    raise
                if on_error and not walk.stop:
                    on_error(error)
                solution, failure = None, str(error) or type(error).__name__
            finally:
                walk.over = not isinstance(walk.stop, Unscored)
            if not walk.stop:
                return replace(await tools._trace(solution), error=failure)
            if not isinstance(walk.stop, Unscored):
                raise walk.stop
            walk.stop = None  # every call so far is stored, so starting again costs nothing
            walk.repeats.clear()
