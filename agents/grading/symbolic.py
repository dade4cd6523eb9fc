"""Answers in LaTeX. What plain comparison cannot settle goes to math-verify, in a worker that can be stopped."""

import re
from pathlib import Path

from agents.grading.answers import Marked, find_answer, unanswered, undress
from agents.grading.numbers import parse_number, same_number
from agents.grading.numeric import date_fault, reaches_number
from agents.grading.verdict import Finding, Submission
from agents.grading.workers import CHILDREN, OutOfTime, WorkerPool

CPU_LIMIT_S = 3.0
WALL_LIMIT_S = 60.0  # past which the machine is at fault, not the answer

_WORKERS = WorkerPool(Path(CHILDREN, "equality.py"), "equal", "math-verify")
_LAYOUT = re.compile(r"\\left(?![a-z])|\\right(?![a-z])|(?<!\\)\\[,;:! ]|\\q?quad|~")
_SIGNS = re.compile(r"\^\s?\{?\s?\\circ\s?\}?|°|\\degree|\\?[$€£]")
_TEXT_UNIT = re.compile(r"(?<=[\d}a-z]) ?(?:\\[, ] ?)?\\(?:text|mbox|mathrm)\{[ A-Za-z./]{2,}\}(?:\^\{?[23]\}?)?$")
_UNIT_WORD = r"(?:[A-Za-z]{3,}|[cmk]m|ft|in|[km]g|ml|sq|of)"
_WORD_UNIT = re.compile(rf"(?:(?<=[\d}}])|(?<=\\pi))(?: {_UNIT_WORD}\.?)+ ?(?:\^\{{?[23]\}}?)?$")
_NOT_A_UNIT = re.compile(r"\b(?:hundred|thousand|[a-z]+illion|pi|sqrt|squared|cubed|factorial|or|than|more|less)\b")
_BASE = re.compile(r"([0-9A-F]+)(?:_\{?(\d+)\}?)?")
_SYMBOLS = str.maketrans({"−": "-", "π": r"\pi ", "∞": r"\infty ", "×": r"\times ", "²": "^2", "³": "^3"})


def judge(submission: Submission) -> Finding:
    """Compare the marked answer with the gold: as text, then as numbers, then symbolically."""
    gold = _plain(submission.gold)
    several = parse_number(gold) is None and ("," in gold or r"\pm" in gold)
    mark = find_answer(submission, lambda mark: _is_answer(mark, gold), several=several)
    if mark is None:
        return unanswered(submission, lambda text: _reaches(text, gold, submission))
    try:
        how, equal = _compare(_plain(_formula(mark)), gold)
    except OutOfTime:
        return Finding(mark.text, f"{mark.rule}+symbolic", "timeout")
    return Finding(mark.text, f"{mark.rule}+{how}", None if equal else "wrong-answer")


def gold_fault(submission: Submission) -> str | None:
    """Why this gold cannot be graded against, if so."""
    unescaped = re.sub(r"\\.", "", submission.gold)
    if unescaped.count("{") != unescaped.count("}"):
        return "has unbalanced braces"
    if re.search(r"[\b\f]|\t(?:ext|imes|heta|frac|an)|\right|^(?:rac|ext)\{", submission.gold):
        return r"has lost a backslash (in JSON, write \\frac for \frac)"
    return date_fault(submission.gold)


def _is_answer(mark: Marked, gold: str) -> bool:
    """A whole reply counts as its answer only where it is a formula, not a sentence."""
    if mark.rule not in ("bare", "after-reasoning") or _squeeze(_plain(mark.text)) == _squeeze(gold):
        return True
    text = _plain(mark.text if mark.rule == "bare" else _formula(mark))
    return not re.search(r"(?<![\\A-Za-z{])[A-Za-z]{3,}", text)


def _formula(mark: Marked) -> str:
    """Outside a box, a sentence gives its answer as its last formula, or as the number that it ends on."""
    if "box" in mark.rule or not re.search(r"(?<![\\A-Za-z])[A-Za-z]{2,} +(?:is|are|[A-Za-z]{3,})\b", mark.text):
        return mark.text
    formulas = re.findall(r"(?<!\\)\$+([^$]+)\$|\\[(\[](.+?)\\[)\]]|(?:\bis|\bare|=):? ([^$\\\n=]+)$", mark.text, re.S)
    return "".join(formulas[-1]) if formulas else mark.text


def _plain(latex: str) -> str:
    """LaTeX without what does not change its value: layout, currency, degrees and a closing unit."""
    text = " ".join(latex.translate(_SYMBOLS).split()).removesuffix(".").strip("$ ")
    text = re.sub(r"(?<=\d)(?:,\\! ?|\{,\}|\\,)(?=\d{3})", "", text)
    if r"\text" not in (unitless := _TEXT_UNIT.sub(_drop_unit, text)):
        text = unitless
    text = _WORD_UNIT.sub(_drop_unit, undress(_SIGNS.sub("", _LAYOUT.sub(" ", text)))).removeprefix(r"\approx")
    text = re.sub(r"√\s?(\d+|[a-z])", r"\\sqrt{\1}", re.sub(r"\\[dt]frac", r"\\frac", text))
    return re.sub(r",? (?:and|or) ", ", ", text).strip()


def _drop_unit(unit: re.Match[str]) -> str:
    return unit[0] if _NOT_A_UNIT.search(unit[0]) else ""


def _variables(text: str) -> set[str]:
    return set(re.findall(r"(?<![\\A-Za-z])[A-Za-z](?![A-Za-z])", text))


def _squeeze(text: str) -> str:
    """For comparing as text. Spaces count only between digits, and case only in formulas."""
    text = re.sub(r"(?<!\d) | (?!\d)", "", text)
    text = re.sub(r"^\(([A-Za-z])\)[A-Za-z]*$", r"\1", text)  # an option: "(C)" or "(C) plane"
    return text.casefold() if text.isalpha() and len(text) > 2 else text


def _compare(answer: str, gold: str) -> tuple[str, bool]:
    if _squeeze(answer) == _squeeze(gold):
        return "text", True
    given, wanted = _BASE.fullmatch(answer), _BASE.fullmatch(gold)
    if given and wanted and (given[2] or wanted[2]):  # the problem names the base, so an answer may leave it out
        return "base", given[1] == wanted[1] and given[2] in (None, wanted[2])
    value, target = parse_number(answer), parse_number(gold)
    if value is not None and target is not None:
        if ("%" in answer) != ("%" in gold) and target == (value / 100 if "%" in answer else value * 100):
            return "percent", True
        how = same_number(value, target, answer, gold)
        return how or "number", how is not None
    if re.fullmatch(r"[A-Za-z ]{4,}", gold):  # a word is not a product of letters, equal to its anagrams
        return "text", False
    recased = _variables(gold) ^ _variables(answer)
    if len(_squeeze(gold)) > 1 and any(letter.swapcase() in recased for letter in recased):
        return "text", False  # math-verify takes R and r for one variable
    # math-verify reads "1,250" as a list or a number by its own lights, so a known number is handed over as such.
    answer, gold = (
        text if known is None else text.replace(",", "") for text, known in ((answer, value), (gold, target))
    )
    return "symbolic", _WORKERS.call({"gold": gold, "answer": answer}, WALL_LIMIT_S, CPU_LIMIT_S) is True


def _reaches(text: str, gold: str, submission: Submission) -> bool:
    if parse_number(submission.gold) is not None:
        return reaches_number(text, submission)
    closing = re.sub(r"\\[dt]frac", r"\\frac", _LAYOUT.sub("", text[-500:]))
    return bool(re.search(rf"(?<![\w\\]){' ?'.join(map(re.escape, gold.replace(' ', '')))}(?!\w)", closing))
