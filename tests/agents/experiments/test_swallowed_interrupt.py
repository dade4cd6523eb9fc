"""An interrupt stops a command even if the code that it landed in drops it."""

from pathlib import Path

from tests.support.commands import thinkfirst

SWALLOWING = """
import contextlib, signal

with contextlib.suppress(BaseException):
    signal.raise_signal(signal.SIGTERM)

def plan(problem):
    return "Add."
"""


def test_an_interrupt_that_an_import_swallows_still_stops_eval(lab):
    Path("planner.py").write_text(SWALLOWING)
    flags = ("eval", "--data", "sums.jsonl", "--limit", 1, "--executor", "solver")
    stopped = thinkfirst(*flags, "--planner", "planner.py:plan")
    assert stopped.status == 130
    assert "To resume" in stopped.err
    assert lab.server.requests == []
    assert thinkfirst(*flags, "--planner", "none").status == 0
