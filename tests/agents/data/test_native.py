"""Public files in their publishers' own layouts."""

import json
import re

import pytest

from agents.data import Columns, check_golds, load_dataset
from agents.grading import sandbox_status
from tests.support.commands import thinkfirst


@pytest.fixture
def native(shared):
    return shared / "data" / "native"


@pytest.mark.parametrize(
    ("file", "options", "count", "grader"),
    [
        ("svamp/SVAMP.json", {"columns": Columns("Body,Question")}, 1000, "numeric"),
        ("aqua/test.json", {}, 254, "choice"),
        ("mgsm/mgsm_de.tsv", {"header": False}, 250, "numeric"),
        ("qwen/sat_math.jsonl", {}, 32, "choice"),
        ("qwen/minerva_math.jsonl", {}, 272, "math"),
        ("bbh/dyck_languages.json", {}, 250, "exact"),
    ],
)
def test_a_public_file_loads_whole_and_its_golds_pass(native, file, options, count, grader):
    dataset = load_dataset(None, native / file, **options)
    assert (len(dataset.problems), dataset.grader) == (count, grader)
    check_golds(dataset, dataset.problems)
    for problem in dataset.problems if grader == "choice" else ():
        assert re.search(r"\nA\. .+\nB\. .+\nC\. .+\nD\. .+", problem.text)
        assert not re.search(r"^([A-E])\. \(?\1\)", problem.text, re.MULTILINE)


def test_mbpp_is_its_test_split_with_the_tests_in_the_prompt_and_its_setup_code_runs(native):
    dataset = load_dataset("mbpp", native / "mbpp/mbpp.jsonl")
    by_id = {int(problem.id): problem for problem in dataset.problems}
    assert list(by_id) == list(range(11, 511))
    assert all(test.strip() in problem.text for problem in dataset.problems for test in problem.fields["test"])
    assert len(load_dataset(None, native / "mbpp/mbpp.jsonl").problems) == 974
    if not sandbox_status()[0]:
        pytest.skip(sandbox_status()[1])
    check_golds(dataset, [by_id[11], by_id[56], by_id[367]])  # 56 calls its function `check`; 367 has setup code


def test_bbhs_outputs_score_as_published(native):
    outputs, metrics = (next((native / "bbh").glob(pattern)) for pattern in ("*255000.json", "*metrics.jsonl"))
    (run,) = thinkfirst("import", outputs, "--from", "table", "--json").json
    assert run["accuracy"] == pytest.approx(json.loads(metrics.read_text())["accuracy"] / 100)


def test_qwens_eight_samples_a_row_are_seeds_that_we_grade_as_it_did(native):
    flags = ("--completion-column", "code", "--gold-column", "gt", "--json")
    result = thinkfirst("import", native / "qwen/math_cot_100.jsonl", "--from", "table", *flags)
    assert [(run["seeds"], run["n"]) for run in result.json] == [([seed], 100) for seed in range(8)]
    assert re.findall(r"differs from its own scores on (\d+)", " ".join(result.err.split())) == ["1"]
