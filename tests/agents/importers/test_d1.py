import gzip
import json
from pathlib import Path

import pytest

from agents.data import load_dataset
from agents.grading.numbers import parse_number
from agents.importers import d1
from agents.importers.samples import ImportOptions
from store.keys import problem_key
from tests.support.commands import thinkfirst


def shard(name, items, length=128, **more):
    generations = [{"question": q, "generations": text, "ground_truth": gold} for q, text, gold in items]
    about = {"model_path": f"/{name}/LLaDA-8B-Instruct/", "checkpoint_path": "", "gen_length": length, **more}
    Path(name).write_text(json.dumps({"generations": generations, "diffusion_steps": length // 2, **about}))
    return name


def load(*arguments):
    return thinkfirst("import", *arguments, "--from", "d1", "--json")


FIRST = [("One?", "\\boxed{1,250}<|eot_id|><|endoftext|>", 1250.0), ("Two?", "First we<|eot_id|>", 2.0)]
SECOND = [("Three?", "We add and then", 3.0), ("Four?", "\\boxed{4}<|eot_id|>", 4.0)]


def test_shards_make_one_run_in_any_order():
    files = [shard("gsm8k_0.json", FIRST), shard("gsm8k_1.json", SECOND)]
    (run,) = load(*files, "--name", "base").json
    assert (run["name"], run["benchmark"], run["planner"], run["executor"]) == ("base", "gsm8k", "none", "llada")
    assert (run["n"], run["accuracy"], run["ended_early"], run["out_of_canvas"]) == (4, 0.5, 1, 1)
    assert (run["executor_model"], run["cost_usd"]) == ("GSAI-ML/LLaDA-8B-Instruct", None)
    assert thinkfirst("runs", "--grader", "d1", "--json").json[0]["accuracy"] == 0.25
    assert thinkfirst("traces", "--class", "no-answer", "--json").json[0]["problem"] == "Two?"
    before = thinkfirst("export").out
    assert '"paper_models":{"executor":"llada-8b-instruct"}' in before
    assert load(*reversed(files), "--name", "again").json[0]["added"] == 0
    assert thinkfirst("export").out == before


def test_lengths_and_checkpoints_become_runs_of_their_own():
    files = [shard("gsm8k_a.json", FIRST), shard("gsm8k_b.json", FIRST, 256)]
    assert [run["name"] for run in load(*files, "--name", "x").json] == ["x-128", "x-256"]
    assert "gen_length 256, not 128" in load(*files, "--gen-length", 128).err
    (tuned,) = load(shard("gsm8k_c.json", FIRST, checkpoint_path="/runs/step-90")).json
    assert tuned["executor"] == "llada+step-90"
    assert "paper_models" not in thinkfirst("export", "--run", tuned["id"]).out


def test_an_unknown_null_gold_is_wrong_for_d1_and_ungraded_by_default():
    result = load(shard("gsm8k_0.json", [("Below zero?", "\\boxed{-1}", None), *FIRST]))
    assert (result.json[0]["n"], result.json[0]["ungraded"]) == (2, 1)
    assert "stored ungraded: 1" in result.err
    assert thinkfirst("show", 1, "--json").json["verdicts"]["d1"]["correct"] is False


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"generations": [{"question": "x", "gen', "ends in the middle"),
        ('{"generations": [{"question": "x", "ground_truth": 1}]}', "generations.0.generations is missing"),
        ('{"generations": []}', "no generations"),
        ('{"generations":' + "[" * 5000 + "]" * 5000 + "}", "nested"),
        ('{"generations": [{"question": "x", "generations": "", "ground_truth": "many"}]}', "not one number"),
    ],
    ids=["cut", "field", "empty", "deep", "gold"],
)
def test_one_bad_file_stops_the_whole_import(content, message):
    Path("gsm8k_1.json").write_text(content)
    result = load(shard("gsm8k_0.json", FIRST), "gsm8k_1.json")
    assert (result.status, result.err.count("\n")) == (2, 1)
    assert message in result.err and "gsm8k_1.json" in result.err
    assert not Path("thinkfirst.db").exists()


def test_the_wrong_benchmark_and_overlapping_runs_are_refused():
    assert "holds gsm8k problems" in load(shard("gsm8k_0.json", FIRST), "--benchmark", "sudoku").err
    assert "another result" in load("gsm8k_0.json", shard("gsm8k_1.json", [("One?", "\\boxed{3}", 1250.0)])).err


@pytest.mark.parametrize(
    ("task", "data"),
    [
        ("gsm8k", "gsm8k/test.jsonl"),
        ("math500", "math500/test.jsonl"),
        ("countdown", "countdown/countdown_cd3_test.jsonl"),
        ("sudoku", "sudoku/4x4_test_sudoku.csv"),
    ],
)
def test_real_generations_pair_with_our_own_problems_and_golds(shared, task, data):
    ours = {problem.key: problem.gold for problem in load_dataset(task, shared / "data" / data).problems}
    files = sorted((shared / "data" / "llada-generations").glob(f"{task}_instruct_128_*.json"))
    samples = [sample for file in files for sample in d1.read(file, ImportOptions())[0].samples]
    assert len(samples) >= 256
    for sample in samples:
        gold = ours[problem_key(sample.text)]
        assert sample.gold == gold or (
            parse_number(gold) is not None and parse_number(sample.gold) == parse_number(gold)
        )


def test_real_gsm8k_generations_give_the_published_verdicts_and_paired_table(shared):
    folder = shared / "data" / "llada-generations"
    for length in (128, 256):
        assert load(*folder.glob(f"gsm8k_instruct_{length}_*.json"), "--name", f"length-{length}").json[0]["n"] == 1130
    with gzip.open(folder / "verdicts.jsonl.gz") as file:
        reference = [row for row in map(json.loads, file) if row["task"] == "gsm8k"]
    for run in thinkfirst("runs", "--grader", "d1", "--json").json:
        right = sum(row["d1_correct"] for row in reference if row["gen_length"] == run["condition"]["gen_length"])
        assert run["accuracy"] == pytest.approx(right / 1130)
    (row,) = thinkfirst("stats", "--compare", "length-256", "length-128", "--grader", "d1", "--json").json
    assert [row[cell] for cell in ("both_right", "fixed", "broken", "both_wrong")] == [684, 179, 99, 168]
    assert row["p_exact"] == pytest.approx(1.847e-06, rel=1e-3)
