"""Comparing runs that differ only in the wording of a prompt."""

import re
from pathlib import Path

from tests.support.commands import thinkfirst


def test_two_wordings_under_one_name_are_offered_and_neither_is_called_stale(lab):
    for wording in ("Be terse.", "Be kind."):
        Path("best.toml").write_text(f'plan_system = "{wording}"')
        lab.eval("--planner", "haiku,none", "--template", "best.toml", "--limit", 2)
    blocked = thinkfirst("stats", "--compare", "haiku", "none")
    assert blocked.status == 2 and "delete" not in blocked.err
    offered = re.findall(r"\d+ none", blocked.err)
    assert [thinkfirst("stats", "--compare", *each.split()).status for each in offered] == [0, 0]

    lab.eval("--planner", "haiku", "--limit", 2)
    assert "run 4: sums/solver/haiku " in thinkfirst("stats", "--compare", "haiku", "none").out
