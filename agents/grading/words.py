"""Answers that are words: an exact text, or the label of an option."""

import re
import unicodedata

from agents.grading.answers import (
    find_answer,
    is_same_answer,
    reply_of,
    unanswered,
    undress,
    without_exclamation,
)
from agents.grading.closing import CONCLUDES, after_withdrawal, correction
from agents.grading.languages import AND, OR
from agents.grading.marks import MarkedAnswer
from agents.grading.verdict import Judgement, Submission

# An option on a line of its own: "A. Rome", "(b) Paris", "3) Oslo".
_OPTION_LINE = re.compile(r"^[ \t]*\(?([A-Za-z]|[0-9]{1,2})(?:[.:][ \t]+|\)[ \t]*)(\S.*)$", re.MULTILINE)
# All the options on one line: "A) Rome B) Paris".
_OPTIONS_IN_LINE = re.compile(r"^[ \t]*\(?A\).* \(?B\).*", re.MULTILINE)
# "B", "(b)", "[2]".
_LABEL = r"[(\[]?\s?([A-Za-z]|[0-9]{1,2})\s?[)\]]?"
# An answer that opens with a label: "Option B", "B. Paris", "(B) Paris".
_LEADING_LABEL = re.compile(rf"(?i:(?:option|choice|answer):? )?{_LABEL}(?:$|[.:](?: |$)|(?<=[)\]]) | [-–—(])")
# "A and C", "A/C".
_SEVERAL_LABELS = re.compile(rf"{_LABEL}(?:(?:[,、] ?| ?[/&] ?|,? ?(?:{AND}|{OR}) ?){_LABEL})++")
# The words that may surround a label in "So the correct option is D".
_NAMING = re.compile(r"(?i)\b(?:answer|ans|option|choice|correct|right|final|the|is|will|be|so|thus|hence|therefore)\b")
# A line that opens with a label, and the rest of it.
_LABELLED_LINE = re.compile(r"(?i:option |choice )?[(\[]?([A-Ja-j1-9])(?:[)\]][.:]?|[.:](?!\w)| [-–—]|$) ?(.*)")
# Words that speak against an option.
_REJECTS = re.compile(r"\b(?:not|no|incorrect|wrong|false|eliminated?|rules? out|ruled out)\b|n't", re.IGNORECASE)
# What follows the last "is" of a sentence.
_STATED = re.compile(r".*\b(?:is|are|was|were|be):? (.+)")
_SIGN_NAMES = {
    "langle": "<",
    "rangle": ">",
    "lt": "<",
    "gt": ">",
    "lbrace": "{",
    "rbrace": "}",
    "lbrack": "[",
    "rbrack": "]",
}


def judge_exact(submission: Submission) -> Judgement:
    """The marked answer is the gold, but for letter case, spacing, quotes around it and a final full stop."""
    gold = _normalise(submission.gold)
    mark = find_answer(
        submission, lambda mark: not _is_sentence(mark) or _normalise(mark.text) == gold, conclude=concluded_words
    )
    if mark is None:
        return unanswered(submission, lambda text: bool(re.search(rf"(?<!\w){re.escape(gold)}(?!\w)", text.casefold())))
    if not gold.endswith("!"):
        mark = without_exclamation(mark)
    return Judgement(undress(mark.text), f"{mark.rule}+text", None if _normalise(mark.text) == gold else "wrong-answer")


def judge_choice(submission: Submission) -> Judgement:
    """The marked answer names the gold's option, by its label or by its text."""
    options = options_of(submission.problem)
    gold = _label(submission.gold, options)
    # A box that holds a step's formula gives way to any mark that names an option.
    mark = find_answer(submission, lambda mark: _names_option(mark, options) or _is_labels(mark))
    mark = mark or _closing_label(submission) or _label_line(submission, options)
    mark = mark or find_answer(
        submission, lambda mark: "box" in mark.rule or mark.rule == "tag", conclude=_concluded_option
    )
    if mark is None:
        named = rf"\({gold}\)|\b(?i:option|choice|is) \**{gold}\b"
        return unanswered(submission, lambda text: bool(re.search(named, text[-300:])))
    mark = without_exclamation(mark)
    labels = {_label(part, options) or _mentioned(part, options) for part in mark.parts or [mark.text]}
    label = labels.pop()
    if label is None or labels:
        return Judgement(mark.text, f"{mark.rule}+option", "invalid-answer")
    return Judgement(label, f"{mark.rule}+option", None if label == gold else "wrong-answer")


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
    lines = _OPTIONS_IN_LINE.sub(lambda line: re.sub(r" (?=\(?[B-J]\))", "\n", line[0]), problem)
    for written, text in _OPTION_LINE.findall(lines):
        label = written.upper()
        if label in ("A", "1"):
            run = {}
        numbered = next(iter(run), label).isdigit()
        expected = str(len(run) + 1) if numbered else chr(ord("A") + len(run))
        if label == expected:
            run[label] = text
            if len(run) > 1:
                found = run
    return found


def _normalise(text: str) -> str:
    """A text for comparing: without markup, outer quotes, a final full stop, letter case or extra spaces."""
    plain = undress(unicodedata.normalize("NFC", text.replace("\\$", "$")))
    plain = re.sub(r"\\([ %$&#_])", r"\1", plain)  # LaTeX's escapes, such as \%
    plain = plain.replace("’", "'").strip("\"'“”‘«»「」„").removesuffix(".")
    plain = " ".join(plain.casefold().split()) or text.strip()
    # An answer that is made of brackets, such as "] ) >", is compared without spaces or LaTeX's spellings.
    signs = re.sub(r"\\(?:left|right|[,;!]|(?=[{}]))|[\s\"']", "", plain)
    signs = re.sub(r"\\([a-z]+)", lambda name: _SIGN_NAMES.get(name[1], name[0]), signs)
    if signs and not re.search(r"\w", signs):
        return signs
    return plain


def _is_sentence(mark: MarkedAnswer) -> bool:
    """Whether an unmarked reply is too long to be just the answer."""
    return mark.rule in ("bare", "after-reasoning") and len(mark.text.split()) > 3


def concluded_words(sentence: str, problem: str, reply: str) -> str | None:
    """The few words that a closing sentence ends on, after "is": "So the capital is Paris"."""
    stated = _STATED.fullmatch(sentence)
    return stated[1] if stated and len(stated[1].split()) <= 3 else None


def _concluded_option(sentence: str, problem: str, reply: str) -> str | None:
    """The one option that a closing sentence names, by its label or by its text."""
    options, text = options_of(problem), _normalise(sentence)
    stated = _label(concluded_words(sentence, problem, reply) or "", options)
    named = {
        label
        for label, option in options.items()
        if re.search(rf"(?<![\w.]){re.escape(_normalise(option))}(?!\.?\w)", text)
    }
    named |= set(re.findall(r"(?:\b(?i:option|choice) |\()([A-J])\b", undress(sentence))) & set(options)
    if stated:
        named.add(stated)
    if len(named) != 1 or _REJECTS.search(sentence) or not (stated or CONCLUDES.match(sentence)):
        return None
    return named.pop()


def _names_option(mark: MarkedAnswer, options: dict[str, str]) -> bool:
    """Whether a mark can be read as one of the options."""
    mark = without_exclamation(mark)
    if mark.rule == "bare":
        return _label(mark.text, options) is not None
    return bool(mark.parts or _label(mark.text, options) or _mentioned(mark.text, options))


def _closing_label(submission: Submission) -> MarkedAnswer | None:
    """A last line that only names a label: `D`, `Option D`, `Hence (D) is correct`."""
    reply = reply_of(submission)
    line = undress(reply.text.strip().rpartition("\n")[2][:200])
    label = re.fullmatch(r"\W*([A-J])\W*", _NAMING.sub(" ", line))
    listed = re.search(r"^\W*[A-J]\W*\n\s*[^\n]*\Z", reply.text.strip()[-50:], re.MULTILINE)  # the end of a list
    return MarkedAnswer(label[1], "last-line") if label and reply.ended and not listed else None


def _label_line(submission: Submission, options: dict[str, str]) -> MarkedAnswer | None:
    """A label on a line of its own, with or without its option's text, beside an explanation.

    A reply that goes through the options has several such lines, and those do not count.
    """
    reply = reply_of(submission)
    lines = [line for line in (undress(line[:300]).lstrip("#> ") for line in reply.text.split("\n")) if line]
    alone = _lone_labels(lines, options)
    if len(alone) != 1:
        return None
    label, at = alone.popitem()
    if not reply.ended and (at == len(lines) - 1 or label in "A1"):  # it may be the start of a word, or of a list
        return None
    if lines[at + 1 :] and re.match(r"\W*(?:or|incorrect|wrong)\b", lines[at + 1], re.IGNORECASE):
        return None
    following = "\n".join(["", *lines[at + 1 :]])[:2000]
    if corrected := correction(following):
        return MarkedAnswer(corrected, "correction")
    if after_withdrawal(following, lambda subject: is_same_answer(subject, label, submission.problem)) is not None:
        return None
    return MarkedAnswer(label, "label-line")


def _lone_labels(lines: list[str], options: dict[str, str]) -> dict[str, int]:
    """The labels that fill a line and are no part of a list, each with the number of its first such line."""
    labelled = []
    for at, line in enumerate(lines):
        found = _LABELLED_LINE.fullmatch(line)
        if found and found[1].upper() in (options or "ABCDE"):
            labelled.append((at, found[1].upper(), _normalise(found[2])))
    alone: dict[str, int] = {}
    for index, (at, label, rest) in enumerate(labelled):
        if index > 0 and ord(labelled[index - 1][1]) == ord(label) - 1:
            continue  # it goes on with a list
        if index + 1 < len(labelled):
            _, next_label, next_rest = labelled[index + 1]
            next_is_plain = next_rest in ("", _normalise(options.get(next_label, "")))
            if ord(next_label) == ord(label) + 1 and (label in "A1" or next_is_plain):
                continue  # it opens a list
        option = _normalise(options.get(label, ""))
        explains = len(labelled) == 1 and at == 0 and option and rest.startswith(f"{option} ")  # "D. Neon is inert."
        if rest in ("", option) or (explains and not _REJECTS.search(rest)):
            alone.setdefault(label, at)
    return alone


def _is_labels(mark: MarkedAnswer) -> bool:
    """Whether a mark is written as one label or several, though they may name no one option."""
    text = undress(mark.text)
    return mark.rule != "bare" and bool(re.fullmatch(r"\(?[A-Z]\)?", text) or _SEVERAL_LABELS.fullmatch(text))


def _label(answer: str, options: dict[str, str]) -> str | None:
    """The option that an answer starts with the label of, or is the text of."""
    text = undress(answer)
    if text in options:
        return text
    normalised = _normalise(answer)
    same = [label for label, option in options.items() if _normalise(option) == normalised]
    same = same or [label for label, option in options.items() if _normalise(f"{label} {option}") == normalised]
    if len(same) == 1:
        return same[0]
    match = _LEADING_LABEL.match(text)
    if match is None or _SEVERAL_LABELS.fullmatch(text) or _lists_options(normalised, options):
        return None
    label = match[1].upper()
    if label.isalpha() and "1" in options:  # a model may letter options that are numbered
        label = str(ord(label) - ord("A") + 1)
    return label if label in options or not options else None


def _lists_options(normalised: str, options: dict[str, str]) -> bool:
    """Whether an answer is several options copied out, and no more: a hedge, however it starts."""
    copied = "|".join(rf"\(?{label.lower()}[.):] {re.escape(_normalise(option))}" for label, option in options.items())
    rest, count = re.subn(copied, " ", normalised) if options else (normalised, 0)
    return count > 1 and not set(re.findall(r"\w+", rest)) - {"or", "and"}


def _mentioned(answer: str, options: dict[str, str]) -> str | None:
    """The one label in a sentence. An "A" or "I" that opens a phrase is a word."""
    text = re.sub(r"\b[AI] (?!is\b|or\b|and\b|because\b)(?=[a-z])", "", undress(answer))
    text = re.sub(r"[\u0e00-\u0e7f\u3040-\u9fff]+", " ", text)  # scripts that leave no space around a label
    labels = {word for word in re.findall(r"(?<![\w'°.-])\w(?![\w'-]|\.\d)", text) if word in (options or "ABCDE")}
    return labels.pop() if len(labels) == 1 and not re.search(r"\bnot\b", text) else None
