"""A planner that lists a folder depends on which files are in it."""

from pathlib import Path

import pytest

from tests.support.lab import write_problems


@pytest.mark.parametrize("listing", ["os.listdir('prompts')", "(each.name for each in Path('prompts').iterdir())"])
def test_a_new_file_in_a_listed_folder_gives_new_plans_unless_the_planner_wrote_it(lab, listing):
    write_problems(2)
    for folder in ("prompts", "logs"):
        Path(folder).mkdir()
    Path("mine.py").write_text(
        "import os, uuid\nfrom pathlib import Path\ndef mine(problem):\n"
        "    os.listdir('logs'), os.listdir('.'), Path('logs', uuid.uuid4().hex).write_text('')\n"
        f"    return Path('prompts', max({listing})).read_text()\n"
    )
    found = []
    for name, text in (("a", "Begin"), ("a", "Begin"), ("b", "Start from 1 up")):
        Path("prompts", name).write_text(text)
        found.append((lab.eval("--planner", "mine.py:mine").json[0]["accuracy"], len(list(Path("logs").iterdir()))))
    assert found == [(0.5, 2), (0.5, 2), (1, 4)]
