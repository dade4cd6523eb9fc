"""A condition's graph, ready for any number of problems at once."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from agents.data import Problem
from agents.grading import GraderFault
from agents.graph.condition import LiveCondition
from agents.graph.graph import Graph
from agents.graph.tools import Changes, ProblemContext, Tools, Watcher
from agents.models.calls import Calls, for_one_problem
from agents.models.protocol import CallError, Conversation, FatalCallError, Prompt, Request, TextModel
from store.records import NewTrace


@dataclass(frozen=True, eq=False)
class Solver:
    """A graph with the condition that it runs under. It takes any problem to an ungraded trace."""

    graph: Graph
    condition: LiveCondition  # the one that the run is recorded under
    benchmark: str
    grader: str
    condition_with: Callable[[Changes], LiveCondition]  # see ``ProblemContext``
    question_for: Callable[[str, Prompt, int, Changes], tuple[TextModel, Request]]

    @cached_property
    def conditions(self) -> list[LiveCondition]:
        """All that its graph is known to run."""
        return [self.condition_with(changes) for changes in (*self.graph.parts, *self.graph.checks)]

    @cached_property
    def models(self) -> list[TextModel]:
        return list(dict.fromkeys(model for condition in self.conditions for model in condition.models))

    def context_for(self, problem: Problem, calls: Calls) -> ProblemContext:
        """A new context for one problem. The gold is left out."""
        return ProblemContext(
            problem=Problem(problem.id, problem.text),
            calls=calls,
            benchmark=self.benchmark,
            grader=self.grader,
            condition_with=self.condition_with,
            question_for=self.question_for,
            needs_confidence=self.graph.needs_confidence,
        )

    async def solve(
        self,
        problem: Problem,
        calls: Calls,
        *,
        on_step: Watcher | None = None,
        on_error: Callable[[Exception], None] | None = None,
        conversation: Conversation | None = None,
    ) -> NewTrace:
        """The ungraded trace. A fault of ours, of a service or of the user's code is its error.

        Raises what stops a whole run: a fatal call, the cost cap, a model that cannot be used.
        """
        context = replace(self.context_for(problem, calls), on_step=on_step, conversation=conversation)
        tools = Tools(context)
        solution = failure = None
        try:
            with for_one_problem():
                solution = await self.graph.run({"problem": problem.text, "tools": tools})
        except Exception as error:
            if context.fatal_error is None:
                if isinstance(error, FatalCallError) or not isinstance(error, CallError | GraderFault):
                    raise
                if on_error:
                    on_error(error)
                failure = str(error) or type(error).__name__
        finally:
            context.finished = True
        if context.fatal_error is not None:
            raise context.fatal_error
        return replace(await tools.trace_of(solution), error=failure)
