"""Answers that are Python code: finding it in a reply, and judging it by the problem's tests."""

import ast
import builtins
import re
import sys
import textwrap
import warnings
from keyword import iskeyword

from agents.grading.answers import reply_of
from agents.grading.closing import after_withdrawal
from agents.grading.sandbox import Program, run_program
from agents.grading.verdict import GraderFault, Judgement, Submission

# A fenced block, closed or not: its language, and its code.
_FENCE = re.compile(
    r"""```[ ]?\{?(\w*) (?: (?:\}|(?:[ ]+\w+=|(?<=\w):)[^\n]*+)?[ ]*\n | [ ](?=(?:def|class|import)[ ]) )
        (.*?) (?:^[ \t]*```|```[ ]*$|\Z)""",
    re.DOTALL | re.MULTILINE | re.VERBOSE,
)
# What prompts and models put around code, in place of a fence.
_WRAPPING = r"(?:code|pre|python|solution|program)"
_MARKERS = re.compile(
    rf"""</?(?:reasoning|answer)>
      | ^[ ]?(?:<(?i:{_WRAPPING})(?:[ ][^>\n]*)?>)+ | (?:</(?i:{_WRAPPING})>)+[ ]*$ | <\|(?:begin|end)_of_solution\|>
      | ^[ ]?\[/?[A-Z][A-Z_ ]+\] (?:[ ]*$|[ ]?(?='?(?:def|class|import|from)[ ])) | \[/[A-Z]+\][ ]*$
      | ^\\(?:begin|end)\{{\w+\}}.*""",
    re.MULTILINE | re.VERBOSE,
)
# The end of a few-shot example. At the end of a line of code it may also be an index, or a list.
_DONE = re.compile(
    r"^[ ]?\[(?:DONE|END|[Dd]one)\]|^END (?:SOLUTION|CODE)\b"
    r"|(?<=[\w)\]'\"])(?<!\breturn)(?<!\bin)(?<!\belse)[ ]+\[DONE\][ ]*$",
    re.MULTILINE,
)
# A line that opens a function, a class, an import or a decorator.
_DEFINITION = re.compile(r"^(?:def |class |import \w|from [\w.]+ import |@\w)", re.MULTILINE)
_RETURN = re.compile(r"(?:^[ \t]*+|: )(?:return|yield)\b", re.MULTILINE)
# The modules of "import a, b", or the package of "from a.b import c".
_IMPORT = re.compile(r"^[ \t]*(?:import ([\w., ]+?) *(?:$|[#;])|from (\w+)[\w.]* import )", re.MULTILINE)
# Tests that assert at their top level, and so cannot pass by never being run.
_PLAINLY_RUN = re.compile(r"^(?:assert\b|check\()", re.MULTILINE)
# Outcomes that may be the fault of the tests, not of the solution.
_MAYBE_THE_TESTS = ("raised ModuleNotFoundError", "raised NameError", "raised SyntaxError")
_LANGUAGES = ("", "py", "py3", "python", "python3")
_REASONS = {"passed": None, "assertion": "wrong-answer", "timeout": "timeout"}
_TOP_LEVEL = re.compile(r"^(?:@.*\n)*+[^\s#)\]}]", re.MULTILINE)  # the start of a statement, with its decorators

warnings.filterwarnings("ignore", module="<reply>")  # Python's remarks on a model's code


def judge(submission: Submission) -> Judgement:
    """Run the reply's code against the tests. A failure counts only if the reference solution does not fail too."""
    code, rule, helpers = _code_of(submission)
    if not code.strip():
        return Judgement(None, "none", "no-answer")
    outcome = run_program(_program(submission, code, helpers, fenced=rule == "fence"))
    if outcome == "syntax" and _is_prose(code, rule):
        return Judgement(None, "none", "no-answer")
    if outcome not in ("passed", "syntax") and (failure := _reference_failure(submission)):
        raise GraderFault(f"The reference solution fails too ({failure}): the tests or this machine are at fault.")
    passed_unchecked = outcome == "passed" and not _PLAINLY_RUN.search(tests_of(submission))
    if (passed_unchecked or outcome in _MAYBE_THE_TESTS) and (fault := check_tests(submission)):
        raise GraderFault(f"This problem cannot be graded: {fault}.")
    return Judgement(code, f"{rule}+{outcome.replace(' ', '-')}", _REASONS.get(outcome, "code-error"))


def program_of(submission: Submission) -> str | None:
    """The code that the reply gives as its solution, without running it."""
    code, rule, _ = _code_of(submission)
    return None if _is_prose(code, rule) else code.rstrip() or None


def tests_of(submission: Submission) -> str:
    """The problem's tests, with the call of `check` that HumanEval's leave out. Empty if it has none."""
    tests = _given_tests(submission)
    if re.search(r"^def check\(\w", tests, re.MULTILINE) and not re.search(r"^check\(", tests, re.MULTILINE):
        if _entry_point(submission) == "check":  # the tests are about to take that name
            return f"_solution = check\n{tests}\ncheck(_solution)\n"
        return f"{tests}\ncheck({_entry_point(submission)})\n"
    return tests.strip()


def check_tests(submission: Submission) -> str | None:
    """Why the problem's tests cannot be trusted, found by running them; None if they can."""
    failure = _reference_failure(submission)
    if (failure or not submission.gold.strip()) and (module := _missing_module(submission)):
        return f"it imports {module}, and code is run with Python's standard library alone"
    if failure:
        return f"its reference solution fails its tests ({failure})"
    outcome = run_program(_program(submission, "pass", [], fenced=True))
    if outcome == "raised SyntaxError":
        return "its tests are not valid Python"
    return "its tests pass with no solution at all" if outcome == "passed" else None


def _missing_module(submission: Submission) -> str | None:
    """A module outside the standard library that the tests, or the problem's own code, import."""
    stub = submission.problem if re.search(r"^(?:def|class) \w", submission.problem, re.MULTILINE) else ""
    for listed, source in _IMPORT.findall(f"{_given_tests(submission)}\n{stub}"):
        for module in re.findall(r"(?:^|,) *(\w+)", listed or source):
            if module not in sys.stdlib_module_names and module != "solution":
                return str(module)
    return None


def _code_of(submission: Submission) -> tuple[str, str, list[str]]:
    """The reply's solution, the rule that found it, and its helpers."""
    reply = reply_of(submission, lambda text: bool(_RETURN.search(text)) and text.count("```") % 2 == 0)
    name = _entry_point(submission)
    return _find_code(_without_cut_off_end(reply.text, name, reply.ended), name)


def _without_cut_off_end(text: str, name: str, ended: bool) -> str:
    """A reply without a last statement that breaks off, such as half a rewrite, if a whole solution comes before."""
    starts = [found.start() for found in _TOP_LEVEL.finditer(text)]
    if not starts or "```" in text[starts[-1] :]:
        return text
    before, last = text[: starts[-1]], text[starts[-1] :]
    if not _defines(before, name):
        return text
    between = "\n" + "".join(before.split("```")[-2:-1])  # the words before the last fence
    if after_withdrawal(between[-2000:]) is not None:
        return text
    if not _parses(last):
        return before
    if not _defines(last, name):
        return text
    returns = _RETURN.search(last.rstrip().rpartition("\n")[2])
    return text if returns and (ended or last.endswith("\n")) else before


def _parses(code: str) -> bool:
    try:
        ast.parse(code, "<reply>")
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return True


def _is_prose(code: str, rule: str) -> bool:
    """Whether an unfenced reply shows no sign of being code."""
    return rule != "fence" and not (_DEFINITION.search(code) or _RETURN.search(code))


def _reference_failure(submission: Submission) -> str | None:
    """How the problem's own solution fails its tests; None if it passes, or there is none."""
    if not submission.gold.strip():
        return None
    code, rule, helpers = _find_code(submission.gold, _entry_point(submission))
    outcome = run_program(_program(submission, code, helpers, fenced=rule == "fence"))
    return None if outcome == "passed" else outcome


def _entry_point(submission: Submission) -> str:
    """The function under test: as the data names it, the last that the problem defines, or the first that is tested.

    It may be unknown.
    """
    defined = re.findall(r"^def (\w+)\(", submission.problem, re.MULTILINE)
    tests = _given_tests(submission)
    asserted = re.findall(r"^assert .*", tests, re.MULTILINE)
    called = re.findall(r"(?<![\w.])([A-Za-z_]\w*) ?\(", asserted[0][6:]) if asserted else []
    tested = [name for name in called if not (hasattr(builtins, name) or iskeyword(name) or _defines(tests, name))]
    return str(submission.fields.get("entry_point") or next(iter(defined[-1:] + tested), "")).strip()


def _given_tests(submission: Submission) -> str:
    given = submission.fields.get("test") or ""
    return "\n".join(map(str, given)) if isinstance(given, list) else str(given)


def _defines(code: str, name: str) -> bool:
    """Whether the code defines this name, or any function or class if the name is empty."""
    start = rf"(?:def|class) {re.escape(name)}\b|{re.escape(name)} ?= ?lambda\b" if name else r"(?:def|class) \w"
    return bool(re.search(rf"^[ \t]*(?:async )?(?:{start})", code, re.MULTILINE))


def _blocks(text: str) -> list[str]:
    """The fenced blocks of Python, closed or not, that hold more than a placeholder."""
    fenced = _FENCE.findall(text)
    return [code for language, code in fenced if language.lower() in _LANGUAGES and code.strip(" \n.")]


def _find_code(text: str, name: str) -> tuple[str, str, list[str]]:
    """The solution, the rule that found it, and the reply's other blocks of imports and helpers.

    The answer is searched before the reasoning, and in each the whole function is preferred to a body.
    """
    text = re.sub(r"^~~~(?=\w*$)", "```", text.replace("\r\n", "\n"), flags=re.MULTILINE)
    done = next((end.start() for end in _DONE.finditer(text) if text[: end.start()].strip()), None)
    parts = [_unquoted(part) for part in _MARKERS.split(text[:done]) if part.strip(" \n.")]
    others = [textwrap.dedent(code) for part in parts for code in _blocks(part) if not _defines(code, name)]
    helpers = [code for code in others if _DEFINITION.match(code.lstrip())]
    for part in reversed(parts):
        blocks = _blocks(part)
        if whole := [code for code in blocks if _defines(code, name)]:
            return textwrap.dedent(whole[-1]).strip("\n"), "fence", helpers
        # A base model continues the prompt, and may close a fence that it never opened.
        bare = part.split("```")[0].strip("\n")
        if _defines(bare, name):
            return _without_introduction(textwrap.dedent(bare)), "bare", helpers
        if bodies := [code for code in blocks if _RETURN.search(code)]:
            return bodies[-1].strip("\n"), "fence", []
        if _RETURN.search(bare):
            return bare, "bare", []
    blocks = [code for part in parts for code in _blocks(part)]
    if blocks:
        return blocks[-1].strip("\n"), "fence", []
    return parts[-1].strip("\n") if parts else "", "bare", []


def _unquoted(part: str) -> str:
    """Some few-shot prompts for MBPP show the code in quotes."""
    quoted = re.fullmatch(r"(['`])((?:def|class|import|from) .*)\1", part.strip(), re.DOTALL)
    return quoted[2] if quoted else part


def _without_introduction(code: str) -> str:
    """Unfenced code without the sentences before it."""
    first = re.search(rf"{_DEFINITION.pattern}|^\w+ ?= ?\S", code, re.MULTILINE)
    return code[first.start() :] if first else code


def _program(submission: Submission, code: str, helpers: list[str], *, fenced: bool) -> Program:
    """What the sandbox is to run: the problem's own code, the solution and the tests."""
    stubs = [block for _, block in _FENCE.findall(submission.problem)]
    stub = (stubs[-1] if stubs else submission.problem).rstrip()
    name = _entry_point(submission)
    # The problem's code runs first in any case: tests may call its helpers, and replies lean on its imports.
    context = [f"{stub}\n    pass" if stub.endswith(":") else stub, *helpers]
    if (name and _defines(code, name)) or not re.search(r"^def \w+\(", stub, re.MULTILINE):
        return Program([code], tests_of(submission), context, prose_follows=not fenced)
    # A body: as it stands, or unindented, or with only its first line's indent lost to a strip().
    bodies = [code] if code[:1].isspace() else [textwrap.indent(code, "    "), f"    {code}"]
    bodies.append(textwrap.indent(textwrap.dedent(code), "    "))
    readings = [f"{stub}\n{body}" for body in bodies]
    return Program(readings, tests_of(submission), prose_follows=not fenced and code[:1].isspace())
