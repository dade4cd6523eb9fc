"""Runs the docs' examples that need no key, download or GPU: the code blocks marked `offline`."""

import re
import shlex
from pathlib import Path

import pytest

import agents
from tests.support.commands import ROOT, thinkfirst
from tests.support.lab import sql

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```([\w ]*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
LIMIT = re.compile(r"(?<=--limit )\d+|(?<=limit = )\d+")
MOST_PROBLEMS = 12  # a reader's sample is sized to show an effect, and a test's only to run


def examples(page):
    text = LIMIT.sub(lambda limit: str(min(int(limit[0]), MOST_PROBLEMS)), page.read_text())
    return [(mark.split()[0], block) for mark, block in BLOCK.findall(text) if mark.endswith(" offline")]


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_the_examples_run(page):
    names = {}
    for kind, text in examples(page):
        if file := re.match(r"# (\S+\.(?:toml|py))\n", text):
            Path(file[1]).write_text(text)
        elif kind == "python":
            exec(compile(text, str(page), "exec"), names)
        elif kind == "sql":
            agents.solve("Mia has 3 pens.", executor="mini", answer=3)
            assert sql(text)
        elif kind == "sh":
            for line in text.replace("\\\n", " ").splitlines():
                program, *arguments = shlex.split(line, comments=True)
                result = thinkfirst(*arguments)
                assert (program, result.status) == ("thinkfirst", 0), f"{line}\n{result.err}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)(?:#([^)]+))?\)", BLOCK.sub("", page.read_text())):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.+)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings], anchor
