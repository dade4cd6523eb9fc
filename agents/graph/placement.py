"""Where a plan stands, and how a graph's list of texts and masks becomes a starting canvas."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from numbers import Integral

from agents.models.canvas import GivenToken, Masks, StartingCanvas
from agents.models.protocol import Sampling
from executor import Decoding
from store import InputError
from store.errors import unknown

MESSAGE = "message"
PLACEMENTS = (MESSAGE, "canvas", "markers")
WHOLE_PROMPT = "prompt"
GUIDES = (WHOLE_PROMPT, "plan")

Canvas = Sequence[str | Masks | GivenToken | int | None]
"""Texts and token ids to pin, and `Masks` or None where it is open. ``Solution.remask`` also gives one."""

_STEP_BREAK = re.compile(r"\n|(?<=\s)(?=Step \d+:)")
_SENTENCE_BREAK = re.compile(r"(?<=[.!?])(?<!^\d\.)(?<!\. \d\.)\s+")  # the "2." of a numbered list ends no sentence
_WORD = re.compile(r"\S*[^\s.,;:!?]")  # without the punctuation after it
_COMMON_WORDS = 3  # a stretch this short, such as "The answer is", may stand in a plan by chance


def steps_of(plan: str) -> list[str]:
    """A plan's lines and numbered steps. If it has only one, its sentences.

    >>> steps_of("Step 1: Add. Then check. Step 2: Halve.")
    ['Step 1: Add. Then check.', 'Step 2: Halve.']
    >>> steps_of("1. Add 2.5 to 4. 2. Halve it.")
    ['1. Add 2.5 to 4.', '2. Halve it.']
    """
    steps = [step.strip() for step in _STEP_BREAK.split(plan) if step.strip()]
    return _SENTENCE_BREAK.split(steps[0]) if len(steps) == 1 else steps


def as_shown(plan: str, placement: str) -> str:
    """What the executor sees of a plan under a placement.

    >>> as_shown("Add 4. Halve it.", "markers").splitlines()
    ['Step 1:', 'Step 2:']
    """
    if placement != "markers":
        return plan
    return "\n".join(f"Step {number}:" for number in range(1, len(steps_of(plan)) + 1))


def place_plan(plan: str | None, placement: str, canvas: StartingCanvas | None = None) -> StartingCanvas | None:
    """The canvas that a placement gives a plan, after any that a graph began. None if there is no canvas.

    Its ``lay_out`` gives the tokens. Unless the placement is the message, the prompt is the bare one.
    """
    steps = steps_of(as_shown(plan, placement)) if plan and placement != MESSAGE else []
    if not steps:
        return canvas
    return replace(canvas or StartingCanvas(), steps=tuple(steps))


def canvas_of(canvas: Canvas | None, plans: Iterable[str], gen_length: int | None) -> StartingCanvas | None:
    """A graph's canvas, with whatever it pins of these plans marked. None if it is the same as no canvas."""
    if canvas is None:
        return None
    if not isinstance(canvas, list | tuple):
        raise TypeError(f"A canvas is a list of texts, token ids and agents.Masks, not {type(canvas).__name__}.")
    parts = tuple(_part(each) for each in canvas if each != "")
    masks = [part.count for part in parts if isinstance(part, Masks)]
    if len(masks) == len(parts) and (gen_length is None or sum(masks) <= gen_length):
        return None
    texts = [part for part in parts if isinstance(part, str)]
    stretches = {stretch for plan in plans for text in texts for stretch in _taken_from(plan, text)}
    return StartingCanvas(parts, tuple(sorted(stretches)))


def _part(given: object) -> str | GivenToken | Masks:
    if given is None:
        return Masks(1)
    if isinstance(given, str | GivenToken | Masks):
        return given
    if isinstance(given, Integral) and not isinstance(given, bool):
        return GivenToken(int(given))
    raise TypeError(f"A canvas holds texts, token ids and agents.Masks, not {given!r:.60}.")


def _taken_from(plan: str, text: str) -> list[str]:
    """The stretches of a pinned text that come from a plan. A piece of the plan with a digit does so as a whole."""
    text = text.strip()
    if text in plan and any(map(str.isdigit, text)):
        return [text]
    return _shared_sentences(plan, text) + _shared_words(plan, text)


def _shared_sentences(plan: str, text: str) -> list[str]:
    """The plan's sentences that stand in the text, with or without their full stop."""
    found = []
    for step in steps_of(plan):
        for sentence in _SENTENCE_BREAK.split(step):
            said = sentence.rstrip(".!?")
            if said.isalnum():  # a reply of "b" is no part of "boxed"
                found += re.findall(rf"(?<!\w){said}(?!\w)[.!?]*", text, re.ASCII)
            elif any(map(str.isalnum, said)):  # a line with only a brace on it says nothing
                found += re.findall(rf"{re.escape(said)}[.!?]*", text)
    return found


def _shared_words(plan: str, text: str) -> list[str]:
    """The runs of words in the text that the plan has too, and that are too long for chance."""
    words = list(_WORD.finditer(text))
    matcher = SequenceMatcher(None, _WORD.findall(plan), [word[0] for word in words], autojunk=False)
    runs = [words[run.b : run.b + run.size] for run in matcher.get_matching_blocks() if run.size > _COMMON_WORDS]
    return [text[run[0].start() : run[-1].end()] for run in runs]


def takes_no_canvas(executor: str, needed_by: str) -> str:
    return f"{executor} takes no canvas, which {needed_by} needs. Use a local masked diffusion model, such as llada."


def check_placement(executor: str, settings: Sampling | Decoding, placement: str, guide: str) -> None:
    """Raise ``InputError`` unless the executor can honour ``--placement`` and ``--guide``."""
    if placement not in PLACEMENTS:
        raise unknown("placement", placement, PLACEMENTS)
    if guide not in GUIDES:
        raise unknown("guide", guide, GUIDES)
    if guide != WHOLE_PROMPT and not isinstance(settings, Decoding):
        raise InputError(f"{executor} has no guidance for --guide {guide}. Use a local masked diffusion model.")
    if placement == MESSAGE:
        return
    if not isinstance(settings, Decoding):
        raise InputError(takes_no_canvas(executor, f"--placement {placement}"))
    if settings.rules.resizes:
        raise InputError(
            f"The {settings.sampler} sampler of {executor} inserts and deletes tokens, so it cannot keep the pins of "
            f"--placement {placement} in place. Use --placement message."
        )
    if guide != WHOLE_PROMPT:
        raise InputError(
            f"--guide {guide} masks the plan in the message, so it cannot go with --placement {placement}."
        )
