"""A planner's stored plans are reused only while everything that it read is unchanged."""

from pathlib import Path

import pytest

from agents.code_inputs import Inputs
from tests.support.lab import write_problems

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
BAD, GOOD = "Begin from 1 up", "Start from 1 up"  # the solver gets problem 1 right only with the second
PLANNER = """
import os, threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

POOL = ThreadPoolExecutor(1)

def in_thread(function):
    results = []
    thread = threading.Thread(target=lambda: results.append(function()))
    thread.start()
    thread.join()
    return results[0]

def mine(problem):
    with open('calls', 'a') as log:
        log.write('.')
    return {}
"""


@pytest.fixture(autouse=True)
def home(lab, monkeypatch, tmp_path):
    write_problems(2)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))


def write(file, text):
    path = Path(file).expanduser()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def accuracy_and_calls(lab):
    (run,) = lab.eval("--planner", "mine.py:mine").json
    return run["accuracy"], len(Path("calls").read_text())


@pytest.mark.parametrize(
    ("file", "expression"),
    [
        ("prompt.txt", "POOL.submit(Path('prompt.txt').read_text).result()"),
        ("prompt.txt", "in_thread(Path('prompt.txt').read_text)"),
        (".prompts/answer_key.txt", "open('.prompts/answer_key.txt').read()"),
        ("~/.config/mine/plan.txt", "Path('~/.config/mine/plan.txt').expanduser().read_text()"),
    ],
)
def test_an_edit_is_seen_in_any_thread_and_under_a_hidden_folder(lab, file, expression):
    write("mine.py", PLANNER.format(expression))
    write(file, BAD)
    assert accuracy_and_calls(lab) == (0.5, 2)
    assert accuracy_and_calls(lab) == (0.5, 2)
    write(file, GOOD)
    assert accuracy_and_calls(lab) == (1, 4)


@pytest.mark.parametrize("test", ["os.path.exists('flag')", "Path(__file__).with_name('flag').is_file()"])
def test_a_file_that_is_only_looked_for_counts_by_whether_it_exists(lab, test):
    write("mine.py", PLANNER.format(f"{GOOD!r} if {test} else {BAD!r}"))
    assert accuracy_and_calls(lab) == (0.5, 2)
    write("flag", "one")
    assert accuracy_and_calls(lab) == (1, 4)
    write("flag", "another")
    assert accuracy_and_calls(lab) == (1, 4)
    Path("flag").unlink()
    assert accuracy_and_calls(lab) == (0.5, 4)


def test_a_folder_that_the_planner_looks_for_and_makes_is_no_input(lab):
    write("mine.py", PLANNER.format(f"(os.path.isdir('logs') or os.makedirs('logs', exist_ok=True), {GOOD!r})[1]"))
    assert accuracy_and_calls(lab) == (1, 2)
    assert accuracy_and_calls(lab) == (1, 2)


@pytest.mark.parametrize(
    ("file", "by_user"),
    [
        (".env", True),
        (".secrets/openai", True),
        (".mine/api-key.txt", True),
        ("~/.aws/config", False),
        (".git/HEAD", False),
    ],
)
def test_secrets_and_the_hidden_files_of_libraries_are_no_inputs(file, by_user):
    write(file, "text")
    inputs = Inputs(Path("mine.py").absolute())
    inputs.note(Path(file).expanduser(), by_user=by_user)
    assert inputs.read == {}


def test_a_new_env_file_buys_no_plan_again():
    inputs = Inputs(Path("mine.py").absolute())
    inputs.note_existence(Path(".env"))
    write(".env", "KEY=1")
    assert inputs.changed() == []
