"""The scoring of d1 (Zhao et al. 2025, arXiv:2504.12216), which is behind the paper's figures.

Its faults are kept on purpose, since they are part of the published numbers. It reads the raw text, special tokens
included. Where its patterns take quadratic time or it calls `eval`, we get the same result another way.
"""

import re

from agents.grading.arithmetic import evaluate
from agents.grading.numbers import parse_number
from agents.grading.puzzles import countdown_task, sudoku_puzzle
from agents.grading.verdict import Judgement, Submission

VERSION = "d1-837888f"  # the commit of github.com/dllm-reasoning/d1 that is matched

_MATH_REWRITES = (
    ("\n", ""),
    ("\\!", ""),
    ("\\\\", "\\"),
    ("tfrac", "frac"),
    ("dfrac", "frac"),
    *((dropped, "") for dropped in ("\\left", "\\right", "^{\\circ}", "^\\circ", "\\$")),
)


def judge_gsm8k(submission: Submission) -> Judgement:
    """The first number in the first box that has one, else the last number in the answer tag."""
    text = submission.completion
    boxes = (inside for inside, closed in re.findall(r"\\boxed\{([^}\n]*)(\}?)", text) if closed)
    value, rule = next((number for box in boxes if (number := _number(box, 0)) is not None), None), "box"
    if value is None:
        value, rule = _number(_tag(text) or "", -1), "tag"
    if value is None:
        return Judgement(None, "none", "no-answer")
    gold = parse_number(submission.gold)
    # d1 reads no minus sign in a gold, so that a negative one is never matched.
    return _judgement(repr(value), rule, gold is not None and 0 <= gold < 10**308 and value == float(gold))


def judge_math(submission: Submission) -> Judgement:
    """The last box, else the answer tag, compared with the gold as normalised strings."""
    answer, rule = _box(submission.completion)
    tag = _tag(submission.completion)
    if not answer and tag is not None:
        answer, rule = tag, "tag"
    if answer is None:
        return Judgement(None, "none", "no-answer")
    try:
        equal = _normalise(answer) == _normalise(submission.gold)
    except ValueError:
        equal = answer == submission.gold
    return _judgement(answer, rule, equal)


def judge_countdown(submission: Submission) -> Judgement:
    """The last box as Python arithmetic, within 1e-5 of the target."""
    task = countdown_task(submission)
    assert task is not None
    answer, rule = _box(submission.completion)
    if answer is None:
        tag = _tag(submission.completion)
        answer, rule = (submission.completion, "whole-text") if tag is None else (tag, "tag")
    answer = answer.replace("\\div", "/").replace("\\times", "*").replace("\\cdot", "*")
    if equation := re.search(r"(?<![0-9+\-*/() ])([0-9+\-*/() ]++)=[0-9. ]", answer):
        answer = equation[1].strip()
    used = sorted(int(digits) for digits in re.findall(r"\d{1,100}", answer))
    value = evaluate(answer, _python_number) if used == task[0] and _on_one_line(answer.strip()) else None
    return _judgement(answer, rule, value is not None and abs(value) < 10**300 and abs(value - task[1]) < 1e-5)


def judge_sudoku(submission: Submission) -> Judgement:
    """The share of empty cells that match the stored solution. Givens and rules are not checked."""
    text = submission.completion
    _, opened, after_tag = text.partition("<answer>")
    end = r"<\|eot_id\|>|<\|endoftext\|>"
    matches = (
        ("fence", re.search(r"```([\d\s]++)```", after_tag)),
        ("tag", re.match(rf"(.*?)(?:{end}|</answer>)", after_tag, re.DOTALL) if opened else None),
        ("after-tag", re.search(rf"</answer>\s*(.*?)(?:{end}|$)", text, re.DOTALL)),
        ("digits", re.search(r"(\d{16})\s*</answer>", text)),
        ("digits", re.search(r"\b(\d{16})\b", text)),
    )
    rule, found = next(((rule, match[1]) for rule, match in matches if match and match[1].strip()), ("none", ""))
    grid = re.sub(r"\s", "", found).ljust(16, "0")[:16] if found else ""
    empty = [cell for cell, given in enumerate(sudoku_puzzle(submission)) if given == "0"]
    right = sum(grid[cell : cell + 1] == submission.gold.strip()[cell] for cell in empty)
    share = right / len(empty) if empty else 1.0
    reason = None
    if share < 1:
        reason = "wrong-answer" if grid else "no-answer"
    return Judgement(grid, f"{rule}+cells", reason, partial=share, score=share)


def _judgement(answer: str, rule: str, correct: bool) -> Judgement:
    if correct:
        return Judgement(answer, rule)
    return Judgement(answer, rule, "no-answer" if rule == "whole-text" else "wrong-answer")


def _number(text: str, which: int) -> float | None:
    """The text as a number, or else its first number (`which` is 0) or its last (-1)."""
    try:
        return float(text)
    except ValueError:
        numbers = re.findall(r"-?\d+\.?\d*", text)
        return float(numbers[which]) if numbers else None


def _tag(text: str) -> str | None:
    inside, closed, _ = text.partition("<answer>")[2].partition("</answer>")
    return inside.strip() if closed else None


def _box(text: str) -> tuple[str | None, str]:
    """What the last box holds, and the rule. With no box, d1 takes the whole text."""
    if "\\boxed " in text:
        return text.rpartition("\\boxed ")[2].partition("$")[0], "box"
    start = text.rfind("\\boxed") if "\\boxed" in text else text.rfind("\\fbox")
    if start < 0:
        return text, "whole-text"
    depth = 0
    for brace in re.compile("[{}]").finditer(text, start):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0 and brace[0] == "}":
            span = text[start : brace.end()]
            return (span[len("\\boxed{") : -1] if span.startswith("\\boxed{") else span), "box"
    return None, "none"


def _normalise(text: str) -> str:
    """The MATH dataset's string normalisation. Raises ValueError wherever the original raises."""
    for old, new in _MATH_REWRITES:
        text = text.replace(old, new)
    if text.count("\\text{ ") > 1:
        raise ValueError(text)
    text = text.partition("\\text{ ")[0].replace("\\%", "").replace(" .", " 0.").replace("{.", "{0.")
    if text.startswith("."):
        text = "0" + text
    if text.count("=") == 1 and text.index("=") <= 2:
        text = text.partition("=")[2]
    first, *roots = text.split("\\sqrt")
    if not all(roots):
        raise ValueError(text)
    text = "\\sqrt".join([first, *(root if root[0] == "{" else f"{{{root[0]}}}{root[1:]}" for root in roots)])
    text = _brace_fractions(text.replace(" ", ""))
    if text == "0.5":
        return "\\frac{1}{2}"
    if text.count("/") == 1:
        top, bottom = map(int, text.split("/"))
        if text == f"{top}/{bottom}":
            return f"\\frac{{{top}}}{{{bottom}}}"
    return text


def _brace_fractions(text: str) -> str:
    r"""`\frac12` as `\frac{1}{2}`."""
    first, *pieces = text.split("\\frac")
    braced = [first]
    for piece in pieces:
        if not piece:
            raise ValueError(text)
        if piece[0] == "{":
            braced.append(piece)
        elif len(piece) == 1:
            return text
        else:
            braced.append(f"{{{piece[0]}}}" + (piece[1:] if piece[1] == "{" else f"{{{piece[1]}}}{piece[2:]}"))
    return "\\frac".join(braced)


def _python_number(literal: str) -> float:
    return float(literal) if "." in literal else int(literal, 0)  # base 0 refuses 07, as Python's syntax does


def _on_one_line(expression: str) -> bool:
    """Python allows a line break only inside brackets."""
    depth = 0
    for character in re.findall(r"[()\n]", expression):
        if character == "\n" and depth == 0:
            return False
        depth += {"(": 1, ")": -1}.get(character, 0)
    return True
