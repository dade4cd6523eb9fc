"""What the report finds in a store, read from its JSON."""

import re
from pathlib import Path

import pytest
from statsmodels.stats.multitest import multipletests

from store.condition import UPPER_BOUND
from store.database import Database
from store.generations import add_generation
from store.records import Generation, NewTrace
from store.writing import update_run
from tests.support.commands import thinkfirst
from tests.support.stores import problems, store_run, verdict

DB = "thinkfirst.db"
AR = {"gen_length": None, "steps": None, "block_length": None, "order": None, "cache": None, "max_tokens": 1024}
BARE = {"paper_models": {"executor": "llada-8b-instruct"}}
PLANNED = {"paper_models": {"executor": "llada-8b-instruct", "planner": "claude-sonnet-4.5"}}


def right(count, of=30):
    return [1] * count + [0] * (of - count)


def report(*flags):
    result = thinkfirst("report", "--json", "--paper", *flags)
    assert result.status == 0, result.err
    return result.json


def tables(document):
    return {table["id"]: table for table in document["tables"]}


def column(table, name, part="text"):
    return {next(iter(row[key]["text"] for key in table["columns"])): row[name][part] for row in table["rows"]}


def own(results, **fields):
    """A run of models and data that the paper never had."""
    return store_run(DB, results, **{"benchmark": "invoices", "executor": "ours", **fields})


def test_every_table_is_found_from_the_shape_of_a_users_own_runs():
    own(right(10), seeds=(1, 2, 3))
    own(right(24), planner="tutor")
    own(right(26), planner="tutor", format="outline")
    own(right(12), planner="tutor", budget=25)
    own(right(25), planner="tutor", budget=150, seeds=(1, 2, 3))
    own(right(9), planner="self")
    own(right(13), planner="tutor", corruption="random-tokens")
    own(right(17), planner="tutor", corruption="shuffled")
    own(right(11), steps=256)
    own(right(10), cache="dual")
    own(right(15), executor="plain", **AR)
    own(right(16), planner="tutor", executor="plain", **AR)
    document = report()
    found = tables(document)
    assert {f"table-{number}" for number in range(2, 13)} <= found.keys()
    assert {figure["id"] for figure in document["figures"]} == {f"figure-{number}" for number in (1, 2, 3, 4, 5, 8)}
    assert not [name for name in found if name.endswith("paper")]

    assert column(found["table-2"], "Lift") == {"no plan": "", "tutor, hybrid": "+46.7", "tutor, outline": "+53.3"}
    assert column(found["table-2"], "Verdict", "note")["tutor, outline"] == "selected"
    assert "ahead of none of 1 rival" in found["table-2"]["findings"][0]
    assert list(column(found["table-4"], "n")) == ["no plan", *(f"tutor, budget {each}" for each in (25, 100, 150))]
    assert list(column(found["table-6"], "n")) == ["no plan", "self", "tutor"]
    assert column(found["table-3-gaps"], "Gap", "value") == {"ours against plain": pytest.approx(13 / 30)}
    assert column(found["table-3-gaps"], "Ratio", "note") == {"ours against plain": "unbounded"}
    assert column(found["table-9"], "Against the real plan")["tutor, shuffled"] == "-23.3"
    shares = column(found["table-9-shares"], "Share of the whole", "value")
    assert shares == pytest.approx({"tokens": 3 / 14, "vocabulary": 4 / 14, "semantics": 7 / 14})
    assert column(found["table-11"], "Seed SD", "note")["tutor, budget 150"] == "3 seeds, identical"
    assert "zero by construction" in " ".join(found["table-11"]["notes"])
    assert list(column(found["others"], "n")) == ["no plan", "no plan, cache dual", "no plan on plain"]
    assert "tutor scores 80.0%" in document["summary"][0]  # the plan at the defaults, not the best one

    comparisons = document["comparisons"]
    assert len(comparisons) == 11
    adjusted = multipletests([each["p"] for each in comparisons], method="holm")[1]
    assert [each["p_holm"] for each in comparisons] == pytest.approx(adjusted)


def test_a_verdict_is_the_one_after_holm_and_run_narrows_the_family():
    own(right(10))
    lucky = own(right(16), planner="tutor")  # six fixed and none broken: p = 0.031
    own(right(11), planner="tutor", format="outline")
    assert column(tables(report())["main"], "Verdict")["tutor"] == "inconclusive"
    narrowed = report("--run", lucky)
    assert narrowed["runs"] == [1, lucky]
    assert column(tables(narrowed)["main"], "Verdict")["tutor"] == "better"


def test_the_papers_figure_stands_only_beside_its_own_models_benchmark_and_settings():
    def traces(count):  # d1 rejects the first right answer
        return [NewTrace(verdicts=(verdict(s), verdict(s * (at > 0), "d1"))) for at, s in enumerate(right(count, 10))]

    store_run(DB, traces(6), provenance=BARE)
    store_run(DB, traces(9), planner="sonnet", provenance=PLANNED)
    store_run(DB, traces(8), planner="sonnet", budget=50, provenance=PLANNED)
    store_run(DB, traces(8), planner="sonnet", budget=70, provenance=PLANNED)
    store_run(DB, traces(8), planner="sonnet", cache="dual", provenance=PLANNED)
    store_run(DB, traces(8), planner="tutor", provenance=BARE)
    store_run(DB, traces(8), benchmark="invoices", provenance=BARE)
    store_run(DB, [NewTrace(verdicts=(verdict(1),))] * 3, benchmark="humaneval", provenance=BARE)
    found = tables(report())
    budgets = found["table-4-paper"]
    assert column(budgets, "Paper") == {"no plan": "75.6%", "sonnet, budget 50": "83.0%", "sonnet, budget 100": "87.2%"}
    assert column(budgets, "Ours, d1")["sonnet, budget 100"] == "80.0%"
    assert column(budgets, "Ours, default")["sonnet, budget 100"] == "90.0%"
    assert column(budgets, "Paper's lift")["sonnet, budget 100"] == "+11.6"
    assert list(column(found["table-6-paper"], "Paper")) == ["no plan", "sonnet"]
    assert "others-paper" not in found
    assert [(row["group"], row["Ours, d1"]["text"]) for row in found["main-paper"]["rows"]][2:] == [
        ("humaneval · llada", "no scorer")
    ]
    assert column(found["table-7-paper"], "Rescue")["Paper"] == "71.4%"
    assert "Left out" in report("--grader", "d1")["warnings"][-1]


def test_a_confound_is_named_at_the_top_and_on_its_row():
    own(right(10), dtype="float32")
    own(right(24), planner="tutor", card="H200")
    document = report()
    assert "dtype (bfloat16 against float32)" in document["warnings"][0]
    assert "card (H200 against A100)" in document["warnings"][0]
    assert column(tables(document)["main"], "Verdict", "note")["tutor"] == "confounded"


def test_a_confound_between_two_runs_without_plans_stays_with_their_table():
    own(right(10))
    own(right(24), planner="tutor")
    own(right(12), executor="theirs", block_length=16)
    document = report()
    assert not document["warnings"]
    assert "block_length" in tables(document)["others"]["warnings"][0]


def test_a_run_stopped_early_is_labelled_and_judged_by_the_anytime_test():
    own(right(10))
    stopped = own(right(17), planner="tutor")  # seven fixed: enough for McNemar, but not for the anytime test
    with Database.open(DB, write=True) as database, database.write() as connection:
        update_run(connection, stopped, stop_rule={"rule": "sequential", "alpha": 0.05, "n": 30, "of": 100})
    document = report()
    row = tables(document)["main"]["rows"][1]
    assert (row["Verdict"]["text"], row["Verdict"]["note"]) == ("inconclusive", "stopped early")
    assert "anytime p" in document["summary"][0]


def test_errors_are_left_out_and_said_to_be():
    own(right(10))
    own([*right(24, 27), "error", "error", "error"], planner="tutor")
    own(["error"], planner="other")
    document = report()
    main = tables(document)["main"]
    assert column(main, "n") == {"no plan": "30", "tutor": "27"}
    assert "3 errored" in main["warnings"][0]
    assert "no finished problem" in document["warnings"][0]


def costing(flops, scores, plan=None):
    with Database.open(DB, write=True) as database, database.write() as connection:
        call = add_generation(connection, Generation(str(flops), "completion", "1", details={"flops": flops}))
    return [NewTrace(call, plan, verdicts=(verdict(score),)) for score in scores]


def test_relative_flops_are_the_stored_ones_for_a_problem():
    own(costing(1000, [1] * 6))
    own(costing(2050, [1] * 6), gen_length=384, steps=192)
    own(costing(1300, [1] * 6), planner="tutor")
    assert list(column(tables(report())["table-10"], "Relative FLOPs").values()) == ["1.00×", "2.05×", "1.30×"]


def test_plans_against_a_vote_keep_their_own_interval_and_those_left_out_are_named():
    own(costing(1000, right(10)))
    own(costing(3000, right(14)), graph="vote")
    own(costing(1500, right(29), "Add."), planner="tutor")
    dear = own(costing(4000, right(30), "Add."), planner="tutor", graph="vote")
    found = tables(report())
    (row,) = found["equal-flops"]["rows"]
    assert row["With plans"]["ci"] == column(found["main"], "Accuracy", "ci")["tutor"]
    assert row["With the vote"]["value"] == pytest.approx(11 / 30) and row["Holm p"]["value"] < 0.001
    assert found["equal-flops"]["warnings"][0].startswith(f"Run {dear}: Not compared")


def test_equal_flops_count_every_seed_and_a_column_of_one_seed_says_so():
    own(costing(1000, right(10)))
    own(costing(3000, right(14)), graph="vote")
    for seed, flops in ((1, 1500), (2, 2500)):
        own(costing(flops, right(29), "Add."), planner="tutor", seed=seed, seeds=(seed,))
    found = tables(report())
    assert column(found["equal-flops"], "Vote", "note") == {"tutor": "on 50.0% of problems"}
    assert "lowest seed" not in " ".join(found["graphs"]["notes"])
    own(costing(3000, right(14)), graph="vote", seed=7, seeds=(7,))
    assert "lowest seed" in " ".join(tables(report())["graphs"]["notes"])


@pytest.mark.parametrize("axis", ["flops", "steps"])
def test_the_caption_of_an_axis_names_ungraded_runs_and_counts_those_of_solve(axis):
    own(costing(1000, right(10)))
    own(costing(2000, right(14)), steps=256)
    own([NewTrace()] * 3, planner="tutor")
    assert thinkfirst("solve", "What is 2 + 3?", "--executor", "mini", "--planner", "none").status == 0
    document = report("--x", axis)
    for text in (document["figures"][0]["caption"], " ".join(document["tables"][0]["notes"])):
        assert "no score from the default grader: tutor." in text
        assert "Left out: 1 run of solve or serve." in text


@pytest.mark.parametrize(("planned", "bare"), [(20, 30), (30, 20)])
def test_problems_beyond_one_sides_limit_are_not_missing(planned, bare):
    own(right(5, of=bare), data=problems(30, "invoices"))
    own(right(18, of=planned), data=problems(30, "invoices"), planner="tutor")
    (comparison,) = thinkfirst("stats", "--compare", "tutor", "none", "--json").json
    assert comparison["n"] == 20
    assert "missing" not in " ".join(comparison["warnings"])
    assert "Not compared: 10 problems of the" in " ".join(comparison["notes"])
    assert column(tables(report())["main"], "Verdict", "note")["tutor"] == ""


def test_sampled_seeds_are_averaged_by_problem_and_never_pooled():
    for seed, count in ((1, 10), (2, 12)):
        own(right(count), temperature=0.5, seed=seed, seeds=(seed,))
        own(right(2 * count), planner="tutor", temperature=0.5, seed=seed, seeds=(seed,))
    found = tables(report())
    assert column(found["table-11"], "n") == {"no plan": "30", "tutor": "30"}
    assert column(found["table-11"], "Seed SD") == {"no plan": "4.71", "tutor": "9.43"}
    assert column(found["table-7"], "Fixed") == {"tutor against no plan": "10"}


def latex(name):
    assert thinkfirst("report", "--paper", "--to", "latex").status == 0
    return Path("report", f"{name}.tex").read_text(encoding="utf-8")


def test_table_2_is_printed_as_benchmarks_by_formats():
    for benchmark, gain in (("invoices", 20), ("letters", 1)):
        own(right(5), benchmark=benchmark)
        own(right(5 + gain), benchmark=benchmark, planner="tutor")
        own(right(6), benchmark=benchmark, planner="tutor", format="strategy")
    rows = [line.split(" & ") for line in latex("table-2").splitlines() if " & " in line]
    assert [text.partition(" (")[0] for text in rows[0][2:5]] == ["No plan", "Strategy", "Hybrid"]
    found = {row[0]: [re.search(r"\d+\.\d", text)[0] + "*" * ("*" in text) for text in row[2:5]] for row in rows[1:]}
    assert found == {"invoices": ["16.7", "20.0", "83.3*"], "letters": ["16.7", "20.0", "20.0"]}


def test_latex_has_footnotes_in_place_of_ids_verdicts_and_exponents():
    own(right(5, 60))
    own(right(55, 60), planner="tutor", card="H200")
    own(right(56, 60), planner="reference", planner_model={"model": UPPER_BOUND})
    stopped = own(right(40, 60), planner="self")
    with Database.open(DB, write=True) as database, database.write() as connection:
        update_run(connection, stopped, stop_rule={"rule": "sequential", "alpha": 0.05, "n": 60, "of": 100})
    source = latex("table-6")
    for name, footnote in {"tutor": "Confounded: .* card", "self": "Stopped early", "reference": "An upper"}.items():
        mark = re.search(rf"^{name}[^&]*superscript{{(\w)}}", source, re.MULTILINE)[1]
        assert re.search(rf"superscript{{{mark}}}{footnote}", source)
    assert "$<$0.001" in source
    assert "[81.9, 96.4]" in source  # Wilson's, for 55 of 60
    for path in Path("report").glob("*.tex"):
        assert not re.search(r"[Rr]uns? \d|\de[-+]\d|Table \d|Verdict|inconclusive|longtable", path.read_text("utf-8"))


def test_latex_says_why_shares_are_withheld():
    own(right(10))
    for corruption in (None, "shuffled", "random-tokens"):
        own(right(11), planner="tutor", corruption=corruption)
    assert "cannot be split into shares" in latex("table-9-shares")


def test_runs_of_one_name_are_told_apart_without_their_ids():
    own(right(10))
    own(right(12), dtype="float32")
    assert list(column(tables(report())["conditions"], "n")) == ["no plan, dtype bfloat16", "no plan, dtype float32"]


def test_imported_llada_outputs_stand_beside_the_papers_baselines(shared):
    for length in (256, 128):
        files = sorted((shared / "data" / "llada-generations").glob(f"countdown_instruct_{length}_*"))
        assert thinkfirst("import", *files, "--from", "d1", "--name", f"at-{length}").status == 0
    document = report()
    beside = tables(document)["table-10-paper"]
    assert list(column(beside, "Paper").values()) == ["19.1%", "21.1%"]
    assert list(column(beside, "Ours, d1", "value").values()) == [50 / 256, 53 / 256]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--run", "nobody"), "No run matches"),
        (("--grader", "d2"), "Unknown grader"),
        (("--confidence", "95"), "between 0.5 and 1"),
        (("--x", "step"), "Did you mean 'steps'"),
        (("--series", "planner"), "without --x"),
        (("--x", "corrupt", "--series", "corruption"), "both name"),
        (("--x", "steps"), "has it at 128"),
        (("--x", "budget"), "No run uses budget"),
        (("--to", "word"), "Unknown format"),
        (("--to", "csv", "--output", "out.html"), "named as html"),
        (("--output", "out.csv"), "several tables"),
        (("--output", "out.pdf"), "several figures"),
        (("--output", "no/such/out.html"), "folder does not exist"),
        (("--output", DB), "is the database"),
    ],
)
def test_bad_input_gets_one_line(flags, message):
    own(right(1, 2))
    result = thinkfirst("report", *flags)
    assert (result.status, len(result.err.splitlines())) == (2, 1)
    assert message in result.err
