"""Declared comparisons, from the experiment file to ``stats`` and the report."""

import json
from pathlib import Path

import pytest

from stats.runs.pairing import arms_of
from store.database import Database
from store.declarations import Declaration, DeclaredPair, with_declarations
from store.queries import list_runs
from store.writing import update_run
from tests.stats.test_report import DB, column, own, right, tables
from tests.support.commands import thinkfirst

GRID = (
    '\nlimit = 2\n[grid]\nbenchmark = "mini-math"\nexecutor = "mini"\nplanner = ["reference", "none"]\nsteps = [4, 8]\n'
)
PRIMARY = 'primary = [["reference,steps=4", "none"], ["reference,steps=8", "none"]]'
LONG_AGO, LATER = "2000-01-01T00:00:00+00:00", "2999-01-01T00:00:00+00:00"


def evaluate(primary, *flags):
    Path("study.toml").write_text(primary + GRID, encoding="utf-8")
    return thinkfirst("eval", "study.toml", *flags)


def compared(a, b, *flags):
    (comparison,) = thinkfirst("stats", "--compare", a, b, "--json", *flags).json
    return comparison


def declare(when, *pairs):
    with Database.open(DB, write=True) as database, database.write() as connection:
        runs = list_runs(connection)
        keys = {arm.run.id: arm.key for arm in arms_of(runs)}
        declaration = Declaration(when, tuple(DeclaredPair(keys[a], keys[b], 30, 2) for a, b in pairs))
        for run in runs:
            update_run(connection, run.id, provenance=with_declarations(run.provenance, [declaration]))


def test_a_declaration_is_stored_and_travels_and_cannot_be_made_again_after_its_results(monkeypatch):
    assert evaluate(PRIMARY).status == 0
    assert "in a family of 2 comparisons" in compared("reference,steps=4", "none")["standing"]
    assert compared("none,steps=4", "none,steps=8")["primary"] is False

    assert thinkfirst("export", "--run", "steps=4", "--output", "part.jsonl").status == 0
    assert thinkfirst("import", "part.jsonl", "--from", "thinkfirst", "--db", "theirs.db").status == 0
    theirs = compared("reference", "none", "--db", "theirs.db")
    assert theirs["primary"] and "in a family of 2 comparisons" in theirs["standing"]

    lines = [json.loads(line) for line in Path("part.jsonl").read_text(encoding="utf-8").splitlines()]
    next(line for line in lines if line["type"] == "run")["provenance"]["primary"][0]["comparisons"][0]["runs"] = "x"
    Path("edited.jsonl").write_text("\n".join(map(json.dumps, lines)), encoding="utf-8")
    refused = thinkfirst("import", "edited.jsonl", "--from", "thinkfirst", "--db", "other.db")
    assert refused.status == 2 and "primary" in refused.err

    monkeypatch.setattr("agents.experiments.primary.now", lambda: LATER)
    baseline = ("--benchmark", "mini-math", "--executor", "mini", "--planner", "none", "--steps", 4)
    assert thinkfirst("eval", *baseline, "--limit", 3).status == 0
    assert "was to have" not in compared("reference,steps=4", "none")["standing"]
    assert evaluate(PRIMARY, "--limit", "3").status == 0
    grown = compared("reference,steps=4", "none")
    assert grown["primary"] and "was to have 2 problems" in grown["standing"]

    narrower = 'primary = [["reference,steps=4", "none"]]'
    assert evaluate(narrower).status == 0
    assert "in a family of 2 comparisons" in compared("reference,steps=4", "none")["standing"]

    assert thinkfirst("delete", 1, 2, 3, 4, "--yes").status == 0
    assert evaluate(narrower).status == 0
    late = compared("reference,steps=4", "none")
    assert not late["primary"] and "after both sides had solved 2 problems" in late["standing"]


def test_repeating_an_export_keeps_its_declarations_even_with_another_executor():
    assert evaluate(PRIMARY).status == 0
    assert thinkfirst("export", "--run", "steps=4", "--output", "part.jsonl").status == 0
    for database, flags in {"same.db": (), "other.db": ("--dtype", "bfloat16")}.items():
        assert thinkfirst("eval", "part.jsonl", "--db", database, *flags).status == 0
        repeated = compared("reference", "none", "--db", database)
        assert repeated["primary"]
        assert "in a family of 2 comparisons" in repeated["standing"]


def test_a_late_declaration_stays_exploratory_when_its_export_is_repeated(monkeypatch):
    monkeypatch.setattr("agents.experiments.primary.now", lambda: "2001-01-01T00:00:00+00:00")
    assert evaluate(PRIMARY).status == 0
    with Database.open(DB, write=True) as database, database.write() as connection:
        connection.exec_driver_sql(f"UPDATE generation SET created_at = '{LONG_AGO}'")
    assert not compared("reference,steps=4", "none")["primary"]
    assert thinkfirst("export", "--run", "steps=4", "--output", "runs.jsonl").status == 0
    assert thinkfirst("eval", "runs.jsonl", "--db", "again.db").status == 0
    repeated = compared("reference", "none", "--db", "again.db")
    assert not repeated["primary"]
    assert "after it had results" in repeated["standing"]


@pytest.mark.parametrize(
    ("primary", "flags", "message"),
    [
        ('primary = ["reference", "none"]', (), "a list of pairs"),
        ('primary = [["sonnet", "none"]]', (), "No run matches 'sonnet'"),
        ('primary = [["reference", "none"]]', (), "Give one of"),
        ('primary = [["1", "2"]]', (), "no ids yet"),
        (PRIMARY, ("--steps", "4"), "leave out some of its runs"),
    ],
)
def test_a_declaration_that_is_unclear_is_refused_before_any_work(primary, flags, message):
    result = evaluate(primary, *flags)
    assert result.status == 2 and message in result.err.splitlines()[-1]
    assert not Path(DB).exists()


def test_unrelated_runs_do_not_change_a_primary_verdict():
    none, tutor, itself = own(right(10)), own(right(18), planner="tutor"), own(right(11), planner="self")
    declare(LONG_AGO, (tutor, none), (tutor, itself))
    for budget in range(20, 30):
        own(right(18), planner="other", budget=budget)
    document = thinkfirst("report", "--json").json
    rows = tables(document)["table-primary"]["rows"]
    assert [row["Against"]["text"] for row in rows] == ["no plan", "self"]
    assert [row["Holm p"]["value"] for row in rows] == pytest.approx([2 * 2 / 2**8, 2 / 2**7])  # 8 and 7 fixed
    assert [(row["Verdict"]["text"], row["Verdict"]["note"]) for row in rows] == [("better", "primary")] * 2
    assert column(tables(document)["main"], "Verdict")["tutor"] == "better"
    exploratory = [each for each in document["comparisons"] if not each["primary"]]
    assert min(each["p_holm"] for each in exploratory) == pytest.approx(11 * 2 / 2**8)

    assert compared("tutor", "none")["p_holm"] == pytest.approx(2 * 2 / 2**8)
    assert not compared("tutor", "none", "--grader", "d1")["primary"]
    swept = thinkfirst("stats", "--sweep", "benchmark=invoices", "none", "--json").json["comparisons"]
    assert [each["verdict_holm"] for each in swept if each["verdict_holm"] != "inconclusive"] == ["better"]
    said = " ".join(thinkfirst("stats", "--compare", "tutor", "none").out.split())
    assert "Primary: declared on 2000-01-01" in said and "cannot show that nobody had seen results" in said
