"""A condition means the same from the flag to the export, and every command sets it against the same baseline."""

import csv
import io
import json
from pathlib import Path

import pytest

from agents.experiments.spec import AXES
from store.settings import FLAGS, SETTINGS
from tests.support.commands import TINY, thinkfirst
from tests.support.lab import DIFFUSION, answer, is_plan, number_in, sql, traces, write_problems
from tests.support.servers import Fault, message_text

ONE = ("--limit", 1)


def names(result):
    return [run["name"].split("/", 2)[2] for run in result.json]


def test_every_row_with_a_flag_is_a_flag_and_a_key_of_files():
    flags = thinkfirst("eval", "--help").out.split()
    assert [key for key, row in FLAGS.items() if row.flag not in flags or key not in AXES] == []


def test_a_setting_that_was_off_stays_off_when_its_export_is_repeated_under_a_preset(lab):
    sizes = "gen_length = 16, steps = 4, block_length = 8"
    lab.configure(f'[models.fast]\nmodel = "{TINY / "llada"}"\ndecoding = {{ {sizes}, threshold = 0.9 }}')
    flags = ("--executor", "fast", "--template", "mini", "--planner", "none", "--threshold", "none", *ONE)
    (first,) = lab.eval(*flags).json
    assert first["name"].count("threshold-none") == 1
    assert thinkfirst("export", "--output", "runs.jsonl").status == 0
    (again,) = thinkfirst("eval", "runs.jsonl", "--db", "again.db", "--json").json
    assert again["condition"] == first["condition"]
    assert again["condition"]["threshold"] is None


def test_a_csv_has_a_column_for_each_setting(lab):
    lab.eval(*DIFFUSION, "--cache", "dual", "--name", "mine", *ONE)
    (row,) = csv.DictReader(io.StringIO(thinkfirst("export", "--to", "csv").out))
    assert row.keys() >= SETTINGS.keys()
    assert (row["run"], row["cache"], row["graph"], row["threshold"]) == ("mine", "dual", "single", "")


def test_a_repeated_flag_keeps_every_value(lab):
    flags = ("--data", "sums.jsonl", "--executor", "solver", "--json", *ONE)
    runs = thinkfirst("eval", *flags, "--planner", "sonnet", "--planner", "haiku,none")
    assert names(runs) == ["sonnet", "haiku", "none"]
    both = ("--run", 1, "--run", "none", "--run", "sonnet", "--json")
    assert thinkfirst("export", *both, "--output", "runs.jsonl").json["runs"] == [1, 3]
    assert [run["id"] for run in thinkfirst("runs", *both).json] == [1, 3]
    assert [trace["run_id"] for trace in thinkfirst("traces", *both).json] == [1, 3]


def test_an_instruction_is_an_axis_that_names_its_run_and_is_known_by_its_text(lab):
    for name, text in {"shots.txt": "Like so.", "terse.txt": "Go.", "same, again.txt": "Go."}.items():
        Path(name).write_text(text)
    runs = lab.eval("--planner", "none", "--instruction", "none,shots.txt,terse.txt", "--limit", 2)
    assert names(runs) == ["none", "none/instruction-shots", "none/instruction-terse"]
    assert sum(message_text(body).startswith("Like so.") for body in lab.solve_calls) == 2
    (comparison,) = thinkfirst("stats", "--compare", "instruction=shots", "instruction=none", "--json").json
    assert ([each["field"] for each in comparison["differences"]], comparison["confounds"]) == (["instruction"], [])
    assert lab.eval("--planner", "none", "--instruction", "same, again.txt", *ONE).json[0]["id"] == 3
    Path("study").mkdir()
    Path("study/own.txt").write_text("Mine.")
    Path("study/x.toml").write_text('[grid]\nplanner = "none"\nexecutor = "solver"\ninstruction = ["own.txt", "none"]')
    runs = thinkfirst("eval", "study/x.toml", "--data", "sums.jsonl", "--json", *ONE)
    assert names(runs) == ["none/instruction-own", "none"]


def test_a_plan_in_the_prefill_goes_there_as_text_and_the_bare_arm_gets_none(lab):
    Path("start.toml").write_text('instruction = "Go."\nprefill = "<reasoning>{plan}"')
    lab.server.respond = lambda body: "Add <|mdm_mask|> them."
    lab.eval(*DIFFUSION, "--template", "start.toml", "--planner", "sonnet,none", *ONE)
    planned, bare = (next(iter(traces(run).values()))["prompt"] for run in "12")
    ((spans,),) = sql("SELECT spans FROM generation WHERE role = 'completion' AND prompt LIKE '%them.'")
    start, end = json.loads(spans)["plan"]
    assert end - start > 10  # the mask's spelling is not one token
    assert bare.endswith("<reasoning>")
    assert planned == bare + "Add <|mdm_mask|> them."


def test_a_sequential_run_retries_all_its_errors_and_is_labelled_until_it_is_whole(lab):
    write_problems(80)
    lab.configure("concurrency = 1")
    failing = {n for n in range(80) if n % 4 == 1}  # half of those that a plan fixes
    lab.server.respond = lambda body: Fault.REFUSAL if is_plan(body) and number_in(body) in failing else answer(body)
    sequential = ("--planner", "sonnet,none", "--sequential")
    first, _ = lab.eval(*sequential, status=1).json
    failing.clear()
    resumed, _ = lab.eval(*sequential).json
    assert resumed["stop_rule"]["comparisons"][0]["n"] < first["selected"] - 16  # decided a window sooner
    assert (resumed["errors"], resumed["stop_rule"]["n"]) == (0, first["selected"])
    (longer,) = lab.eval("--limit", first["selected"] + 1).json
    assert (longer["stop_rule"]["n"], longer["stop_rule"]["of"]) == (first["selected"] + 1, 80)
    assert not lab.eval().json[0]["stopped_early"]


def test_a_plan_in_the_prefill_is_refused_where_no_prefill_is_sent(lab):
    Path("start.toml").write_text('prefill = "{plan}"')
    assert "takes no prefill" in lab.eval("--template", "start.toml", status=2).err
    assert not lab.server.requests


@pytest.mark.parametrize(("flags", "warned"), [((), True), (("--budget", 32), False)])
def test_planners_whose_default_budgets_differ_are_announced_before_any_call(lab, flags, warned):
    result = lab.eval("--executor", "mini", "--planner", "sonnet,self", "--dry-run", *ONE, *flags)
    assert ("budgets differ (sonnet 100, self 32)" in " ".join(result.err.split())) == warned


@pytest.mark.parametrize(("covered", "bought"), [(4, 0), (3, 1)])
def test_imported_plans_are_used_whatever_their_letter_case(lab, covered, bought):
    slot = {"planner": "Sonnet", "format": "Hybrid", "budget": 100, "plan": "Add."}
    rows = write_problems(4)[:covered]
    Path("plans.jsonl").write_text("".join(json.dumps({"problem": row["question"], **slot}) + "\n" for row in rows))
    assert thinkfirst("plans", "import", "plans.jsonl").status == 0
    assert lab.new_calls() == (bought, 4)
