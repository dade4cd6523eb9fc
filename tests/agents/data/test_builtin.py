import hashlib
import json
import re
from pathlib import Path

import pytest

from agents.data import BENCHMARKS, check_golds, load_dataset
from store import InputError

COPIES = {
    "gsm8k": ("gsm8k/test.jsonl", 1319),
    "math500": ("math500/test.jsonl", 500),
    "humaneval": ("humaneval/HumanEval.jsonl.gz", 164),
    "mbpp": ("native/mbpp/mbpp.jsonl", 500),
    "countdown": ("countdown/countdown_cd3_test.jsonl", 256),
    "sudoku": ("sudoku/4x4_test_sudoku.csv", 500),
    "dart5": ("dart5/math-train-level5.derived.jsonl", 2301),
    "arc-challenge": ("arc-challenge/ARC-Challenge-Test.jsonl", 1172),
    "aime24": ("aime24/test.jsonl", 30),
}


def local(name, *rows):
    Path("copy.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return load_dataset(name, Path("copy.jsonl"))


def test_every_benchmark_is_pinned_and_asks_for_the_reply_layout():
    assert set(BENCHMARKS) == {*COPIES, "livecodebench", "mini-math", "mini-math-hard"}
    for benchmark in BENCHMARKS.values():
        assert re.search("<reasoning>.*</reasoning>.*<answer>.*</answer>$", benchmark.instruction, re.DOTALL)
        for source in (source for download in benchmark.downloads for source in download.sources()):
            assert re.match("https://.*/[0-9a-f]{40}/", source.url)
            assert source.sha256 or benchmark.name == "dart5"


def test_mini_math_needs_no_download():
    dataset = load_dataset("Mini_Math")
    assert (dataset.benchmark, len(dataset.problems)) == ("mini-math", 500) and BENCHMARKS["mini-math"].is_cached()
    check_golds(dataset, dataset.problems)


def test_an_unknown_benchmark_or_none_is_refused_with_the_known_ones():
    for name in ("gsm9k", None):
        with pytest.raises(InputError, match=r"gsm8k.*--data"):
            load_dataset(name)


@pytest.mark.parametrize("name", COPIES)
def test_the_real_file_loads_whole_matches_its_checksum_and_its_golds_pass(shared, name):
    path, count = shared / "data" / COPIES[name][0], COPIES[name][1]
    dataset = load_dataset(name, path)
    assert len(dataset.problems) == len({problem.id for problem in dataset.problems}) == count
    if name != "dart5":
        checksums = [source.sha256 for source in BENCHMARKS[name].downloads[0].sources()]
        assert hashlib.sha256(path.read_bytes()).hexdigest() in checksums
    if dataset.grader != "code":  # references are run in other tests
        check_golds(dataset, dataset.problems)


def test_both_layouts_of_arc_give_the_same_problems(shared):
    first, second = (load_dataset("arc-challenge", path) for path in (shared / "data/arc-challenge").glob("*.[jp]*"))
    assert first.hash == second.hash


def test_a_limit_of_256_gives_the_sudokus_that_d1_evaluates(shared):
    dataset = load_dataset("sudoku", shared / "data" / COPIES["sudoku"][0])
    rows = json.loads((shared / "data/sudoku/d1-rows.json").read_text())
    assert {int(problem.id) for problem in dataset.sample(256, seed=3)} == set(rows)


def test_a_sudoku_saved_as_a_number_gets_its_leading_empty_cells_back():
    dataset = local("sudoku", {"Puzzle": 30301021434321, "Solution": 1234341221434321})
    assert dataset.problems[0].text.endswith(" 0030301021434321")
    check_golds(dataset, dataset.problems)


def test_countdown_reads_a_list_or_a_text_and_refuses_anything_else():
    for row in ({"input": "3,10,7", "output": "23"}, {"nums": [3, 10, 7], "target": 23}):
        (problem,) = local("countdown", row).problems
        assert (problem.text, problem.gold) == ("Numbers: [3, 10, 7]\nTarget: 23", "23")
    with pytest.raises(InputError, match=r"line 1.*whole numbers"):
        local("countdown", {"input": "three", "output": "23"})


def test_dart5_takes_each_level_5_problem_once_from_math_or_from_the_pool(caplog):
    math = [
        {"problem": "Hard?", "level": "Level 5", "type": "Algebra", "solution": r"It is $\boxed{2}$."},
        {"problem": "Easy?", "level": "Level 1", "type": "Algebra", "solution": r"It is $\boxed{1}$."},
        {"problem": "Blank?", "level": "Level 5", "type": "Algebra", "solution": r"It is $\boxed{}$."},
    ]
    sampled = {"query": "Hard?", "gt_ans": "2", "query_id": "a", "query_metadata": {"level": 5}}
    pool = [sampled, sampled, {**sampled, "query": "Easy?", "query_id": "b", "query_metadata": {"level": 1}}]
    for rows in (math, pool):
        assert [(problem.text, problem.gold) for problem in local("dart5", *rows).problems] == [("Hard?", "2")]
    assert "answer is empty: copy.jsonl, line 3" in caplog.text and "of its 3 rows" in caplog.text
