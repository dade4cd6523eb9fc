"""What the executor wrote for a problem, as a graph sees it."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from agents.grading.agreement import Said, read_answer
from agents.models.canvas import GivenToken, Positions
from store import InputError
from store.canvas import origins_in
from store.records import NewTrace

if TYPE_CHECKING:
    from agents.graph.tools import ProblemContext


class Solution:
    """What the executor wrote. ``Tools.execute`` makes one, and a graph returns one."""

    def __init__(self, context: ProblemContext, trace: NewTrace) -> None:
        assert trace.completion is not None
        self.context = context
        self.trace = trace  # its plan and completion, not yet graded
        self.generation = trace.completion

    def __repr__(self) -> str:
        return f"Solution(text={self.text!r}, answer={self.answer!r})"

    @property
    def text(self) -> str:
        """The whole text, with any that was pinned."""
        return self.generation.text

    @property
    def plan(self) -> str | None:
        """The plan that the executor was shown."""
        return self.trace.plan_shown

    @cached_property
    def answer(self) -> str | None:
        """The answer as the run's grader reads it, or None if the text gives none."""
        return read_answer(self.context.grader, self.generation.graded_text, self.context.problem.text, self._ended)

    @property
    def confidence(self) -> float | None:
        """The mean probability of its tokens when they were written. None where the executor reports none."""
        return self.generation.details.get("confidence")

    @property
    def tokens(self) -> list[str]:
        """The text of the token at each position."""
        return self._by_position("pieces")

    @property
    def token_ids(self) -> list[int]:
        """The id of the token at each position."""
        return self._by_position("token_ids")

    @property
    def confidences(self) -> list[float]:
        """The probability of the token at each position when it was written. It is 1 for a pinned token."""
        return self._by_position("confidences")

    def remask(self, *, below: float | None = None, positions: Iterable[int] | None = None) -> Positions:
        """This solution as a canvas for ``Tools.execute``, with some of it open again.

        ``below`` keeps the tokens before the first that is less confident than this, and opens all the rest.
        ``positions`` opens just those, so the text keeps its length.
        """
        if (below is None) == (positions is None):
            raise InputError("remask takes either below=P or positions=[...].")
        canvas = self._as_canvas()
        confidences = self.confidences
        if below is None:
            for at in () if positions is None else positions:
                if at not in range(len(confidences)):
                    raise InputError(f"remask cannot open position {at!r:.40} of a text of {len(confidences)} tokens.")
                canvas[at] = None
            return canvas
        if not 0 <= below <= 1:
            raise InputError(f"remask takes a confidence from 0 to 1, not below={below!r:.40}.")
        cut = next((at for at, confidence in enumerate(confidences) if confidence < below), None)
        if cut is None:
            return canvas if confidences else []
        while cut - 1 in self.generation.details.get("early_ends", ()):  # with no pin after it, it would end the text
            cut -= 1
        return canvas[:cut]

    @property
    def said(self) -> Said:
        """Its text and answer, in the form that graders compare."""
        return Said(self.generation.graded_text, self.answer, self._ended)

    @property
    def _ended(self) -> bool:
        return self.generation.stop_reason != "length"

    def _by_position(self, detail: str) -> list[Any]:
        call = self.generation
        if detail not in call.details:
            raise InputError(
                f"{call.model.get('model')} has no canvas, so its solutions have no tokens to read or re-mask. "
                "Use a local masked diffusion model, such as llada."
            )
        return list(call.details[detail][: call.details.get("text_length", call.output_tokens)])

    def _as_canvas(self) -> Positions:
        """Every token of the text, and its end token if it has one. Pins stay pins, and the rest is kept."""
        length = len(self.tokens) + 1 if self._ended else len(self.tokens)
        details = self.generation.details
        origins = origins_in(details)
        return [
            GivenToken(
                token,
                origins.get(at, "kept"),
                details["confidences"][at],
                details["pieces"][at],
                source=f"{self.generation.key}:{at}",
            )
            for at, token in enumerate(details["token_ids"][:length])
        ]
