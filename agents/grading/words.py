"""Answers that are words: an exact text, or the label of an option."""

import re
import unicodedata

from agents.grading.answers import Marked, find_answer, unanswered, undress
from agents.grading.verdict import Finding, Submission

_OPTION_LINE = re.compile(r"^[ \t]*\(?([A-Za-z]|[0-9]{1,2})[.):][ \t]+(\S.*)$", re.MULTILINE)
_LABEL = r"[(\[]?\s?([A-Za-z]|[0-9]{1,2})\s?[)\]]?"
_LEADING_LABEL = re.compile(rf"(?i:(?:option|choice|answer):? )?{_LABEL}(?:$|[.:](?: |$)|(?<=[)\]]) | [-–—(])")
_SEVERAL_LABELS = re.compile(rf"{_LABEL}(?:(?:, ?| ?[/&] ?|,? and |,? or ){_LABEL})+")


def judge_exact(submission: Submission) -> Finding:
    """The marked answer is the gold, but for letter case, spacing, quotes around it and a final full stop."""
    gold = _fold(submission.gold)
    mark = find_answer(submission, lambda mark: not _is_sentence(mark) or _fold(mark.text) == gold)
    if mark is None:
        return unanswered(submission, lambda text: bool(re.search(rf"(?<!\w){re.escape(gold)}(?!\w)", text.casefold())))
    return Finding(undress(mark.text), f"{mark.rule}+text", None if _fold(mark.text) == gold else "wrong-answer")


def judge_choice(submission: Submission) -> Finding:
    """The marked answer names the gold's option, by its label or by its text."""
    options = options_of(submission.problem)
    gold = _label(submission.gold, options)
    mark = find_answer(submission, lambda mark: _names_option(mark, options))
    if mark is None:
        named = rf"\({gold}\)|\b(?i:option|choice|is) \**{gold}\b"
        return unanswered(submission, lambda text: bool(re.search(named, text[-300:])))
    label = _label(mark.text, options) or _mentioned(mark.text, options)
    if label is None:
        return Finding(mark.text, f"{mark.rule}+option", "invalid-answer")
    return Finding(label, f"{mark.rule}+option", None if label == gold else "wrong-answer")


def choice_fault(submission: Submission) -> str | None:
    """Why this gold names no option, if so."""
    options = options_of(submission.problem)
    if _label(submission.gold, options):
        return None
    return f"is not one of the options {', '.join(options)}" if options else "is not an option's label, such as B"


def options_of(problem: str) -> dict[str, str]:
    """The options that a problem lists one to a line, by label: the last run that counts up from A or 1."""
    found: dict[str, str] = {}
    run: dict[str, str] = {}
    for written, text in _OPTION_LINE.findall(problem):
        label = written.upper()
        if label in ("A", "1"):
            run = {}
        if label == (str(len(run) + 1) if next(iter(run), label).isdigit() else chr(ord("A") + len(run))):
            run[label] = text
            found = run if len(run) > 1 else found
    return found


def _fold(text: str) -> str:
    plain = re.sub(r"\\([ %$&#_])", r"\1", undress(unicodedata.normalize("NFC", text.replace("\\$", "$"))))
    plain = re.sub(r"^\*(\w.*)\*$", r"\1", plain)  # italics
    return " ".join(plain.replace("’", "'").strip("\"'“”‘").removesuffix(".").casefold().split()) or text.strip()


def _is_sentence(mark: Marked) -> bool:
    return mark.rule in ("bare", "after-reasoning") and len(mark.text.split()) > 3


def _names_option(mark: Marked, options: dict[str, str]) -> bool:
    if mark.rule == "bare":
        return _label(mark.text, options) is not None
    return (
        "box" in mark.rule or mark.rule == "tag" or bool(_label(mark.text, options) or _mentioned(mark.text, options))
    )


def _label(answer: str, options: dict[str, str]) -> str | None:
    """The option that an answer starts with the label of, or is the text of."""
    text = undress(answer)
    if text in options:
        return text
    folded = _fold(answer)
    same = [label for label, option in options.items() if _fold(option) == folded]
    same = same or [label for label, option in options.items() if _fold(f"{label} {option}") == folded]
    if len(same) == 1:
        return same[0]
    match = _LEADING_LABEL.match(text)
    if match is None or _SEVERAL_LABELS.fullmatch(text) or _lists_options(folded, options):
        return None
    label = match[1].upper()
    if label.isalpha() and "1" in options:  # a model may letter options that are numbered
        label = str(ord(label) - ord("A") + 1)
    return label if label in options or not options else None


def _lists_options(folded: str, options: dict[str, str]) -> bool:
    """Whether an answer is several options copied out, and no more: a hedge, however it starts."""
    copied = "|".join(rf"\(?{label.lower()}[.):] {re.escape(_fold(option))}" for label, option in options.items())
    rest, count = re.subn(copied, " ", folded) if options else (folded, 0)
    return count > 1 and not set(re.findall(r"\w+", rest)) - {"or", "and"}


def _mentioned(answer: str, options: dict[str, str]) -> str | None:
    """The one label in a sentence. An "A" or "I" that opens a phrase is a word."""
    text = re.sub(r"\b[AI] (?!is\b|or\b|and\b|because\b)(?=[a-z])", "", undress(answer))
    labels = {word for word in re.findall(r"(?<![\w'°.-])\w(?![\w'-]|\.\d)", text) if word in (options or "ABCDE")}
    return labels.pop() if len(labels) == 1 and not re.search(r"\bnot\b", text) else None
