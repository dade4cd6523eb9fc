"""Train, validation and test splits: of the built-in benchmarks, of users' files, and in stored runs."""

import json
from itertools import combinations
from pathlib import Path

import pytest

import agents
from agents.data import BENCHMARKS, Columns, load_dataset
from agents.data.shots import read_examples
from store import InputError
from store.selection import select_runs
from store.splits import SPLITS

SUMS = [{"question": f"What is {number} + 1?", "answer": number + 1} for number in range(200)]


def saved(rows, name="mine.jsonl"):
    Path(name).write_text("\n".join(map(json.dumps, rows)))
    return Path(name)


def texts(benchmark=None, **settings):
    return {problem.text for problem in agents.problems(benchmark, **settings)}


def test_no_mini_problem_is_in_two_splits():
    splits = [texts("mini-math", split=split) for split in SPLITS]
    assert list(map(len, splits)) == [5000, 500, 500]
    assert not any(first & second for first, second in combinations(splits, 2))
    assert splits[2] == texts("mini-math")


def test_gsm8k_holds_its_validation_part_out_of_the_train_file(shared):
    file = shared / "data/gsm8k/train.jsonl"
    train, validation = (texts("gsm8k", data=file, split=split) for split in ("train", "validation"))
    assert (len(train), len(validation), len(train | validation)) == (6746, 727, 7473)


def test_the_test_file_is_never_a_train_split(shared):
    published = (shared / "data/gsm8k/test.jsonl").read_bytes()
    Path("renamed.jsonl").write_bytes(published)
    Path("gsm8k_test.jsonl").write_bytes(published + b"\n")
    for file in ("renamed.jsonl", "gsm8k_test.jsonl"):
        with pytest.raises(InputError, match="is a test file"):
            agents.problems("gsm8k", data=file, split="train")


def test_test_problems_are_left_out_of_a_train_file_beside_the_publishers_test_file(shared):
    Path("test.jsonl").write_bytes((shared / "data/gsm8k/test.jsonl").read_bytes())
    leaked = [json.loads(line) for line in Path("test.jsonl").read_text(encoding="utf-8").split("\n")[:20]]
    found = texts("gsm8k", data=saved([*leaked, *SUMS]), split="train")
    assert found == texts("gsm8k", data=saved(SUMS), split="train")


def test_the_train_file_is_not_a_test_split(shared):
    with pytest.raises(InputError, match="is a train file"):
        load_dataset("gsm8k", shared / "data/gsm8k/train.jsonl", split="test")


def test_a_train_file_given_without_a_split_is_used_whole_and_is_no_test_run(shared):
    Path("renamed.jsonl").write_bytes((shared / "data/gsm8k/train.jsonl").read_bytes())
    files = (Path("renamed.jsonl"), saved(SUMS, "train-00000.jsonl"), saved(SUMS, "copy.jsonl"))
    found = [load_dataset("gsm8k", file) for file in files]
    assert [(each.benchmark, len(each.problems)) for each in found] == [
        ("gsm8k-whole:train", 7473),
        ("gsm8k-whole:train", 200),
        ("gsm8k", 200),
    ]


def test_a_published_test_file_given_as_ones_own_has_no_train_split(shared):
    with pytest.raises(InputError, match="is the test file of gsm8k"):
        load_dataset(None, shared / "data/gsm8k/test.jsonl", split="train")


def test_a_validation_file_gives_neither_a_train_split_nor_shots():
    file = saved(SUMS, "ARC-Challenge-Dev.jsonl")
    with pytest.raises(InputError, match="is a validation file"):
        load_dataset("arc-challenge", file, split="train")
    with pytest.raises(InputError, match="is a validation file"):
        read_examples(file, BENCHMARKS["arc-challenge"], "choice", Columns(), None, True)


def test_shots_from_the_publishers_train_file_leave_out_its_validation_part(shared):
    file = shared / "data/gsm8k/train.jsonl"
    assert len(read_examples(file, BENCHMARKS["gsm8k"], "numeric", Columns(), None, True)) == 6746


def test_a_generated_test_problem_is_no_shot():
    tested = agents.problems("mini-math", limit=1)[0]
    file = saved([{"question": tested.text, "answer": tested.gold}, SUMS[0]])
    examples = read_examples(file, BENCHMARKS["mini-math"], "numeric", Columns(), None, True)
    assert [example.text for example in examples] == [SUMS[0]["question"]]


def test_math_train_leaves_out_the_rest_of_maths_test_set():
    rows = [{**row, "unique_id": f"{'test' if at % 2 else 'train'}/{at}"} for at, row in enumerate(SUMS)]
    both = [agents.problems("math500", data=saved(rows), split=split) for split in ("train", "validation")]
    assert sorted(problem.id for split in both for problem in split) == sorted(row["unique_id"] for row in rows[::2])


def test_mbpp_is_split_by_its_publishers_ids():
    ids = (1, 10, 11, 510, 511, 600, 601, 974)
    file = saved({"task_id": at, "text": f"Task {at}.", "code": "", "test_list": ["assert f()"]} for at in ids)
    found = [sorted(int(each.id) for each in agents.problems("mbpp", data=file, split=split)) for split in SPLITS]
    assert found == [[601, 974], [511, 600], [11, 510]]


def test_a_benchmark_with_no_train_split_says_so():
    with pytest.raises(InputError, match="humaneval has no train split"):
        agents.problems("humaneval", split="train", data=saved(SUMS))


def test_a_hash_splits_a_file_whatever_its_order_and_its_other_rows():
    splits = [texts(data=saved(SUMS), split=split) for split in SPLITS]
    assert sum(map(len, splits)) == len(set().union(*splits)) == len(texts(data="mine.jsonl")) == 200
    fewer = saved(SUMS[:50:-1], "fewer.jsonl")
    assert all(texts(data=fewer, split=split) < whole for split, whole in zip(SPLITS, splits, strict=True))


def test_a_split_column_decides_and_a_test_problem_is_in_no_other_split():
    marked = zip([*SUMS[:3], SUMS[2]], ("Train ", "dev", "train", "TEST"), strict=True)
    file = saved({**row, "Split": split} for row, split in marked)
    assert [texts(data=file, split=split) for split in SPLITS] == [{row["question"]} for row in SUMS[:3]]


@pytest.mark.parametrize("written", ["holdout", None])
def test_an_unknown_or_missing_split_is_refused_with_its_line(written):
    file = saved([{**SUMS[0], "split": "train"}, {**SUMS[1], "split": written}])
    with pytest.raises(InputError, match="line 2: 'split' must be train, validation or test"):
        agents.problems(data=file, split="train")


def test_a_run_records_its_split_in_its_name_and_for_selectors():
    settings = {"benchmark": "mini-math", "executor": "mini", "planner": "reference", "limit": 1}
    runs = [agents.evaluate(split=split, **settings)[0].run for split in ("train", "test", None)]
    assert [(run.id, run.split, run.name) for run in runs] == [
        (1, "train", "mini-math:train/mini/reference"),
        (2, "test", "mini-math/mini/reference"),
        (2, "test", "mini-math/mini/reference"),
    ]
    assert select_runs(runs, "split=train") == runs[:1]
