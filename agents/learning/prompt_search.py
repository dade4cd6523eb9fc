"""The adapter to gepa (Agrawal et al. 2025), which searches for a better planner's prompt.

In each round gepa picks a prompt, has it solve a few train problems, and shows the results to the reflector, a model
that writes a new prompt. One that does better on those problems is then scored on every validation problem.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from gepa.api import optimize
from gepa.core.adapter import EvaluationBatch, ProposalFn
from gepa.core.result import GEPAResult

from store import RunFailed
from store.records import Leak, NewTrace, Problem
from store.splits import Split

T = TypeVar("T")
Solve = Callable[[str, Split, Sequence[Problem]], Awaitable[list[NewTrace]]]
"""Solves problems of one split under a prompt, and returns their traces in order."""
Reflect = Callable[[str, int], Awaitable[str]]
"""Asks the reflector a question. The number counts the questions."""

_KEY = "plan_system"
_ROUND_PROBLEMS = 10  # with gepa's 3, most rounds of a good planner would hold no failure to learn from
_QUESTION = """\
A planner reads a problem and writes a short plan. A weaker model, the solver, then reads the problem and the plan \
and solves the problem. This is the planner's system prompt:
```
<curr_param>
```

Here are some problems, each with the plan that this prompt led to, the solver's attempt, and the result:
```
<side_info>
```

Work out which plans help this solver and which mislead it. Then write a better system prompt for the planner.

- It will be used on other problems, so give general advice. Copy no problem, number or answer from the examples.
- A plan that states the final answer counts as a failure, even if the solver is then right.
- A plan is cut off after {budget} tokens.
- The prompt is plain text, and nothing will be filled into it.

End your reply with the whole new prompt, between two lines of three backticks. Use backticks nowhere else."""

_log = logging.getLogger(__name__)


def score_without_leak(score: float, leak: Leak | None) -> float:
    """A leaked answer scores as wrong, or the search would teach the planner to state it."""
    return 0.0 if leak == "true" else score


@dataclass(frozen=True, slots=True)
class Candidate:
    """A prompt that was scored on the validation problems."""

    plan_system: str
    validation_score: float
    leaks: int
    errors: int


@dataclass(frozen=True, slots=True)
class SearchResult:
    candidates: list[Candidate]  # the starting prompt is the first
    best: int  # the winner's place among them; a tie goes to the earlier
    calls: int  # problems solved, replayed ones too
    reflections: int


@dataclass(frozen=True, slots=True)
class _Example:
    split: Split
    problem: Problem


class PromptSearch:
    """One search, and the adapter that gepa calls. It is never given a test problem.

    gepa is synchronous, so it runs in a thread of its own, and hands each call back to the event loop.
    """

    propose_new_texts: ProposalFn | None = None  # gepa's own way of asking the reflector is used

    def __init__(
        self, solve: Solve, reflect: Reflect, train: Sequence[Problem], validation: Sequence[Problem], max_calls: int
    ) -> None:
        self._solve = solve
        self._reflect = reflect
        self._train = [_Example("train", problem) for problem in train]
        self._validation = [_Example("validation", problem) for problem in validation]
        self._round_problems = min(_ROUND_PROBLEMS, len(train), max_calls // 5)
        self._max_calls = max_calls
        self._calls = 0
        self._reflections = 0
        self._first_scores: dict[str, float | None] = {}  # by problem key; None after an error
        self._candidates: dict[str, Candidate] = {}  # by prompt
        self._failure: BaseException | None = None
        self._loop = asyncio.get_running_loop()
        self._task: asyncio.Task[Any] | None = None  # the call that gepa is waiting for

    async def run(self, start: str, budget: int, seed: int) -> SearchResult:
        """Search from the prompt ``start``. gepa keeps no state on disk: the same seed asks for the same calls."""
        try:
            found = await asyncio.to_thread(self._optimize, start, budget, seed)
        except asyncio.CancelledError as interruption:
            self._failure = interruption
            if self._task:
                self._task.cancel()
                await asyncio.wait([self._task])
            raise
        if self._failure:  # gepa swallows a reflector's errors
            raise self._failure
        candidates = [self._candidates[each[_KEY]] for each in found.candidates]
        return SearchResult(candidates, found.best_idx, self._calls, self._reflections)

    def _optimize(self, start: str, budget: int, seed: int) -> GEPAResult[None, int]:
        return optimize(
            seed_candidate={_KEY: start},
            trainset=self._train,
            valset=self._validation,
            adapter=self,
            reflection_lm=self._ask_reflector,
            reflection_prompt_template=_QUESTION.format(budget=budget),
            reflection_minibatch_size=self._round_problems,
            stop_callbacks=self._should_stop,
            track_best_outputs=False,
            logger=self,
            seed=seed,
        )

    def _should_stop(self, gepa_state: object) -> bool:
        """A round starts only if all of it fits under the cap. gepa's own cap is checked after the fact."""
        longest_round = 2 * self._round_problems + len(self._validation)
        unbeatable = any(each.validation_score == 1 for each in self._candidates.values())
        return self._failure is not None or unbeatable or self._calls + longest_round > self._max_calls

    def log(self, message: str) -> None:
        """gepa would print its messages."""
        _log.debug("%s", message)

    def evaluate(
        self, batch: list[_Example], candidate: dict[str, str], capture_traces: bool = False
    ) -> EvaluationBatch[tuple[Problem, NewTrace], None]:
        """Score a prompt on some problems of one split."""
        prompt = candidate[_KEY]
        split = batch[0].split
        problems = [example.problem for example in batch]
        traces = self._on_loop(partial(self._solve, prompt, split, problems))
        self._calls += len(problems)
        solved = list(zip(problems, traces, strict=True))
        scores = [self._score(problem, trace) for problem, trace in solved]
        if split == "validation":
            self._candidates[prompt] = _candidate(prompt, traces, scores)
        # gepa needs a number for a problem that is set aside. Any will do, as all prompts get the same.
        numbers = [1.0 if score is None else score for score in scores]
        return EvaluationBatch([None] * len(batch), numbers, solved if capture_traces else None)

    def _score(self, problem: Problem, trace: NewTrace) -> float | None:
        """An error counts neither for nor against a prompt, which gets the problem's first score in its place.

        If the first attempt at a problem was the error, the problem is set aside: its score is None for every prompt.
        """
        own = None if trace.error else score_without_leak(trace.verdicts[0].score, trace.leak)
        first = self._first_scores.setdefault(problem.key, own)
        if first is None or own is None:
            return first
        return own

    def make_reflective_dataset(
        self,
        candidate: dict[str, str],
        eval_batch: EvaluationBatch[tuple[Problem, NewTrace], None],
        components_to_update: list[str],
    ) -> Mapping[str, Sequence[Mapping[str, Any]]]:
        """What the reflector is shown of a round. It writes for the planner, so it is not told the gold."""
        records = [
            {
                "Problem": problem.text,
                "Plan": trace.plan_shown,
                "Solver's attempt": trace.completion.text,
                "Result": _feedback(trace),
            }
            for problem, trace in eval_batch.trajectories or ()
            if trace.completion and not trace.error
        ]
        return {_KEY: records}

    def _ask_reflector(self, prompt: str | list[dict[str, Any]]) -> str:
        assert isinstance(prompt, str)  # a list is for images
        self._reflections += 1
        return self._on_loop(partial(self._reflect, prompt, self._reflections))

    def _on_loop(self, call: Callable[[], Awaitable[T]]) -> T:
        """Make a call from gepa's thread. After a failure no other is made, however often gepa tries."""

        async def unless_failed() -> T:
            if self._failure:
                raise self._failure
            self._task = asyncio.current_task()
            try:
                return await call()
            except Exception as error:
                self._failure = error
                raise

        return asyncio.run_coroutine_threadsafe(unless_failed(), self._loop).result()


def _candidate(prompt: str, traces: Sequence[NewTrace], scores: Sequence[float | None]) -> Candidate:
    counted = [score for score in scores if score is not None]
    if not counted:
        raise RunFailed(f"Every validation problem ended in an error. The last: {traces[-1].error}")
    leaks = sum(trace.leak == "true" for trace in traces)
    errors = sum(trace.error is not None for trace in traces)
    return Candidate(prompt, sum(counted) / len(counted), leaks, errors)


def _feedback(trace: NewTrace) -> str:
    verdict = trace.verdicts[0]
    if trace.leak == "true":
        result = "Failure: the plan states the final answer."
    elif verdict.correct:
        result = "Right."
    else:
        result = f"Wrong ({verdict.reason})." if verdict.reason else "Wrong."
    if trace.plan_generation and trace.plan_generation.stop_reason == "length":
        result += " The plan was cut off."
    return result
