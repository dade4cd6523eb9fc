"""Programs that are judged by their output, by LiveCodeBench's rules."""

import tracemalloc

import pytest

from agents.grading import grade, kinds, sandbox_status, stdio

SUMS = [("1 2\n", "3\n"), ("10 20\n", "30\n")]


@pytest.fixture(autouse=True)
def _sandboxed():
    works, detail = sandbox_status()
    if not works:
        pytest.skip(detail)


def verdicts(reply, pairs=SUMS, function=None):
    fields = {"test": [{"input": given, "output": expected} for given, expected in pairs], "entry_point": function}
    return grade("stdio", reply, gold=None, problem="", fields=fields)


def outcome(code, pairs=SUMS, function=None):
    (verdict,) = verdicts(f"```python\n{code}\n```", pairs, function)
    assert verdict.correct == (verdict.rule == "fence+passed")
    return verdict.rule.removeprefix("fence+")


@pytest.mark.parametrize(
    ("printed", "expected", "same"),
    [
        ("\n a b \r\nc\n\n", "a b\nc", True),
        ("1.50  2e1", "1.5 20", True),
        ("a  b", "a b", False),
        ("1\n\n2", "1\n2", False),
        ("1 2", "1\n2", False),
        ("1 2 3", "1 2", False),
        ("0.3333333", "0.33333333", False),
        ("50000000000000000", "50000000000000001", False),
        ("YES", "Yes", False),
        ("sNaN", "1", False),
    ],
)
def test_lines_are_equal_as_text_or_as_exact_numbers(printed, expected, same):
    assert stdio.same_output(printed, expected) == same


@pytest.mark.parametrize(
    "code",
    [
        "print(sum(map(int, input().split())))",
        "print(sum(map(int, open(0).read().split())))",
        "import os\nprint(sum(map(int, os.read(0, os.fstat(0).st_size).split())))",
        "sys.stdout.buffer.write(b'%d' % sum(map(int, stdin.buffer.readline().split())))\nsys.exit(1)",
        "out = open(1, 'w')\nout.write(str(sum(map(int, input().split()))))",
        "print(reduce(add, map(int, findall(r'\\d+', input()))) * pow(3, 2, 8))\nquit()",
        "n = 0\ndef f(x):\n    global n\n    n += int(x)\nif __name__ == '__main__':\n    [*map(f, input().split())]\n"
        "    print(n)",
        "n = 0\ndef f(x):\n    nonlocal n\n    n += int(x)\n[*map(f, input().split())]\nprint(n)\nreturn",
        "import threading, time\ndef main():\n    time.sleep(0.05)\n    print(sum(map(int, input().split())))\n"
        "threading.stack_size(1 << 28)\nthreading.Thread(target=main).start()",
        "f = lambda n: n and f(n - 1)\nprint(f(40000) + sum(map(int, input().split())), file=stdout)\nstr(10**9000)",
        "print(sum(map(int, input().split())) * eval('g' + 'cd(2, 3)'))",
        "out = open(1, 'w')\ndef main():\n    print(sum(map(int, input().split())), file=out)\n    exit()\nmain()",
        "import atexit\natexit.register(print, sum(map(int, input().split())))",
        "print(sum(map(int, input().split())))\nsys.stdout.close()",
        "class Late:\n    def __del__(self): print(n)\nlate, n = Late(), sum(map(int, input().split()))",
        "import numpy as np\nprint(np.array(input().split(), int).sum())\nprint('a note', file=sys.stderr)",
    ],
)
def test_a_script_has_real_streams_and_the_official_imports(code):
    assert outcome(code) == "passed"


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("print(3)", "wrong-output"),
        ("print(", "syntax"),
        ("print(sum(map(int, input().split())))\ninput()", "raised-EOFError"),
        ("import os\nos.fork()", "raised-PermissionError"),
        ("import pytest", "raised-ModuleNotFoundError"),
        ("while True: print('x' * 10**6)", "raised-OSError"),
        ("bytearray(2**33)", "raised-MemoryError"),
        ("import os\nos.abort()", "crashed"),
        ("import os\nos.write(sys.modules['grader']._CHANNEL, b'passed\\n')", "crashed"),
    ],
)
def test_each_failure_is_named(code, expected):
    assert outcome(code) == expected


@pytest.mark.parametrize("function", [None, "f"])
def test_the_time_limit_is_for_each_test(monkeypatch, function):
    monkeypatch.setattr(stdio, "CPU_LIMIT_S", 0.2)
    code = (
        "import time\ndef f(s):\n    end = time.process_time() + s\n    while time.process_time() < end: pass\n"
        "    return 1\nif __name__ == '__main__': print(f(float(input())))"
    )
    assert outcome(code, [("0.08", "1")] * 3, function) == "passed"
    assert outcome(code, [("0", "1"), ("9", "1")], function) == "timeout"


def test_a_sleeping_program_is_stopped(monkeypatch):
    monkeypatch.setattr(stdio, "WALL_LIMIT_S", 0.2)
    assert outcome("import time\ntime.sleep(60)") == "timeout"


@pytest.mark.parametrize(
    ("returned", "expected", "passes"),
    [
        ("(a, b)", '[1, "x"]', True),
        ("[(a, b)]", '[[1, "x"]]', False),
        ("deque([a])", "[1]", False),
        ("a / 1", "1", True),
        ("a == 1", "true", True),
        ("str(a)", "1", False),
        ("0.1 + 0.2", "0.3", False),
        ("Counter(b)", '{"x": 1}', True),
        ("{a: a}", '{"1": 1}', False),
        ("print(5)", "5", False),
        ("__import__('numpy').int64(a)", "1", True),
    ],
)
def test_a_method_is_judged_by_plain_equality(returned, expected, passes):
    code = f"class Solution:\n    def f(self, a: int, b: Optional[str]):\n        return {returned}"
    assert outcome(code, [('1\n"x"', expected)], "f") == ("passed" if passes else "wrong-output")


def test_one_solution_object_serves_all_tests_and_may_not_exit():
    counting = "class Solution:\n    n = 0\n    def f(self, a):\n        self.n += a\n        return self.n"
    assert outcome(counting, [("1", "1"), ("2", "3")], "f") == "passed"
    assert outcome("def f(a): exit()", [("1", "null")], "f") == "exited"
    assert outcome(counting, [("1", "1")], "g") == "raised-AttributeError"


def test_nothing_that_reaches_the_sandbox_holds_an_expected_output(monkeypatch):
    sent = []
    ask, rewrite = stdio._Runner.ask, stdio._rewrite
    monkeypatch.setattr(stdio._Runner, "ask", lambda self, text, wall_s: sent.append(text) or ask(self, text, wall_s))
    monkeypatch.setattr(stdio, "_rewrite", lambda file, content: sent.append(content) or rewrite(file, content))
    assert outcome("print(input()[::-1])", [("terces", "secret")]) == "passed"
    assert b"terces" in b"".join(sent)
    assert b"secret" not in b"".join(sent)


def test_the_sandbox_shows_no_folder_of_usr_in_which_an_application_keeps_its_data():
    folders = ["/usr/src", "/usr/local/src", "/usr/local/share", "/usr/share/doc"]
    code = f"import os, decimal, hashlib, numpy\nprint([each for each in {folders} if os.path.exists(each)])"
    assert outcome(code, [("", "[]")]) == "passed"


@pytest.mark.parametrize("gap", ["\n", " "])
def test_comparing_takes_little_more_memory_than_the_outputs(gap):
    expected = f"10{gap}" * 200_000
    printed = "11" + expected[2:]
    tracemalloc.start()
    same = stdio.same_output(printed, expected)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert not same and peak < 5 * len(expected)


@pytest.mark.parametrize("item", ["1000", "[1000, 2]", '"ab"'])
def test_a_long_wrong_result_is_judged_in_less_memory_than_its_text(item):
    expected = f"[{', '.join([item] * 200_000)}]"
    returned = expected.replace(item, "7", 1)
    tracemalloc.start()
    same = stdio._same_result(returned, expected)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert not same and peak < len(expected)


def test_long_results_are_compared_by_the_rule_of_short_ones(monkeypatch):
    texts = ["[1, 2]", " [1.0,2]\n", "[true, 2]", "[[1], 2]", "[[1, 2]]", "[12]", "[1, 2, null]", "[]", "[[], []]"]
    texts += ['["a, ]"]', '["a,]"]', '["\\u0061,]"]', '[{"a": 1, "b": [2]}]', '[{"b":[2],"a":1}]', "1", "null"]
    pairs = [(returned, expected) for returned in [*texts, "", "[1, 2", "[1 2]", "oops"] for expected in texts]
    short = [stdio._same_result(*pair) for pair in pairs]
    monkeypatch.setattr(stdio, "_WHOLE_JSON_LENGTH", 0)
    assert [stdio._same_result(*pair) for pair in pairs] == short
    with pytest.raises(stdio.GraderFault, match="must be JSON"):
        stdio._same_result('[1, "a"]', "[1, 'a']")


def test_a_result_far_longer_than_the_expected_one_is_wrong_unparsed(monkeypatch):
    parsed = []
    monkeypatch.setattr(stdio, "_whole_number", lambda digits: parsed.append(digits) or int(digits))
    code = "def solve(n): return [0] * n"
    assert outcome(code, [("10000", "[7]")], "solve") == "wrong-output" and parsed == ["7"]


def test_the_last_whole_block_after_the_thinking_counts():
    right = "```python\nprint(sum(map(int, input().split())))\n```"
    assert verdicts(f"```\nprint(0)\n```\nBetter:\n<answer>\n{right}\n</answer>")[0].correct
    for reply in (f"<think>\n{right}\n</think>I give up.", right.removesuffix("```"), "print(3)"):
        assert verdicts(reply)[0].reason == "no-answer"


def test_nothing_is_graded_without_tests_or_a_sandbox(monkeypatch):
    assert verdicts("```\nprint(3)\n```", pairs=[]) == ()
    monkeypatch.setattr(kinds, "sandbox_status", lambda: (False, "There is no sandbox."))
    assert verdicts("```\nprint(3)\n```") == ()
