import json
from pathlib import Path

import pytest

from agents.data import Dataset, Problem
from agents.experiments.files import bundled_experiments
from agents.experiments.pending import Selection, make_run, merged
from agents.experiments.prepare import prepare_spec
from agents.experiments.spec import Data, flag_grid
from agents.models.catalog import Catalog
from agents.models.protocol import UnavailableError
from store.database import Database
from tests.support.commands import ROOT, thinkfirst
from tests.support.servers import message_text

PAPER = json.loads((ROOT / "stats" / "report" / "paper-results.json").read_text())["results"]


@pytest.fixture
def offline(monkeypatch):
    """Neither the hub nor the paper's llama.cpp server is asked anything."""

    def unreachable(self):
        raise UnavailableError("Out of reach.")

    monkeypatch.setattr("agents.models.local.model.LocalModel.identity", unreachable)
    monkeypatch.setattr("agents.models.hosted.model.HostedModel._served", property(unreachable))


def trials_of(name, **flags):
    with Database.open(missing_ok=True) as database:
        resolved = prepare_spec(name, flag_grid(flags), Data(), Catalog(), database)
        problems = (Problem("1", "One?", "1"), Problem("2", "Two?", "2"))
        samples = {
            each: Selection(Dataset(each, "Solve.", "numeric", problems, each), problems) for each in resolved.data
        }
        return merged(make_run(resolved.resolver, point, samples[point.benchmark]) for point in resolved.points)


def covers(pending_run, row):
    condition, models = pending_run.run.condition, pending_run.run.provenance["paper_models"]
    ours = {
        **condition,
        "benchmark": pending_run.dataset.benchmark,
        "executor": models["executor"],
        "planner": models.get("planner"),
    }
    always = ("benchmark", "executor", "planner", "format", "corruption")
    stated = [key for key in ("budget", "gen_length", "steps") if row[key] is not None]
    return set(row.get("seeds", [42])) <= set(pending_run.run.seeds) and all(
        str(ours[key]).replace("_", "-") == str(row[key]).replace("_", "-") for key in (*always, *stated)
    )


def test_paper_expands_to_every_condition_with_the_headline_pair_first(offline):
    pending_runs = trials_of("paper")
    assert [row for row in PAPER if not any(covers(pending_run, row) for pending_run in pending_runs)] == []
    assert [pending_run.run.name for pending_run in pending_runs[:2]] == ["gsm8k/llada/sonnet", "gsm8k/llada/none"]
    assert len({pending_run.run.name for pending_run in pending_runs}) == len(pending_runs)


@pytest.mark.parametrize("table", [2, 3, 4, 6, 9, 10, 11, 12])
def test_each_tables_file_holds_its_conditions(offline, table):
    pending_runs = trials_of(f"table{table}")
    assert all(any(covers(pending_run, row) for pending_run in pending_runs) for row in PAPER if row["table"] == table)


def test_flags_swap_models_and_benchmarks_and_keep_the_controls(offline):
    def arms(**flags):
        return {
            (pending_run.dataset.benchmark, pending_run.run.condition["executor"], pending_run.run.condition["planner"])
            for pending_run in trials_of("table3", **flags)
        }

    assert arms(executor="mini,mini-ar", planner="mini-ar", benchmark="mini-math") == {
        ("mini-math", executor, planner) for executor in ("mini", "mini-ar") for planner in ("mini-ar", "none")
    }
    assert arms(benchmark="countdown") == {
        ("countdown", executor, planner) for executor in ("llada", "llama-8b") for planner in ("sonnet", "none")
    }


@pytest.mark.parametrize("name", bundled_experiments())
def test_every_bundled_experiment_dry_runs_with_the_papers_models(offline, name):
    result = thinkfirst("eval", name, "--benchmark", "mini-math", "--limit", 2, "--dry-run", "--json")
    assert result.status == 0, result.err
    assert {"sonnet", "llada"} <= {model["model"] for model in result.json["models"]}
    assert any("ANTHROPIC_API_KEY" in reason for reason in result.json["unavailable"])


def test_a_file_has_overrides_formats_templates_and_paths_of_its_own(lab):
    Path("study").mkdir()
    Path("sums.jsonl").rename("study/sums.jsonl")
    Path("study/mine.toml").write_text(
        """
        limit = 3
        [grid]
        benchmark = ["sums", "fewer"]
        executor = "solver"
        planner = ["sonnet", "none"]
        template = "hinted"
        [benchmarks.sums]
        data = "sums.jsonl"
        [benchmarks.fewer]
        data = "sums.jsonl"
        limit = 1
        format = "haiku"
        [formats]
        haiku = "Three lines, in {budget} tokens."
        [templates.hinted]
        plan_lines = "Hint: {plan}\\n"
        """,
        encoding="utf-8-sig",
    )
    runs = thinkfirst("eval", "study/mine.toml", "--json").json
    found = [(run["benchmark"], run["condition"]["format"], run["n"]) for run in runs]
    assert found == [("sums", "hybrid", 3), ("sums", None, 3), ("fewer", "haiku", 1), ("fewer", None, 1)]
    assert sum("Three lines, in 100 tokens." in body["system"] for body in lab.plan_calls) == 1
    assert any("Hint: Start from" in message_text(body) for body in lab.solve_calls)


GRID = '[grid]\nbenchmark = "mini-math"\nexecutor = "solver"\n'


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (GRID + 'planer = "sonnet"', "'planner'"),
        ("limt = 3\n" + GRID, "'limit'"),
        ('planner = "none"\n' + GRID, "[grid]"),
        (GRID + "budget = [100, true]", "budget"),
        (GRID + "budget = []", "no values"),
        (GRID + 'planner = ["none", "sonet"]', "'sonnet'"),
        (GRID + '[benchmarks.gsm8k]\nformt = "outline"', "'format'"),
        (GRID + '[benchmarks.mini-maths]\nformat = "outline"', "'mini-math'"),
        (GRID + '[templates.mine]\nlayout = "{problem}"', "{plan_lines}"),
        (GRID + '[templates.mine]\nlayuot = ""', "'layout'"),
        (GRID + "[formats]\nmine = 3", "formats"),
        ('include = "bad.toml"', "itself"),
        ('include = "tabel2"', "'table2'"),
        ("format_version = 2\n" + GRID, "Upgrade"),
        (GRID + f"seed = {list(range(101))}\nbudget = {list(range(1, 101))}", "10,000"),
        ("a = " + "[" * 5000, "TOML"),
        ("#" * 2**20 + "\n", "MiB"),
        ("[grid", "TOML"),
        ("", "no conditions"),
    ],
    ids=range(19),
)
def test_a_file_is_checked_whole_before_any_work(lab, text, cause):
    Path("bad.toml").write_text(text)
    result = thinkfirst("eval", "bad.toml")
    assert (result.status, len(result.err.splitlines())) == (2, 1), result.err
    assert cause in result.err
    assert not lab.server.requests


@pytest.mark.parametrize(("includes", "status"), [(100, 0), (101, 2)])
def test_a_file_includes_at_most_100_others(lab, includes, status):
    Path("part.toml").write_text("limit = 1\n" + GRID)
    Path("all.toml").write_text(f"include = {['part.toml'] * includes}")
    result = thinkfirst("eval", "all.toml", "--dry-run")
    assert (result.status, "more than 100 files" in result.err) == (status, status == 2), result.err
