"""What a job may bring besides its prompt: a starting canvas, and the span of the prompt that guidance masks.

A starting canvas lists the completion's positions from its first. Each holds a token id, which is then given and never
changed, or None, which leaves it open for the model. The positions past the list's end are open.
"""

from collections.abc import Collection, Sequence, Sized
from numbers import Integral
from typing import TypeGuard

from executor.decoding import Decoding
from executor.errors import InputError
from executor.loading.vocabulary import Vocabulary

Canvas = Sequence[int | None]


def given_positions(canvas: Canvas) -> list[int]:
    """The positions that hold a token."""
    return [at for at, token in enumerate(canvas) if token is not None]


def earliest_end(canvas: Canvas, end_ids: Collection[int]) -> int:
    """The first position at which an end token ends the text. One before it would cut given text off."""
    given_text = [at for at in given_positions(canvas) if canvas[at] not in end_ids]
    return given_text[-1] + 1 if given_text else 0


def text_length(tokens: Canvas, earliest: int, end_ids: Collection[int]) -> int | None:
    """The position of the first end token from `earliest` on. None if there is none."""
    return next((at for at in range(earliest, len(tokens)) if tokens[at] in end_ids), None)


def check_canvas(name: str, canvas: Canvas, vocabulary: Vocabulary, decoding: Decoding) -> None:
    """Raise `InputError` unless this model can start from the canvas. `decoding` must have its sampler filled in."""
    if isinstance(canvas, str) or not isinstance(canvas, Sized):
        raise InputError(f"A canvas must be a list of token ids, with None where it is open, not {canvas!r:.60}.")
    if len(canvas) > decoding.gen_length:
        raise InputError(
            f"The canvas has {len(canvas)} positions, and gen_length is {decoding.gen_length}: "
            "shorten the canvas or raise gen_length."
        )
    given = given_positions(canvas)
    for at in given:
        check_token("canvas", canvas[at], name, vocabulary)
    is_prefix = given == list(range(len(given)))
    if decoding.rules.resizes and not is_prefix:
        raise InputError(
            f"The {decoding.sampler} sampler of {name} inserts and deletes tokens, so it cannot keep a token in place "
            "after an open position: give only the start of the text."
        )


def check_token(where: str, token: object, name: str, vocabulary: Vocabulary) -> None:
    """Raise `InputError` unless this is the id of a token that a text can hold. `where` names what it is in."""
    if not _is_whole_number(token) or not 0 <= token < vocabulary.size:
        raise InputError(
            f"The {where} holds {token!r:.60}, but the token ids of {name} are 0 to {vocabulary.size - 1}."
        )
    if token == vocabulary.mask_id or token in vocabulary.control_ids:
        kind = "the mask" if token == vocabulary.mask_id else "a control token"
        way_out = "put None where it is open" if where == "canvas" else "leave it out"
        raise InputError(f"The {where} holds {token}, which is {kind} of {name} and no part of a text: {way_out}.")


def check_guided(name: str, span: tuple[int, int] | None, prompt_length: int, decoding: Decoding) -> None:
    """Raise `InputError` unless guidance can mask this (start, stop) of the prompt."""
    if span is None:
        return
    if decoding.sampler is not None:
        raise InputError(f"The {decoding.sampler} sampler of {name} has no guidance: leave the guided span out.")
    is_pair = isinstance(span, tuple | list) and len(span) == 2 and all(map(_is_whole_number, span))
    if not is_pair or not 0 <= span[0] <= span[1] <= prompt_length:
        raise InputError(
            f"The guided span {span!r:.60} must be a (start, stop) within its prompt of {prompt_length} tokens."
        )


def _is_whole_number(value: object) -> TypeGuard[int]:
    return isinstance(value, Integral) and not isinstance(value, bool)
