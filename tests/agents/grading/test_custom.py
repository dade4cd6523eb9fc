import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

import agents
from agents.grading import GraderFault, check_grader, custom, grade
from store import InputError


def grader(source):
    Path("mine.py").write_text(source)
    return "mine.py:judge"


def default(kind, completion=r"\boxed{cat}", gold="cat", **fields):
    (verdict,) = grade(kind, completion, gold=gold, problem="Which animal?", fields=fields)
    return verdict


def test_a_function_gets_what_it_names_and_may_print():
    kind = grader(
        "def judge(answer, problem, fields):\n"
        "    print('checking')\n"
        "    return problem == 'Which animal?' and answer in fields['accepted']"
    )
    replies = [r"\boxed{cat}", r"\boxed{dog}", "Hm.\nHm."] * 4
    with ThreadPoolExecutor(4) as threads:
        verdicts = list(threads.map(lambda reply: default(kind, reply, None, accepted=["cat"]), replies))
    assert [verdict.reason for verdict in verdicts] == [None, "wrong-answer", "no-answer"] * 4


def test_other_names_are_the_completion_and_the_gold_and_an_edit_is_a_new_version():
    first = default(grader("def judge(text, wanted):\n    return wanted in text"))
    assert grade("mine.py:judge", "cat", gold=None, problem="", fields={}) == ()
    second = default(grader("def judge(text, wanted):\n    return {'score': 0.5, 'answer': 'half'}"))
    assert first.correct and first.version != second.version
    assert (second.correct, second.score, second.partial, second.answer) == (False, 0.0, 0.5, "half")


def test_a_function_that_raises_hangs_dies_or_returns_nonsense_is_a_fault_and_the_next_call_works(monkeypatch):
    kind = grader("import os, time\ndef judge(completion, gold):\n    return eval(gold)")
    for gold, message in (
        ("1 / 0", r"ZeroDivisionError.*line 3"),
        ("os._exit(0)", "died"),
        ("'yes'", "returned 'yes'"),
        ("None", "returned None"),
        ("float('nan')", "returned nan"),
    ):
        with pytest.raises(GraderFault, match=message):
            default(kind, gold=gold)
    with monkeypatch.context() as patch, pytest.raises(GraderFault, match=r"no result within 0\.2 s"):
        patch.setattr(custom, "WALL_LIMIT_S", 0.2)
        default(kind, gold="time.sleep(99)")
    assert default(kind, gold="True").correct


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "cannot be read"),
        ("def judge(:", "SyntaxError"),
        ("def other(completion): ...", "no function 'judge'"),
        ("def judge(a, b, c): ...", "must take `completion` or `answer`"),
    ],
)
def test_a_function_that_cannot_be_used_is_refused_up_front(source, message):
    with pytest.raises(InputError, match=message):
        check_grader(grader(source) if source else "mine.py:judge")


@pytest.mark.parametrize("ending", ["sys.exit()", "os.kill(os.getpid(), 9)"])
def test_no_worker_outlives_its_parent_and_the_users_modules_do_not_shadow_its_imports(ending):
    Path("json.py").write_text("raise ImportError('the wrong json')")
    kind = grader("import os\ndef judge(completion):\n    return {'correct': True, 'answer': os.getpid()}")
    script = (
        f"import os, sys; sys.path.insert(0, {str(Path(agents.__file__).parent.parent)!r});"
        "from agents.grading import grade;"
        f"print(grade({kind!r}, 'x', gold=None, problem='', fields={{}})[0].answer, flush=True); input(); {ending}"
    )
    with subprocess.Popen(
        [sys.executable, "-P", "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as parent:
        worker = psutil.Process(int(parent.stdout.readline()))
        parent.communicate(b"\n")
    for _ in range(300):
        if not psutil.wait_procs([worker], timeout=0.1)[1] or worker.status() == psutil.STATUS_ZOMBIE:
            return
    pytest.fail("the worker is still running")
