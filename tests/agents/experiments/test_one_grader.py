"""One accuracy has one grader, however a run was put together."""

from pathlib import Path

from agents.diagnosis import pages, regrading
from tests.support.commands import thinkfirst
from tests.support.lab import sql

FLAGS = ("--planner", "none", "--limit", 4, "--grader", "mine.py:grade")


def write_grader(body):
    """Only a module that the grader imports changes."""
    Path("mine.py").write_text("import rules\ndef grade(completion):\n    return rules.is_right(completion)\n")
    Path("rules.py").write_text(f"def is_right(completion):\n    return {body}\n")


def join(*files):
    return thinkfirst("import", *files, "--from", "thinkfirst", "--json")


def test_shards_graded_by_two_versions_join_only_once_regraded(lab):
    for number, verdict in ((1, False), (2, True)):
        write_grader(verdict)
        lab.eval(*FLAGS, "--shard", f"{number}/2", "--db", f"{number}.db")
        thinkfirst("export", "--db", f"{number}.db", "--output", f"{number}.jsonl")
    for files in (("1.db", "2.db"), ("1.jsonl", "2.jsonl")):
        refused = join(*files)
        assert refused.status == 2 and "regrade" in refused.err and not sql("SELECT * FROM trace")
    assert join("2.db").status == 0
    assert join("1.jsonl").status == 2 and len(sql("SELECT * FROM trace")) == 2
    thinkfirst("regrade", "--db", "1.db")
    (run,) = join("1.db", "2.db").json
    assert (run["n"], run["accuracy"]) == (4, 1)


def test_shards_do_not_join_after_an_edit_of_a_file_that_the_grader_reads(lab):
    write_grader(f"open({str(Path('rule.txt').resolve())!r}).read() == 'yes'")
    for number, rule in ((1, "no"), (2, "yes")):
        Path("rule.txt").write_text(rule)
        lab.eval(*FLAGS, "--shard", f"{number}/2", "--db", f"{number}.db")
    assert "was graded by" in join("1.db", "2.db").err


def test_where_a_mended_grader_fails_the_old_graders_verdict_does_not_count(lab):
    write_grader(True)
    lab.eval(*FLAGS, "--limit", 6)
    write_grader("1 / 0 if '{7}' in completion else False")
    assert thinkfirst("regrade").status == 1
    assert sql("SELECT DISTINCT correct FROM verdict") == [(0,)]
    assert sql("SELECT DISTINCT status FROM trace ORDER BY 1") == [("error",), ("ok",)]
    write_grader("False")
    assert thinkfirst("regrade", "--json").json["graded"] == 6


def test_an_interrupted_regrade_changes_nothing(lab, monkeypatch):
    lab.eval("--planner", "none", "--limit", 4)
    before = sql("SELECT * FROM verdict")

    def one_page(database, trace_ids):
        yield from pages.pages(database, trace_ids[:2])
        raise KeyboardInterrupt

    monkeypatch.setattr(regrading, "pages", one_page)
    assert thinkfirst("regrade", "--grader", "exact").status == 130
    assert sql("SELECT * FROM verdict") == before
