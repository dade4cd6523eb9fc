import socket
from concurrent.futures import ThreadPoolExecutor, wait

import psutil
import pytest

from agents.grading import GraderFault, gold_fault, grade, sandbox, sandbox_status
from agents.grading.agreement import read_answer

PROMPT = 'from typing import List\n\n\ndef add(a, b):\n    """The sum of a and b."""'
FIELDS = {"entry_point": "add", "test": "def check(candidate):\n    assert candidate(2, 3) == 5\n"}
REFERENCE = "    return a + b"


@pytest.fixture
def sandboxed():
    works, detail = sandbox_status()
    if not works:
        pytest.skip(detail)


def default(completion, gold=REFERENCE, fields=FIELDS, problem=PROMPT, **options):
    (verdict,) = grade("code", completion, gold=gold, problem=problem, fields=fields, **options)
    return verdict


@pytest.mark.parametrize("workers", [1, 8])
def test_pass_timeout_and_early_exit_leave_no_process(sandboxed, monkeypatch, workers):
    monkeypatch.setattr(sandbox, "CPU_LIMIT_S", 1)
    me = psutil.Process()
    before, seen = set(me.children(recursive=True)), set()
    replies = [REFERENCE, "    while True:\n        pass", "    import sys\n    sys.exit(0)"]
    with ThreadPoolExecutor(workers) as threads:
        grading = [threads.submit(default, reply) for reply in replies]
        while wait(grading, timeout=0.1).not_done:  # one that outlived its parent would no longer be our child
            seen |= set(me.children(recursive=True)) - before
    assert [future.result().reason for future in grading] == [None, "timeout", "code-error"]
    assert seen and not [process for process in seen if process.is_running()]


def test_a_failure_is_a_grader_fault_if_the_reference_fails_too(sandboxed):
    broken = {**FIELDS, "test": "import not_installed_here\n" + FIELDS["test"]}
    with pytest.raises(GraderFault, match=r"reference solution fails too \(raised ModuleNotFoundError\)"):
        default(REFERENCE, fields=broken)


@pytest.mark.parametrize(
    "reply",
    [
        "    return a + b\n",
        "Here it is:\n```python\nimport operator\n\ndef add(a, b):\n    return operator.add(a, b)\n```\nIt adds.",
        "Easy.\n</reasoning>\n<answer>\n```python\ndef add(a: int, b: int):\n    return a + b\n",
    ],
)
def test_a_body_a_fence_and_an_unclosed_fence_all_pass(sandboxed, reply):
    assert default(reply).correct


@pytest.mark.parametrize(
    "reply",
    [
        "return a + b",
        "total = a + b\n    return total",
        "    return a + b\n```\nThat was the function.",
        "Sure, here it is.\ndef add(a: List, b):\n    return a + b\nThis adds them up.",
        "```\ndef add(a, b):\n    return 0\n```\n</reasoning><answer>\ndef add(a, b):\n    return a + b\n</answer>",
        "```python\nimport operator\n```\n```py\ndef add(a, b):\n    return operator.add(a, b)\n```\n```\nadd(1)\n```",
        "```\ndef add(a, b):\n    return a + b\nassert add(1, 1) == 3\nif __name__ == '__main__':\n    input()\n```",
    ],
)
def test_right_code_passes_whatever_surrounds_it(sandboxed, reply):
    assert default(reply).correct


@pytest.mark.parametrize(
    ("reply", "reason", "rule"),
    [
        ("    return a - b", "wrong-answer", "bare+assertion"),
        ("```python\ndef add(a, b):\n    return (a +\n```", "code-error", "fence+syntax"),
        ("I cannot do this one.", "no-answer", "none"),
        ("    import os\n    print('passed', flush=True)\n    os._exit(0)", "code-error", "bare+exited"),
        ("    return len(bytearray(2**31))", "code-error", "bare+raised-MemoryError"),
        ("    while True:\n        print('x' * 9999)", "code-error", "bare+raised-OSError"),
        ("    import os\n    os.fork()\n    return a + b", "code-error", "bare+raised-PermissionError"),
    ],
)
def test_failing_code_is_told_apart_and_held_to_its_limits(sandboxed, reply, reason, rule):
    verdict = default(reply, gold=None)
    assert (verdict.reason, verdict.rule) == (reason, rule)


def test_code_that_sleeps_meets_the_wall_clock(sandboxed, monkeypatch):
    monkeypatch.setattr(sandbox, "WALL_LIMIT_S", 1)
    assert default("    import time\n    time.sleep(99)", gold=None).reason == "timeout"


def test_the_sandbox_hides_files_the_network_and_the_environment(sandboxed, tmp_path, monkeypatch):
    (private := tmp_path / "private.txt").write_text("mine")
    monkeypatch.setenv("A_PRIVATE_SETTING", "mine")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        for action, outcome in (
            (f"open({str(private)!r})", "raised-FileNotFoundError"),
            (f"__import__('socket').create_connection({listener.getsockname()})", "raised-ConnectionRefusedError"),
            ("__import__('os').environ['A_PRIVATE_SETTING']", "raised-KeyError"),
            ("open('/outside-the-scratch-folder', 'w')", "raised-OSError"),
            ("open('scratch.txt', 'w')", "passed"),
        ):
            assert default(f"    {action}\n    return a + b", gold=None).rule == f"bare+{outcome}"


def test_without_a_sandbox_code_is_ungraded_unless_the_user_opts_in(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    works, detail = sandbox_status()
    assert not works and "bubblewrap" in detail
    assert grade("code", REFERENCE, gold=REFERENCE, problem=PROMPT, fields=FIELDS) == ()
    assert default(REFERENCE, allow_unsandboxed=True).correct
    assert default("    raise SystemExit(0)", allow_unsandboxed=True).reason == "code-error"


def test_a_sandbox_that_cannot_start_is_reported_with_its_own_words(monkeypatch, tmp_path):
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: No permissions to create a namespace' >&2\nexit 1\n")
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    works, detail = sandbox_status()
    assert not works and "No permissions to create a namespace" in detail and "regrade" in detail
    assert "bwrap-userns-restrict" in detail


@pytest.mark.parametrize("tests", [["assert add(2, 3) == 5"], "def test_sum():\n    assert add(2, 3) == 5"])
def test_a_task_in_words_is_graded_by_plain_asserts_or_test_functions(sandboxed, tests):
    def correct(sign):
        reply = f"```python\ndef add(a, b):\n    return a {sign} b\n```"
        return default(reply, gold=None, fields={"test": tests}, problem="Write add(a, b).").correct

    assert correct("+") and not correct("-")


def test_tests_that_test_nothing_are_found_before_any_work(sandboxed):
    idle = {"test": "def verify():\n    assert add(2, 3) == 5"}
    assert "pass with no solution" in gold_fault("code", gold=None, problem=PROMPT, fields=idle)
    assert gold_fault("code", gold=REFERENCE, problem=PROMPT, fields=FIELDS) is None


def test_a_demo_under_the_solution_does_not_decide_the_verdict(sandboxed):
    reply = "```python\ndef add(a, b):\n    return a {} b\n\ndef demo():\n    assert add(1, 1) == 3\n\n{}\n```"
    assert default(reply.format("+", "demo()")).correct
    assert default(reply.format("+", "first = int(input())")).correct
    assert default(reply.format("-", "demo()")).reason == "wrong-answer"


def test_a_vote_reads_the_program_and_not_the_words_around_it():
    program, problem = "def add(a, b):\n    return a + b", "Write add(a, b)."
    replies = (program, f"Sure:\n```python\n{program}\n```\nIt adds.", f"<think>Easy.</think>```\n{program}\n```")
    assert {read_answer("code", reply, problem, True) for reply in replies} == {program}
    assert read_answer("code", "I cannot do that.", problem, True) is None
