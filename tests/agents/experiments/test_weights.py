"""Which weights a run is made with: quantised or not, and by which hub commit."""

import os
import shutil
from pathlib import Path

from tests.support.commands import TINY, thinkfirst
from tests.support.lab import DIFFUSION, sql, write_problems


def evaluate(*flags):
    write_problems(2)
    result = thinkfirst("eval", *flags, "--data", "sums.jsonl", "--json")
    assert result.status == 0, result.err
    return result


def test_int8_is_an_axis_whose_runs_share_nothing_with_the_plain_ones():
    evaluate(*DIFFUSION, "--planner", "self", "--budget", 8)
    Path("study.toml").write_text('[grid]\nquantize = ["none", "int8"]')
    evaluate("study.toml", *DIFFUSION, "--planner", "self", "--budget", 8)
    plain, rounded = thinkfirst("runs", "--json").json
    assert ("quantize" in plain["condition"], rounded["condition"]["quantize"]) == (False, "int8")
    assert ("int8" in plain["name"], "int8" in rounded["name"]) == (False, True)
    counts = sql("SELECT model ->> 'quantize', count(*) FROM generation GROUP BY 1 ORDER BY 1")
    assert counts == [(None, 4), ("int8", 4)]  # a plan and a completion for each problem
    plain_sureness, rounded_sureness = sql("SELECT sum(confidence) FROM trace GROUP BY run_id")
    assert plain_sureness != rounded_sureness

    thinkfirst("export", "--run", rounded["id"], "--output", "int8.jsonl")
    assert thinkfirst("eval", "int8.jsonl", "--db", "again.db").status == 0
    assert thinkfirst("runs", "--db", "again.db", "--json").json[0]["condition"]["quantize"] == "int8"


def test_quantize_is_never_dropped_in_silence(lab):
    assert "is quantised: --quantize" in " ".join(lab.eval("--quantize", "int8", "--limit", 1).err.split())
    assert "quantize" not in thinkfirst("runs", "--json").json[0]["condition"]
    assert "int8" in lab.eval(*DIFFUSION, "--quantize", "int4", status=2).err


def test_weights_that_do_not_fit_are_offered_int8_before_any_plan_is_bought(lab, monkeypatch):
    monkeypatch.setattr("executor.Placement.free_bytes", 1000)
    assert "--quantize int8" in " ".join(lab.eval(*DIFFUSION, status=2).err.split())
    assert not lab.plan_calls


def test_texts_stored_under_any_commit_of_the_same_weights_keep_matching(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    repo, commits = tmp_path / "models--lab--tiny", ["a" * 40, "b" * 40, "c" * 40]
    for age, commit in enumerate(commits):
        for file in shutil.copytree(TINY / "llada", repo / "snapshots" / commit).iterdir():
            os.utime(file, (age, age))
    (repo / "refs").mkdir()
    (repo / "refs" / "main").write_text(commits[2])
    for name in (f"lab/tiny@{commits[1]}", "lab/tiny"):
        evaluate("--executor", name, *DIFFUSION[2:], "--planner", "none")
    assert sql("SELECT model ->> 'revision', count(*) FROM generation GROUP BY 1") == [(commits[1], 2)]


def test_bench_accuracy_pairs_int8_with_the_exact_path():
    rows = thinkfirst("bench", "--accuracy", "--quantize", "int8", "--planner", "none", "--limit", 1, "--json").json
    exact, *approximate = [row["path"] for row in rows if "int8" not in row["path"]]
    assert (rows[0]["path"], exact, "dual cache" in approximate) == ("exact", "exact", True)
    assert [row["path"] for row in rows if "int8" in row["path"]] == ["int8", *(f"{p}, int8" for p in approximate)]
    assert all(row["comparison"]["n"] == 1 for row in rows[1:])
