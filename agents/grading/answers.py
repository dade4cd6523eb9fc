"""Where a completion marks its answer. Shared by every default grader but the one for code."""

import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

from agents.grading.numbers import FULL_WIDTH
from agents.grading.verdict import Finding, Submission

MAX_ANSWER = 2000  # characters; with MAX_MARKS, this keeps reading linear in the length of the text
MAX_MARKS = 100  # of each kind, counted from the end

_END_TOKEN = re.compile(r"<\|(?:eot_id|endoftext|im_end|end_of_text)\|>")
_BOX = re.compile(r"(?:\\fbox|(?<![A-Za-z])boxed)[ ]?\{|\\boxed[ ]+(?=[^\s{])")
_EMPTY_BOX = re.compile(r"\\boxed\{[ .]*+\}")
_TAG = re.compile(r"</[\w,]|<answer|<reasoning")  # loose, since diffusion models garble tags: `</answer}`, `</ing>`
_OPEN_ANSWER = re.compile(r"<answer>", re.IGNORECASE)
_CLOSE_REASONING = re.compile(r"</(?:reasoning|answer|think)>", re.IGNORECASE)
_STATEMENT = re.compile(
    r"""(?i:\banswer[*"]*[ ]?(?: [:：=] | is\b:? ))\**
        (?![ ](?:the[ ])?(?!equal)[a-z]+[ ](?:by|from|in|as|when|to|of)\b)  # not "the answer is found by adding 3"
      | ^[\#* ]{0,9} (?i:(?:final[ ])?answer) [* ]{0,9} $  # a heading
      | \b(?:correct|best|right)[ ](?:option|choice) \** (?: : | [ ]is\b:? ) \** (?=[\s*($]{0,9}[A-Z]\b)
      | ^\#{4} (?![ ]?(?:[A-Za-z]{2}|\d+\.[ ]))  # as in GSM8K's solutions, and not a Markdown heading
      | ^A: (?=.*+\s*+\Z)  # on the last line
    """,
    re.MULTILINE | re.VERBOSE,
)
_DISPLAYED = re.compile(r"\s*+(?:\\\[.+?\\\]|\$\$.+?\$\$)", re.DOTALL)
_STATEMENT_END = re.compile(
    r"""(?<=\S) [ ]*\n
      | (?<=\S) (?<![a-z][ ][A-Z]) (?<!\b(?:St|Mt|Mr|Ms|Dr)) \.[ ]+ (?=[A-Z])  # a full stop, but not inside a name
      | (?<=[^\s,]) (?: ,?[ ](?:because|since) | ,[ ]not ) [ ]  # what follows argues for the answer
    """,
    re.VERBOSE,
)
_PLACEHOLDER = re.compile(
    r"(?:\\[lc]?dots|\\text|\\?boxed|[\s.…?_{}\[\]()$\\*>`:]|(?:your |final )*answer(?: here)?)*+"
)
_BETWEEN_BOXES = re.compile(r"[\s$,]*+(?:\\[()\]\[][\s,]*+)*+(?:and|or)?[\s$]*+(?:\\[(\[]\s*)?\\?")
_WRAPPER = re.compile(r"\\(?:text(?:bf|it|rm|normal|tt)?|math(?:rm|bf|it)|mbox|operatorname)\s?\{([^{}]*)\}")


class Marked(NamedTuple):
    """A text given as the answer, and the rule by which it was found."""

    text: str
    rule: str


def spoken_text(submission: Submission) -> tuple[str, bool]:
    """The completion up to its first end token, and whether the model ended it."""
    text, *rest = _END_TOKEN.split(submission.completion, maxsplit=1)
    return text, submission.ended or bool(rest)


def find_answer(
    submission: Submission, usable: Callable[[Marked], bool] = bool, *, several: bool = False
) -> Marked | None:
    """The answer that counts: the last box, else the last tag, statement or text after the reasoning.

    Placeholders, marks cut off by the end of the canvas, and marks that are not `usable` are passed over.
    With `several`, neighbouring boxes make one list; boxes joined by "or" always do, since that is a hedge.
    """
    text, ended = spoken_text(submission)
    for marks in (_boxes(text, ended, several), _unboxed(text, ended)):
        for mark in marks:
            placeholder = _PLACEHOLDER.fullmatch(mark.text.lower()) and mark.text != submission.gold  # a gold may be []
            if mark.text and not placeholder and usable(mark):
                return mark
    return None


def last_box(text: str) -> str | None:
    """What the last box in a finished text holds, even if that is nothing."""
    mark = next(_boxes(text, ended=True, several=False), None)
    return mark and mark.text


def unanswered(submission: Submission, holds_gold: Callable[[str], bool]) -> Finding:
    """The finding where nothing is marked: a format failure if the model finished and its text holds the gold."""
    text, ended = spoken_text(submission)
    return Finding(None, "none", "format-failure" if ended and holds_gold(text) else "no-answer")


def undress(answer: str) -> str:
    r"""An answer without `\text{}`, bold marks, math delimiters and a final full stop."""
    text = _WRAPPER.sub(r" \1 ", _WRAPPER.sub(r" \1 ", answer.translate(FULL_WIDTH)))
    text = re.sub(r"(?<!\\)\\[()\[\]]|(?<!\\)\$|`|(?<![\d)])\*\*|\*\*(?![\d(])|\\displaystyle", "", text)
    return " ".join(text.split()).removesuffix(".").strip()


def _boxes(text: str, ended: bool, several: bool) -> Iterator[Marked]:
    openers = list(_BOX.finditer(text))[-MAX_MARKS:]
    boxes = [(opener.start(), *box) for opener in openers if (box := _read_box(text, opener, ended))]
    while boxes:
        start, _, mark = boxes.pop()
        parts = [mark.text]
        for earlier_start, earlier_end, earlier in reversed(boxes):
            gap = text[earlier_end:start]
            joined = _BETWEEN_BOXES.fullmatch(gap) and ("or" in gap or (several and ("," in gap or "and" in gap)))
            if not joined or earlier.text in parts:
                break
            start, parts = earlier_start, [earlier.text, *parts]
        yield mark if len(parts) == 1 else Marked(", ".join(parts), "boxes")


def _read_box(text: str, opener: re.Match[str], ended: bool) -> tuple[int, Marked] | None:
    """Where a box ends and what it holds. One that is never closed ends with its line."""
    inside = _TAG.split(text[opener.end() : opener.end() + MAX_ANSWER], maxsplit=1)[0]
    depth = 1
    for brace in re.finditer(r"\\.|[{}]", inside if opener[0].endswith("{") else ""):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if depth == 0:
            return opener.end() + brace.end(), Marked(inside[: brace.start()].strip(), "box")
    line = re.split(r"(?<=\S)[ ]*(?:\n|\\[)\]]|(?<!\\)\$)", inside, maxsplit=1)[0]
    end = opener.end() + len(line)
    if end == len(text) and not ended:
        return None
    return end, Marked(line.strip().rstrip(">").strip(), "unclosed-box" if opener[0].endswith("{") else "box")


def _unboxed(text: str, ended: bool) -> Iterator[Marked]:
    for rule, pattern in (("tag", _OPEN_ANSWER), ("statement", _STATEMENT), ("after-reasoning", _CLOSE_REASONING)):
        limit = 1 if rule == "after-reasoning" else MAX_MARKS
        for opener in islice(reversed(list(pattern.finditer(text))), limit):
            following = text[opener.end() : opener.end() + MAX_ANSWER]
            inside = _TAG.split(following, maxsplit=1)[0]
            if rule == "statement":
                displayed = _DISPLAYED.match(inside)
                inside = displayed[0] if displayed and "\n" in displayed[0] else _STATEMENT_END.split(inside)[0]
            cut_off = not ended and opener.end() + len(inside) == len(text)
            inside = _EMPTY_BOX.sub(" ", inside)  # models write `\boxed{}36`
            if not cut_off and not _BOX.search(inside):  # a box here has been read, and passed over
                yield Marked(inside.strip(), rule)
    if ended and len(text) <= MAX_ANSWER and "\n" not in text.strip() and not (_TAG.search(text) or _BOX.search(text)):
        yield Marked(text.strip(), "bare")
