"""A run whose graph chose its solutions under another grader shows no figure until `eval` has chosen again."""

from pathlib import Path

import pytest

from tests.support.commands import thinkfirst
from tests.support.lab import sql, write_problems

MEMBERS = """
[grid]
planner = "none"
[graphs.vote]
members = [{ gen_length = 500 }, { gen_length = 501 }, { gen_length = 501 }]
"""


def statuses():
    return sql("SELECT DISTINCT status FROM trace")


@pytest.mark.parametrize(
    "flags",
    [("--graph", "cascade"), ("study.toml", "--graph", "vote", "--planner", "none")],
    ids=["cascade", "members"],
)
def test_old_choices_are_not_scored_by_a_new_grader(lab, flags):
    write_problems(2)
    Path("study.toml").write_text(MEMBERS)
    lab.eval(*flags, "--grader", "exact")
    assert thinkfirst("regrade", "--json").json["graded"] == 2  # the same grader takes nothing away

    for command in (("regrade", "--grader", "numeric"), ("regrade",)):
        regraded = thinkfirst(*command, "--json")
        assert "Repeat its eval" in regraded.err
        assert regraded.json["graded"] == 0
        assert not sql("SELECT * FROM verdict")
        assert thinkfirst("runs", "--json").json[0]["accuracy"] is None

    assert lab.new_calls(*flags, "--grader", "numeric") == (0, 0)
    assert statuses() == [("ok",)]
    assert thinkfirst("regrade", "--json").json["graded"] == 2
