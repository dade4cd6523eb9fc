import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from store.commands.canvas import MASK
from store.database import Database
from store.filters import TraceFilter, find_page
from store.generations import add_generation
from store.keys import digest
from store.queries import list_runs
from store.records import Generation, Label, NewTrace
from store.writing import update_run
from tests.support.commands import start, thinkfirst
from tests.support.stores import problems, store_run, verdict

DB = "thinkfirst.db"
HOSTILE = "[bold red]x[/] :smile: \x1b[2J\x1b]0;title\x07 \u202e"


@pytest.fixture(autouse=True)
def _eighty_columns(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")


def call(text, role="completion", **values):
    with Database.open(DB, write=True) as database, database.write() as connection:
        return add_generation(connection, Generation(digest([role, text]), role, text, **values))


def listed(*flags):
    return [trace["problem_id"] for trace in thinkfirst("traces", *flags, "--json").json]


@pytest.fixture
def pair():
    """Problem 1 is fixed, 3 is broken, 4 is an error in the baseline, and the plan arm stores them in reverse."""
    store_run(DB, [1, 0, 0, 1, "error"])
    store_run(DB, [1, 0, 0, 1, 1], data=problems(6)[4::-1] + problems(6)[5:], planner="sonnet")


def test_runs_on_a_missing_database_says_so_and_creates_none():
    assert "no runs yet" in thinkfirst("runs").out
    assert thinkfirst("runs", "--json").json == []
    assert thinkfirst("label", 1, "no-answer").status == 2
    assert not Path(DB).exists()


def test_runs_shows_all_that_qualifies_an_accuracy():
    plan = call("Add.", "plan", output_tokens=80, stop_reason="length")
    failures = [
        NewTrace(call(reason), plan="Add.", plan_generation=plan, verdicts=(verdict(0, reason=reason),))
        for reason in ("ended-early", "out-of-canvas")
    ]
    run_id = store_run(DB, [*failures, 1, 1, "error"], planner="sonnet", seeds=(1, 2, 3))
    with Database.open(DB, write=True) as database, database.write() as connection:
        update_run(connection, run_id, stop_rule={"rule": "sequential", "n": 5, "of": 50})
    out = thinkfirst("runs").out
    for phrase in (
        *("40.0–60.0%", "unknown", "Grader: default (numeric)", "claude-sonnet-4-6", "GSAI-ML/LLaDA-8B-Instruct"),
        *("mean 80 tokens, 100.0% truncated", "1 error", "1 ended early", "stopped early", "5 of 50"),
    ):
        assert phrase in out
    assert "1 out of canvas" in " ".join(out.split())
    assert "zero by construction" in " ".join(out.split())
    assert max(map(len, out.splitlines())) <= 80


def test_one_name_for_two_models_shows_each_id():
    store_run(DB, [1], executor_model={"model": "first/weights"})
    store_run(DB, [1], executor_model={"model": "second/weights"})
    out = thinkfirst("runs").out
    assert "(first/weights)" in out and "(second/weights)" in out


def test_runs_adds_only_what_a_name_leaves_out():
    store_run(DB, [1], planner="sonnet", budget=50, gen_length=128, name="gsm8k/llada/sonnet/budget-50")
    for dtype in ("float32", "bfloat16"):
        store_run(DB, [1], dtype=dtype, name="gsm8k/llada/none")
    store_run(DB, [1], planner="self", name="mine")
    lines = [line.strip() for line in thinkfirst("runs").out.splitlines() if line.startswith("    ")]
    unsaid = ["gen_length=128", "dtype=float32", "dtype=bfloat16", "gsm8k, planner self, executor llada"]
    assert [line for line in lines if not line.startswith("plans:")] == unsaid


def test_the_baseline_has_the_same_plan_settings_and_seed_and_other_differences_are_named():
    def baseline(run, against):
        (trace,) = thinkfirst("traces", "--run", run, "--json").json
        return thinkfirst("show", trace["id"], "--against", against, "--json").json["against"]["run_id"]

    _, short = (store_run(DB, [1], planner="sonnet", budget=budget) for budget in (100, 50))
    assert baseline(store_run(DB, [0], planner="sonnet", budget=50, corruption="shuffled"), "sonnet") == short
    one, two = (store_run(DB, [0], temperature=0.7, seed=seed) for seed in (1, 2))
    sampled = [store_run(DB, [1], planner="haiku", temperature=0.7, seed=seed) for seed in (2, 3)]
    assert [baseline(run, "none") for run in sampled] == [two, one]
    assert "differ in" not in thinkfirst("traces", "--run", "haiku", "--fixed").out
    assert f"runs {short} and {one} differ in temperature." in thinkfirst("traces", "--run", short, "--fixed").out


def test_a_graph_is_no_confound_where_it_is_what_is_compared():
    bare, planned = store_run(DB, [1]), store_run(DB, [1], planner="sonnet")
    cascade, vote = store_run(DB, [1], planner="sonnet", graph="cascade"), store_run(DB, [1], graph="vote")
    for run, against, warned in ((cascade, bare, False), (cascade, planned, False), (vote, planned, True)):
        assert ("differ in graph" in thinkfirst("traces", "--run", run, "--against", against).out) == warned


def test_show_names_who_wrote_this_solution_and_its_plan_under_a_graph():
    def call(role, model):
        with Database.open(DB, write=True) as database, database.write() as connection:
            return add_generation(connection, Generation(digest([role, model]), role, "Add.", {"model": model}))

    llada, dream = call("completion", "GSAI-ML/LLaDA-8B-Instruct"), call("completion", "org/dream")
    said = {
        ("none for this solution", "llada"): NewTrace(llada),
        ("sonnet", "llada"): NewTrace(llada, "Add.", call("plan", "claude-sonnet-4-6")),
        ("claude-haiku-4-5", "org/dream"): NewTrace(dream, "Add.", call("plan", "claude-haiku-4-5")),
        ("no model: the graph gave the plan", "llada"): NewTrace(llada, "Add."),
    }
    store_run(DB, list(said.values()), planner="sonnet", graph="cascade")
    for trace_id, (planner, executor) in enumerate(said, 1):
        words = " ".join(thinkfirst("show", trace_id).out.split())
        assert f"Planner {planner} " in words and f"Executor {executor} " in words


def test_runs_of_solve_are_listed_only_alone_or_on_request():
    store_run(DB, [1])
    with closing(sqlite3.connect(DB)) as connection, connection:
        connection.execute("UPDATE run SET origin = 'solve'")
    assert len(thinkfirst("runs", "--json").json) == 1
    other = store_run(DB, [1], planner="self")
    assert [run["id"] for run in thinkfirst("runs", "--json").json] == [other]
    assert len(thinkfirst("runs", "--all", "--json").json) == 2


def test_filters_pair_problems_across_datasets_and_never_count_an_error_as_wrong(pair):
    assert listed("--run", "sonnet", "--fixed") == ["1"]
    assert listed("--run", "sonnet", "--broken", "--against", 1) == ["3"]
    assert listed("--run", "none", "--fixed", "--broken", "--against", "sonnet") == ["1", "3"]
    assert listed("--run", "none", "--wrong") == ["1", "2"]
    assert listed("--run", "none", "--right", "--error") == ["0", "3", "4"]
    assert thinkfirst("traces", "--run", "none", "--fixed").status == 2


def test_an_ambiguous_baseline_is_refused_with_its_candidates():
    for planner in ("self", "sonnet", "haiku"):
        store_run(DB, [1], planner=planner, name="x")
    result = thinkfirst("traces", "--run", "self", "--fixed", "--against", "x")
    assert result.status == 2 and "runs 2, 3" in result.err


def test_search_is_literal_and_ignores_case_and_leak_and_reason_filter():
    traces = [
        NewTrace(call("100% of ÉCLAIRS"), plan="Count_them", leak="true", verdicts=(verdict(1),)),
        NewTrace(call("100 pies"), plan="Count them", leak="none", verdicts=(verdict(0, reason="ended-early"),)),
    ]
    store_run(DB, traces, planner="sonnet")
    for flags in (("--search", "100%"), ("--search", "count_"), ("--search", "éclairs"), ("--leak", "true")):
        assert listed(*flags) == ["0"]
    assert listed("--search", "WHAT IS 1") == listed("--reason", "ended-early") == ["1"]
    assert listed("--search", "' OR 1=1 --") == []
    assert "ended-early" in thinkfirst("traces", "--reason", "early").out


def test_pages_cover_every_trace_once_and_json_is_not_paged():
    store_run(DB, [1] * 230)
    everything = listed()
    assert everything == [str(index) for index in range(230)]
    assert [id_ for page in (1, 2, 3) for id_ in listed("--page", page, "--page-size", 100)] == everything
    assert "21 to 40 of 230" in thinkfirst("traces", "--page", 2).out
    assert "the last is 12" in thinkfirst("traces", "--page", 13).err
    with Database.open(DB) as database, database.read() as connection:
        page = find_page(connection, list_runs(connection), TraceFilter(), 0, 10, look_ahead=50)
    assert (len(page.traces), page.total, page.exact) == (10, 60, False)


def test_a_users_label_overrules_a_rule_and_can_be_taken_back():
    ruled = NewTrace(call("no"), verdicts=(verdict(0),), label=Label("rule", "no-answer"))
    store_run(DB, [ruled, 0, 1, "error"])
    assert listed("--class", "unclassified") == ["1"]
    labels = thinkfirst("label", 1, "Plan wrong", "--note", "step 2", "--json").json["labels"]
    assert [(label["source"], label["evidence"]) for label in labels] == [("user", "step 2"), ("rule", "")]
    assert (listed("--class", "plan-wrong"), listed("--class", "no-answer")) == (["0"], [])
    assert "no-answer (rule)" in thinkfirst("label", 1, "--remove").out
    for refused in ((3, "no-answer"), (4, "no-answer"), (2, "plan-wrnog"), (2, "--remove"), (99, "no-answer"), (2,)):
        result = thinkfirst("label", *refused)
        assert result.status == 2 and result.err.count("\n") == 1


def test_show_sets_one_problem_under_two_runs_side_by_side(pair):
    (fixed,) = thinkfirst("traces", "--run", "sonnet", "--fixed", "--json").json
    out = thinkfirst("show", fixed["id"], "--against", "none").out
    assert any("Solution: right" in line and "Solution: wrong" in line for line in out.splitlines())
    assert "Add one." in out and "Fixed: right in run 2" in out
    assert max(map(len, out.splitlines())) <= 80
    other = thinkfirst("show", fixed["id"], "--against", "none", "--json").json["against"]
    assert (other["run_id"], other["problem"]) == (1, fixed["problem"])


def test_the_answer_and_a_leaked_gold_are_marked_in_colour(monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    trace = NewTrace(call("1 of 10: \\boxed{1}, not 21"), plan="It is 1.", leak="true", verdicts=(verdict(1),))
    store_run(DB, [trace], planner="sonnet")
    out = thinkfirst("show", 1).out
    assert "1 of 10: \\boxed{\x1b[1;7;32m1\x1b[0m}, not 21" in out
    assert "It is \x1b[7;33m1\x1b[0m." in out


def test_replay_commits_tokens_in_their_order():
    details = {"pieces": ["one", " two", " three", "<|eot_id|>"], "commit_steps": [2, 0, 1, 1]}
    store_run(DB, [NewTrace(call("one two three", details=details), verdicts=(verdict(1),)), 1])
    frames = [line.strip("│ ") for line in thinkfirst("show", 1, "--replay").out.splitlines() if "two" in line]
    assert frames[:3] == [f"{MASK} two{MASK * 2}", f"{MASK} two three·", "one two three·"]
    assert "no denoising" in thinkfirst("show", 2, "--replay").err


def test_text_stays_text_in_every_view():
    data = [replace(problems(1)[0], text=HOSTILE, gold=HOSTILE, id=HOSTILE)]
    completion = call(HOSTILE, details={"pieces": [HOSTILE], "commit_steps": [0]})
    wrong = replace(verdict(0), answer=HOSTILE)
    trace = NewTrace(completion, plan=HOSTILE, verdicts=(wrong,), label=Label("judge", "plan-wrong", HOSTILE))
    store_run(DB, [trace], data=data, name=HOSTILE, planner=HOSTILE)
    store_run(DB, [NewTrace(error=HOSTILE)], data=data)
    for command in (("runs",), ("traces",), ("show", 1, "--replay"), ("show", 1, "--against", 2)):
        out = thinkfirst(*command).out
        assert "[bold red]x[/]" in out
        assert not set(out) & set("\x1b\x07\u202e😄")


def test_browsing_does_not_wait_for_a_writer(pair):
    with Database.open(DB, write=True) as database, database.write() as connection:
        update_run(connection, 1, name="uncommitted")
        assert thinkfirst("runs", "--json").json[0]["name"] == "gsm8k-none"
        assert thinkfirst("traces").status == thinkfirst("show", 1).status == 0


def test_runs_loses_no_figure_to_a_narrow_terminal_with_no_unicode(monkeypatch):
    store_run(DB, [1, 0])
    monkeypatch.setenv("COLUMNS", "20")
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    out, err = start("runs").communicate()
    assert "2     50.0%" in out and not err
