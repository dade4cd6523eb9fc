"""Answers that are Python code: finding it in a reply, and judging it by the problem's tests."""

import re
import textwrap
from dataclasses import replace

from agents.grading.answers import spoken_text
from agents.grading.sandbox import Program, run_program
from agents.grading.verdict import Attempt, Finding, GraderFault

_FENCE = re.compile(r"```[ ]?(\w*)[ ]*\n(.*?)(?:^[ \t]*```|```[ ]*$|</answer>|\Z)", re.DOTALL | re.MULTILINE)
_TAGS = re.compile(r"</?(?:reasoning|answer|think)>")
_DEFINITION = re.compile(r"^(?:def |class |import \w|from [\w.]+ import |@\w)", re.MULTILINE)
_REASONS = {"passed": None, "assertion": "wrong-answer", "timeout": "timeout"}


def judge(attempt: Attempt) -> Finding:
    """Run the reply's code against the tests. A failure counts only if the reference solution does not fail too."""
    code, rule, helpers = _find_code(spoken_text(attempt)[0], _entry_point(attempt))
    if not code.strip():
        return Finding(None, "none", "no-answer")
    outcome = run_program(_program(attempt, code, helpers, fenced=rule == "fence"))
    if outcome == "syntax" and rule != "fence" and not re.search(r"^[ \t]*(?:def|return) ", code, re.MULTILINE):
        return Finding(None, "none", "no-answer")
    if outcome not in ("passed", "syntax") and (failure := _reference_failure(attempt)):
        raise GraderFault(f"The reference solution fails too ({failure}): the tests or this machine are at fault.")
    return Finding(code, f"{rule}+{outcome.replace(' ', '-')}", _REASONS.get(outcome, "code-error"))


def tests_of(attempt: Attempt) -> str:
    """The problem's tests, with the call of `check` that HumanEval's leave out. Empty if it has none."""
    given = attempt.fields.get("test") or ""
    tests = "\n".join(map(str, given)) if isinstance(given, list) else str(given)
    if re.search(r"^def check\(\w", tests, re.MULTILINE) and not re.search(r"^check\(", tests, re.MULTILINE):
        return f"{tests}\ncheck({_entry_point(attempt)})\n"
    return tests.strip()


def check_tests(attempt: Attempt) -> str | None:
    """Why the problem's tests cannot be trusted, found by running them; None if they can."""
    if failure := _reference_failure(attempt):
        return f"its reference solution fails its tests ({failure})"
    outcome = run_program(_program(attempt, "pass", [], fenced=True))
    if outcome == "raised SyntaxError":
        return "its tests are not valid Python"
    return "its tests pass with no solution at all" if outcome == "passed" else None


def _reference_failure(attempt: Attempt) -> str | None:
    if not attempt.gold.strip():
        return None
    code, rule, helpers = _find_code(spoken_text(replace(attempt, completion=attempt.gold))[0], _entry_point(attempt))
    outcome = run_program(_program(attempt, code, helpers, fenced=rule == "fence"))
    return None if outcome == "passed" else outcome


def _entry_point(attempt: Attempt) -> str:
    """The function under test: as the data names it, else the last that the problem defines. It may be unknown."""
    defined = re.findall(r"^def (\w+)\(", attempt.problem, re.MULTILINE)
    return str(attempt.fields.get("entry_point") or (defined[-1] if defined else "")).strip()


def _defines(code: str, name: str) -> bool:
    start = rf"(?:def|class) {re.escape(name)}\b|{re.escape(name)} ?= ?lambda\b" if name else r"(?:def|class) \w"
    return bool(re.search(rf"^[ \t]*(?:async )?(?:{start})", code, re.MULTILINE))


def _find_code(text: str, name: str) -> tuple[str, str, list[str]]:
    """The solution, the rule that found it, and the reply's other blocks of imports and helpers."""
    text = text.replace("\r\n", "\n")
    blocks = [code for language, code in _FENCE.findall(text) if language.lower() in ("", "py", "python", "python3")]
    blocks = [code for code in blocks if code.strip(" \n.")]
    parts = [part for part in _TAGS.split(text) if part.strip(" \n.")]
    unfenced = [part for part in parts if "```" not in part]
    whole = [(code, "bare") for code in unfenced[-1:] if _defines(code, name)]
    whole += [(code, "fence") for code in blocks if _defines(code, name)]
    if whole:
        code, rule = whole[-1]
        helpers = [textwrap.dedent(other) for other in blocks if not _defines(other, name)]
        if rule == "bare" and (start := _DEFINITION.search(code := textwrap.dedent(code))):
            # Words may come before it; so may assignments, which belong to it.
            first = re.search(r"^\w+ ?= ?\S", code[: start.start()], re.MULTILINE) or start
            code = code[first.start() :]
        return (
            textwrap.dedent(code).strip("\n"),
            rule,
            [other for other in helpers if _DEFINITION.match(other.lstrip())],
        )
    if blocks:
        bodies = [code for code in blocks if re.search(r"\b(?:return|yield)\b", code)]
        return (bodies or blocks)[-1].strip("\n"), "fence", []
    # A base model continues the prompt, and may close a fence that it never opened.
    return (parts[-1].split("```")[0].strip("\n") if parts else ""), "bare", []


def _program(attempt: Attempt, code: str, helpers: list[str], *, fenced: bool) -> Program:
    stubs = [block for _, block in _FENCE.findall(attempt.problem)]
    stub = (stubs[-1] if stubs else attempt.problem).rstrip()
    name = _entry_point(attempt)
    # The problem's code runs first in any case: tests may call its helpers, and replies lean on its imports.
    context = [f"{stub}\n    pass" if stub.endswith(":") else stub, *helpers]
    if (name and _defines(code, name)) or not re.search(r"^def \w+\(", stub, re.MULTILINE):
        return Program([code], tests_of(attempt), context, prose_follows=not fenced)
    # A body: as it stands, or unindented, or with only its first line's indent lost to a strip().
    bodies = [code] if code[:1].isspace() else [textwrap.indent(code, "    "), f"    {code}"]
    bodies.append(textwrap.indent(textwrap.dedent(code), "    "))
    readings = [f"{stub}\n{body}" for body in bodies]
    return Program(readings, tests_of(attempt), prose_follows=not fenced and code[:1].isspace())
