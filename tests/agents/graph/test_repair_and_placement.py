"""`--graph repair`, `--placement` and `--guide`, as settings like any other."""

import json
from pathlib import Path

import pytest

import agents
from agents.experiments.solving import solve_problem
from agents.experiments.spec import flag_grid
from agents.graph.distilling import lessons_of_runs
from agents.graph.placement import place_plan
from agents.models.catalog import Catalog, Machine
from agents.serving.chat import Chat, choice_of
from store.canvas import GivenPiece
from store.database import Database
from store.queries import list_runs
from tests.support.commands import TINY, thinkfirst
from tests.support.lab import sql, texts, traces

MINI = ("--benchmark", "mini-math-hard", "--executor", "mini")
GENERATIONS = "SELECT count(*) FROM generation"


def evaluate(*flags, limit=2):
    result = thinkfirst("eval", *MINI, "--limit", limit, "--json", *flags)
    assert result.status == 0, result.err
    return result.json


def test_a_repair_keeps_the_sure_start_of_the_bare_solution_and_pays_for_the_rest():
    evaluate("--planner", "none", limit=8)
    forecast = thinkfirst("eval", *MINI, "--limit", 8, "--planner", "reference", "--graph", "repair", "--dry-run")
    evaluate("--planner", "reference", "--graph", "repair", limit=8)
    bare, repaired = traces(1), traces(2)
    unsure = [label for label, trace in bare.items() if min(trace["confidences"][: trace["output_tokens"]]) < 0.9]
    assert 0 < len(unsure) < 8
    assert f"Total: {len(unsure)} new call" in forecast.out
    for label, trace in repaired.items():
        draft = bare[label]
        if label not in unsure:
            assert trace["completion"] == draft["completion"]
            assert trace["plan"] is None
            continue
        cut = next(at for at, confidence in enumerate(draft["confidences"]) if confidence < 0.9)
        assert trace.get("kept", []) == list(range(cut))
        assert trace["token_ids"][:cut] == draft["token_ids"][:cut]
        assert trace["confidences"][:cut] == draft["confidences"][:cut]
        assert trace["forward_passes"] - draft["forward_passes"] <= 16 - cut // 8 * 4
        assert trace["plan"] in trace["prompt"]


@pytest.mark.parametrize(
    ("flags", "recorded"),
    [
        (("--graph", "repair", "--remask-below", 1), {"graph": "repair", "remask_below": 1}),
        (("--graph", "repair", "--remask-below", 1, "--placement", "markers"), {"placement": "markers"}),
        (("--placement", "canvas"), {"placement": "canvas"}),
        (("--guide", "plan", "--cfg-scale", 2), {"guide": "plan"}),
    ],
)
def test_a_setting_is_stored_resumed_and_repeated(flags, recorded):
    flags = ("--planner", "reference", "--format", "strategy", *flags)
    [run] = evaluate(*flags)
    assert run["condition"].items() >= recorded.items()
    made = sql(GENERATIONS)
    evaluate(*flags)
    assert sql(GENERATIONS) == made
    thinkfirst("export", "-o", "runs.jsonl")
    [repeated] = thinkfirst("eval", "runs.jsonl", "--db", "again.db", "--json").json
    assert repeated["condition"] == run["condition"]
    assert texts(1, "again.db") == texts(1)


def test_the_defaults_and_a_guide_with_no_guidance_are_the_plain_run():
    plain = evaluate("--planner", "reference,none")
    spelled = evaluate("--planner", "reference,none", "--placement", "message", "--guide", "prompt,plan")
    assert [run["id"] for run in spelled] == [run["id"] for run in plain]


def test_guidance_on_the_plan_leaves_a_bare_solution_alone():
    evaluate("--planner", "none,reference")
    evaluate("--planner", "none,reference", "--cfg-scale", 2, "--guide", "plan,prompt")
    calls = [sql(f"SELECT generation_id FROM trace WHERE run_id = {run} ORDER BY problem_id") for run in range(1, 7)]
    assert calls[2] == calls[0]
    assert len(set(map(tuple, calls))) == 5
    on_plan, on_prompt = ({label: each["confidences"] for label, each in traces(run).items()} for run in (5, 6))
    assert on_plan != on_prompt


def test_steps_are_pinned_at_even_spaces_and_markers_hold_none_of_the_plan():
    mini = Catalog(Machine(device="cpu")).model("mini")
    plan = "Step 1: Add 4. Step 2: Double it. Step 3: Stop."

    def shown(placement):
        positions = place_plan(plan, placement).lay_out(mini, 64)
        assert len(positions) == 64
        return "".join("_" if token is None else mini.decode([token.id]) for token in positions).split("\n")[1:]

    assert [line.rstrip("_") for line in shown("canvas")] == ["Step 1: Add 4.", "Step 2: Double it.", "Step 3: Stop."]
    assert [line.rstrip("_") for line in shown("markers")] == ["Step 1:", "Step 2:", "Step 3:"]
    for placement in ("canvas", "markers"):
        gaps = [line.count("_") for line in shown(placement)]
        assert max(gaps) - min(gaps) <= 1
    assert place_plan(plan, "message") is None


def test_no_answer_is_ever_read_from_a_pinned_plan():
    Path("one.jsonl").write_text(json.dumps({"question": "How many pens?", "answer": 98765, "plan": "\\boxed{98765}"}))
    tiny = ("--executor", TINY / "llada", "--gen-length", 32, "--template", "mini")
    placed = thinkfirst("eval", "--data", "one.jsonl", *tiny, "--planner", "file:one.jsonl", "--placement", "canvas")
    assert placed.status == 0, placed.err
    [trace] = traces(1).values()
    assert "\\boxed{98765}" in trace["completion"]
    assert "98765" not in trace["prompt"]
    thinkfirst("export", "-o", "runs.jsonl")
    thinkfirst("export", "--to", "csv", "-o", "runs.csv")
    assert thinkfirst("import", "runs.jsonl", "--from", "thinkfirst", "--db", "whole.db").status == 0
    assert thinkfirst("import", "runs.csv", "--from", "table", "--db", "table.db").status == 0
    Path("traces.json").write_text(json.dumps([trace]))
    as_json = thinkfirst("import", "traces.json", "--from", "table", "--problem-column", "problem", "--db", "json.db")
    assert as_json.status == 0, as_json.err
    for db in ("thinkfirst.db", "whole.db", "table.db", "json.db"):
        assert thinkfirst("regrade", "--db", db).status == 0
        assert sql("SELECT DISTINCT correct FROM verdict", db) == [(0,)]


def test_a_plan_that_only_markers_stood_for_is_no_lesson():
    evaluate("--planner", "reference", "--format", "strategy", "--placement", "message,markers")
    with Database.open("thinkfirst.db") as database, database.read() as connection:
        lessons = [list(lessons_of_runs(connection, Catalog(), [run], None, None)) for run in list_runs(connection)]
    assert list(map(len, lessons)) == [2, 0]


def test_a_plan_that_only_markers_stood_for_leaks_nothing():
    row = {"question": "How many pens?", "answer": 2, "plan": "Add. The answer is 2."}
    Path("one.jsonl").write_text(json.dumps(row))
    flags = ("--executor", "mini", "--planner", "file:one.jsonl", "--placement", "message,markers")
    assert thinkfirst("eval", "--data", "one.jsonl", *flags).status == 0
    stored = "SELECT plan, plan_shown, leak FROM trace ORDER BY run_id"
    expected = [(row["plan"], row["plan"], "true"), (row["plan"], "Step 1:\nStep 2:", "none")]
    assert sql(stored) == expected
    assert thinkfirst("regrade").status == 0
    assert sql(stored) == expected


def test_a_dry_run_foresees_the_known_plans_that_do_not_fit():
    def warnings(*flags):
        result = thinkfirst("eval", *MINI, "--limit", 2, "--placement", "canvas", "--dry-run", *flags)
        assert result.status == 0, result.err
        return " ".join(result.err.split())

    assert "2 known plan(s) would be errors" in warnings("--planner", "reference", "--gen-length", 16)
    assert "does not fit" not in warnings("--planner", "reference", "--gen-length", 96)
    assert "does not fit" not in warnings("--planner", "mini-ar", "--gen-length", 16)


def test_shots_need_no_room_for_a_plan_that_is_not_in_the_prompt():
    flags = ("--planner", "mini-ar", "--budget", 40, "--placement", "canvas", "--shots", 1, "--dry-run")
    assert evaluate(*flags)["runs"]


def test_a_watcher_sees_the_pins_and_a_client_gets_only_the_models_tokens():
    steps = []
    flags = flag_grid({"executor": "mini", "placement": "canvas"})
    solved = solve_problem("Mia has 3 pens.", flags, Machine(), None, plan="Count 987.", on_step=steps.append)
    assert "".join(piece.text for piece in steps[0] if isinstance(piece, GivenPiece)) == "\nCount 987."
    mini = Catalog(Machine()).model("mini")
    call = solved.trace.generation
    messages = [{"role": "user", "content": "Mia has 3 pens."}]
    whole = choice_of(call, Chat(messages=messages), [mini])
    cut = choice_of(call, Chat(messages=messages, max_tokens=2), [mini])
    assert "987" not in whole.text
    assert cut.text == "".join(call.details["pieces"][len(call.details["pinned"]) :][:2])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--executor", "mini-ar", "--graph", "repair"), "takes no canvas, which --graph repair needs"),
        (("--executor", "mini-ar", "--placement", "canvas"), "mini-ar takes no canvas"),
        (("--executor", "mini-ar", "--guide", "plan"), "mini-ar has no guidance"),
        (("--executor", TINY / "llada2.2", "--placement", "markers"), "inserts and deletes tokens"),
        (("--executor", "mini", "--placement", "canvass"), "Unknown placement"),
        (("--executor", "mini", "--guide", "plans"), "Unknown guide"),
        (("--executor", "mini", "--placement", "canvas", "--guide", "plan"), "cannot go with --placement canvas"),
        (("--executor", "mini", "--placement", "canvas"), "The plan does not fit the canvas"),
    ],
)
def test_what_cannot_be_honoured_is_refused_in_one_line(flags, message):
    result = thinkfirst("solve", "Mia has 3 pens.", "--plan", "Count every pen. " * 5, *flags)
    assert result.status == 2
    assert message in result.err
    assert len(result.err.strip().splitlines()) == 1


@pytest.mark.parametrize("family", ["qwen3-mdlm", "sdar", "llada2.2"])
def test_other_families_keep_the_start_of_a_draft(family):
    tiny = {"executor": TINY / family, "gen_length": 32, "template": "mini"}
    draft = agents.solve("What is 3 + 4?", planner="none", **tiny).generation.details
    first = draft["confidences"][0]
    cut = next(at for at, confidence in enumerate(draft["confidences"]) if confidence < first)
    trace = agents.solve("What is 3 + 4?", plan="Add.", graph="repair", remask_below=first, **tiny)
    assert trace.generation.details["kept"] == list(range(cut))
    assert trace.generation.details["token_ids"][:cut] == draft["token_ids"][:cut]
