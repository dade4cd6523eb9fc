import json
from dataclasses import replace
from pathlib import Path

import pytest

from agents.importers.exports import read_runs
from store.database import Database
from store.generations import add_generation, find_generation
from store.plans import PlanSlot, StoredPlan, add_plan, imported_plans
from store.records import Attention, Generation, Label, NewTrace
from store.writing import add_attention, add_label, update_run
from tests.support.commands import thinkfirst
from tests.support.stores import condition, problems, store_run, verdict

SLOT = PlanSlot("sonnet", "hybrid", 100)
DATA = problems(6)


def restore(*files, db="copy.db"):
    return thinkfirst("import", *files, "--from", "thinkfirst", "--db", db, "--json")


@pytest.fixture
def exported():
    """An export of a store that uses every table."""
    with Database.open("a.db", write=True) as database, database.write() as connection:
        details = {"pieces": ["é", "\ud83d"], "commit_steps": [1, 0], "forward_passes": 2, "card": "A100"}
        plan, unused, twisted, answer, judge = (
            add_generation(connection, Generation(key, role, f"{key}\r\n\u2028", cost_usd=0.25, **more))
            for key, role, more in [
                ("plan", "plan", {"output_tokens": 9, "stop_reason": "length"}),
                ("unused", "plan", {}),
                ("twisted", "wrong-strategy", {}),
                ("answer", "completion", {"details": details, "spans": {"plan": [1, 4]}, "prompt": "Solve."}),
                ("judge", "judge", {}),
            ]
        )
        add_plan(connection, StoredPlan(SLOT, DATA[0].text, plan, "gsm8k", "0", imported=True))
        add_plan(connection, StoredPlan(SLOT, DATA[5].text, unused))
    full = NewTrace(answer, "plan", plan, "shown", twisted, True, "true", (verdict(0), verdict(0.5, "d1")))
    results = [replace(full, label=Label("rule", "no-answer")), 1, "error", NewTrace(answer, ungraded_answer="7"), None]
    store_run("a.db", results, data=DATA, planner="sonnet", seeds=(1, 2), provenance={"torch": "2"})
    store_run("a.db", [1, 0], data=DATA[::-1])
    with Database.open("a.db", write=True) as database, database.write() as connection:
        add_label(connection, 1, Label("judge", "plan-wrong", "why", judge.id))
        add_label(connection, 1, Label("user", "plan-ignored", "mine"))
        add_attention(connection, 1, Attention([0], [1], {"plan": 3}, {"plan": [[0.25]]}))
        update_run(connection, 1, stop_rule={"n": 5, "of": 6, "comparisons": [{"run": 1, "baseline": 2}]})
    assert thinkfirst("export", "--db", "a.db", "--output", "a.jsonl").status == 0
    return Path("a.jsonl")


def test_an_export_imports_back_whole_and_twice_adds_nothing(exported):
    assert [run["added"] for run in restore(exported).json] == [4, 2]
    assert [run["added"] for run in restore(exported).json] == [0, 0]
    assert thinkfirst("export", "--db", "copy.db").out == exported.read_text()
    assert thinkfirst("runs", "--db", "copy.db", "--json").json == thinkfirst("runs", "--db", "a.db", "--json").json
    assert [label["source"] for label in thinkfirst("show", 1, "--db", "copy.db", "--json").json["labels"]] == [
        *("user", "judge", "rule")
    ]
    with Database.open("copy.db") as database, database.read() as connection:
        assert find_generation(connection, "answer").details["pieces"] == ["é", "\ud83d"]
        assert find_generation(connection, "unused") and find_generation(connection, "judge")
        assert list(imported_plans(connection, SLOT)) == [DATA[0].key]
        assert connection.exec_driver_sql("SELECT shares FROM attention").scalar() == '{"plan":[[0.25]]}'


def test_read_runs_gives_what_a_repeat_needs(exported):
    planned, bare = read_runs(exported)
    assert (planned.condition, planned.seeds, planned.grader) == (condition("sonnet"), (1, 2), "numeric")
    assert bare.problems == DATA
    assert bare.selected == [DATA[5].key, DATA[4].key]


def test_a_stop_rule_names_the_runs_by_their_new_ids(exported):
    store_run("copy.db", [1], benchmark="other")
    planned, bare = restore(exported).json
    assert planned["stop_rule"]["comparisons"] == [{"run": planned["id"], "baseline": bare["id"]}]


def test_what_the_store_has_stands_and_only_its_errors_are_replaced(exported):
    with Database.open("copy.db", write=True) as database, database.write() as connection:
        add_generation(connection, Generation("plan", "plan", "this machine's plan"))
        own = add_generation(connection, Generation("own", "completion", "this machine's answer"))
    store_run("copy.db", ["error", NewTrace(own, verdicts=(verdict(0),))], data=DATA, planner="sonnet")
    assert "1 traces were in the database already" in restore(exported).err
    first, second, *_ = thinkfirst("traces", "--db", "copy.db", "--json").json
    assert (first["status"], first["plan_tokens"], second["completion"]) == ("ok", 9, "this machine's answer")
    with Database.open("copy.db") as database, database.read() as connection:
        assert find_generation(connection, "plan").text == "this machine's plan"


def test_an_export_that_a_shell_or_an_editor_saved_again_reads_the_same(exported):
    Path("wide.jsonl").write_bytes(exported.read_text().replace("\n", "\r\n\r\n").encode("utf-16"))
    thinkfirst("export", "--db", "a.db", "--output", "a.jsonl.gz")
    assert read_runs(Path("wide.jsonl")) == read_runs(Path("a.jsonl.gz")) == read_runs(exported)


def test_a_damaged_export_gets_one_line_and_adds_nothing(exported):
    text = exported.read_text()
    lines = text.splitlines(keepends=True)
    a_trace = next(line for line in lines if json.loads(line)["type"] == "trace")
    damaged = {
        "cut short": "".join(lines[:-1]),
        "not one whole JSON": text[:-200],
        "format_version 3": text.replace('"format_version":2', '"format_version":3'),
        "under calls": text.replace('"completion"],"attention"', '"plan_generation"],"attention"'),
        "but the file has": text.replace(a_trace, ""),
        "not in the file": text.replace(lines[2], ""),
        "nested": text.replace('{"torch":"2"}', "[" * 5000 + "]" * 5000),
        "finite": text.replace('"score":0.5', '"score":NaN'),
        "score from 0 to 1": text.replace('"score":0.5', '"score":7'),
        "no export does": text.replace('"output_tokens":9', f'"output_tokens":{10**30}'),
        "not a thinkfirst JSONL export": "id,correct\n",
        "empty": "",
    }
    for message, content in damaged.items():
        Path("bad.jsonl").write_text(content)
        result = restore(exported, "bad.jsonl")
        assert (result.status, result.err.count("\n")) == (2, 1), result.err
        assert message in result.err
        assert thinkfirst("runs", "--db", "copy.db", "--json").json == []
