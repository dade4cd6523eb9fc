import subprocess
import sys
from pathlib import Path

import pytest
import typer.main

import cli
import store
from tests.support.commands import ROOT, imported_by, thinkfirst
from tests.support.stores import store_run

HEAVY = {
    "torch",
    "transformers",
    "anthropic",
    "openai",
    "langgraph",
    "scipy",
    "statsmodels",
    "matplotlib",
    "alembic",
    "numpy",
    "textual",
}


def test_help_and_browsing_import_no_heavy_library():
    store_run("runs.db", [1, 0])
    assert not imported_by("--help") & {*HEAVY, "sqlalchemy", "pydantic"}
    assert not imported_by("runs", "--db", str(Path("runs.db").resolve())) & HEAVY


def test_every_command_has_help_and_takes_db_and_json():
    commands = dict(typer.main.get_command(cli.app).commands)
    for group in ("plans", "train"):
        commands |= {f"{group} {name}": command for name, command in commands.pop(group).commands.items()}
    named = "solve eval runs traces show label stats report attention import export regrade bench doctor graph"
    named += " rename delete optimize"
    assert "--db" in {flag for parameter in commands.pop("browse").params for flag in parameter.opts}
    assert commands.pop("trust").help  # it opens no database, and has no result
    grouped = {"plans generate", "plans export", "plans import", "plans abandon", "train planner", "train executor"}
    assert set(commands) == {*named.split(), "serve", *grouped}
    for name, command in commands.items():
        assert {"--db", "--json"} <= {flag for parameter in command.params for flag in parameter.opts}, name
        assert thinkfirst(*name.split(), "--help").status == 0


def test_version_graph_and_completion(monkeypatch):
    assert thinkfirst("--version").out == f"thinkfirst {store.VERSION}\n"
    assert all(
        edge in thinkfirst("graph").out for edge in ("corrupt --> execute", "execute --> grade", "grade --> record")
    )
    variables = {"_THINKFIRST_COMPLETE": "complete_bash", "COMP_WORDS": "thinkfirst eval --pla", "COMP_CWORD": "2"}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    ran = subprocess.run([sys.executable, ROOT / "cli.py"], capture_output=True, text=True, check=False)
    assert "--planner" in ran.stdout.split()


def test_a_fault_of_ours_is_one_line_unless_debug_is_given(monkeypatch):
    monkeypatch.setattr("agents.experiments.prepare.drawings", lambda *_: 1 / 0)
    result = thinkfirst("graph")
    assert (result.status, len(result.err.splitlines())) == (1, 1)
    with pytest.raises(ZeroDivisionError):
        thinkfirst("graph", "--debug")


def test_doctor_names_each_gap_with_its_fix_and_never_a_key(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-very-secret")
    Path("stats.py").touch()
    result = thinkfirst("doctor", "--json")
    findings = {finding["subject"]: finding for finding in result.json}
    assert (findings["ANTHROPIC_API_KEY"]["ready"], findings["OPENROUTER_API_KEY"]["ready"]) == (True, False)
    assert "stats.py" in findings["Import names"]["detail"]
    assert {"cpu", "mini", "llada", "Code sandbox", "Database"} <= findings.keys()
    assert all(finding["fix"] for finding in findings.values() if not finding["ready"])
    assert "sk-very-secret" not in result.out + thinkfirst("doctor").out
    assert not Path("thinkfirst.db").exists()


@pytest.mark.parametrize(
    "arguments",
    [
        ("export", "--output", "~no-such-user/a.jsonl"),
        ("report", "--output", "~no-such-user/a.html"),
        ("import", "~no-such-user/a.jsonl", "--from", "table"),
        ("regrade", "--grader", "~no-such-user/g.py:grade"),
    ],
    ids=lambda arguments: arguments[0],
)
def test_the_home_of_an_unknown_user_is_an_ordinary_missing_folder(arguments):
    store_run("thinkfirst.db", [1, 0])
    result = thinkfirst(*arguments)
    assert (result.status, "no-such-user" in result.err) == (2, True), result.err
