"""The built-in benchmarks. To add one, define a `Benchmark` here and list it at the end of this file."""

import logging
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from agents.data.benchmark import Benchmark, Download
from agents.data.choices import read_choices
from agents.data.livecodebench import LIVECODEBENCH
from agents.data.mini_math import HARD, USUAL
from agents.data.mini_math.benchmarks import benchmark_of
from agents.data.problems import Columns, first_few
from agents.data.rows import (
    gold_column,
    problem_column,
    problem_text,
    read_questions,
    read_tasks,
    required_column,
    rows_with_ids,
)
from agents.data.tables import DataTable, Row, cell_text, find_column
from store import InputError
from store.records import Problem
from store.splits import Split

log = logging.getLogger(__name__)

# GSM8K (Cobbe et al. 2021, OpenAI; MIT): 1,319 grade-school word problems.
_GSM8K_FILE = Download(
    "https://raw.githubusercontent.com/openai/grade-school-math/3101c7d5072418e28b9008a6636bde82a006892c"
    "/grade_school_math/data/test.jsonl",
    "3730d312f6e3440559ace48831e51066acaca737f6eabec99bccb9e4b3c39d14",
)

_GSM8K_TRAIN = Download(
    _GSM8K_FILE.url.replace("test.jsonl", "train.jsonl"),
    "17f347dc51477c50d4efb83959dbb7c56297aba886e5544ee2aaed3024813465",
)

GSM8K = Benchmark("gsm8k", "numeric", read_questions, (_GSM8K_FILE,), other_splits={"train": _GSM8K_TRAIN})


# MATH500 (Hendrycks et al. 2021, split by Lightman et al. 2023; MIT): 500 competition problems.
_MATH500_SHA256 = "35dc41080a3680858b27fa7e0533d2d547825316fc5dafe5d316f4ccc5a06132"
_MATH500_FILE = Download(
    # The file is in Git LFS, for which the usual `raw.` host returns only a pointer.
    "https://media.githubusercontent.com/media/openai/prm800k/7ecc794703b2877f63226f2477a49b34f9b25163"
    "/prm800k/math_splits/test.jsonl",
    _MATH500_SHA256,
    fallback=Download(
        "https://huggingface.co/datasets/HuggingFaceH4/MATH-500/resolve/6e4ed1a2a79af7d8630a6b768ec859cb5af4d3be"
        "/test.jsonl",
        _MATH500_SHA256,
    ),
)

_MATH_TRAIN = Download(
    "https://media.githubusercontent.com/media/openai/prm800k/00811d6de065642a6967b9017d4cee59550c0ef4"
    "/prm800k/math_splits/train.jsonl",
    "90d96daeac3fe343ebb1e22ce93dd99690f75983e957f88de42f87cffe1e8076",
)


def _math_rows(table: DataTable, split: Split) -> DataTable:
    """Lightman et al.'s train file also has 4,500 problems of MATH's test set, and a few with no answer."""
    if split == "test" or not {"unique_id", "answer"} <= set(table.columns):
        return table
    rows = tuple(row for row in table if row.text("answer") and not row.text("unique_id").startswith("test/"))
    return replace(table, rows=rows)


MATH500 = Benchmark(
    "math500", "math", read_questions, (_MATH500_FILE,), rows_of=_math_rows, other_splits={"train": _MATH_TRAIN}
)


# AIME 2024 (problems by the MAA, which publishes no data file and states no licence): 30 problems.
_AIME24_FILE = Download(
    "https://raw.githubusercontent.com/QwenLM/Qwen2.5-Math/a45202bd16f1ec06f433442dc1152d0074773465"
    "/evaluation/data/aime24/test.jsonl",
    "af2b8bd2aa911b6333ad0df32f3ca05c7ae8ed10f1731f4372c8ae26990bf7ac",
)

AIME24 = Benchmark("aime24", "numeric", read_questions, (_AIME24_FILE,))


# ARC-Challenge (Clark et al. 2018, AI2; CC BY-SA 4.0): 1,172 science questions with three to five options.
_ARC_URL = "https://huggingface.co/datasets/allenai/ai2_arc/resolve/210d026faf9955653af8916fad021475a3f00453"
_ARC_CHALLENGE_FILE = Download(
    f"{_ARC_URL}/ARC-Challenge/test-00000-of-00001.parquet",
    "62f03257e737aed263f55c6abf87c7bb0028a44a6bdd2a26eb1279eb42c1d1e9",
    fallback=Download(  # a third party's copy of the same rows, in AI2's older layout
        "https://raw.githubusercontent.com/felixbinder/introspection_self_prediction"
        "/421fa65667aeb7954efea66d032e6ca94beefb37/other_evals/counterfactuals/datasets/arc_challenge"
        "/ARC-Challenge-Test.jsonl",
        "9fa8ffb3e3a1f88cb302d53dd95aae81e39209ad9bcf974376b319d8fd35717c",
    ),
)

_ARC_OTHER_SPLITS: Mapping[Split, Download] = {
    "train": Download(
        f"{_ARC_URL}/ARC-Challenge/train-00000-of-00001.parquet",
        "e488c1587ffdcfc8443f916c53488a95cd471c5790e0746c6bfe4cecf20962cb",
    ),
    "validation": Download(
        f"{_ARC_URL}/ARC-Challenge/validation-00000-of-00001.parquet",
        "395a5c88d1580d69855fbaee9450270578df1ad5af6259771cd0a42c20e99f05",
    ),
}

ARC_CHALLENGE = Benchmark(
    "arc-challenge", "choice", read_choices, (_ARC_CHALLENGE_FILE,), other_splits=_ARC_OTHER_SPLITS
)


# HumanEval (Chen et al. 2021, OpenAI; MIT): 164 Python functions to complete.
_HUMANEVAL_FILE = Download(
    "https://raw.githubusercontent.com/openai/human-eval/6d43fb980f9fee3c892a914eda09951f772ad10d"
    "/data/HumanEval.jsonl.gz",
    "b796127e635a67f93fb35c04f4cb03cf06f38c8072ee7cee8833d7bee06979ef",
)

HUMANEVAL = Benchmark("humaneval", "code", read_tasks, (_HUMANEVAL_FILE,))


# MBPP (Austin et al. 2021, Google; CC BY 4.0): short Python tasks, with every split in one file.
_MBPP_FILE = Download(
    "https://raw.githubusercontent.com/google-research/google-research/f82046ba5aabbbb427dbfd38a254d26bff08b533"
    "/mbpp/mbpp.jsonl",
    "ccf64ceae9c5403bf50a044cb6d505bfd2a2963ee58338ba268fd65beab92a9f",
)
_MBPP_IDS = {"test": range(11, 511), "validation": range(511, 601), "train": range(601, 975)}


def _read_mbpp(table: DataTable, columns: Columns) -> Iterator[Problem]:
    for problem in read_tasks(table, columns, show_tests=True):
        if "amicable_numbers_sum(9999)" in problem.text:
            # This reference needs most of the time limit, so on a slower machine its check would stop the whole run.
            problem = replace(problem, gold=None)
        yield problem


def _mbpp_rows(table: DataTable, split: Split) -> DataTable:
    column, ids = find_column(table, ("task_id",)), _MBPP_IDS[split]
    wanted = set(map(str, ids))
    rows = tuple(row for row in table if row.text(column) in wanted)
    if column is None or (split == "test" and not rows):  # other tasks in MBPP's layout
        return table
    if 0 < len(rows) < len(table):
        kept = f"the {split} split (ids {ids[0]} to {ids[-1]})"
        log.warning("%s: kept %s, %d of its %d rows.", table.path, kept, len(rows), len(table))
    return replace(table, rows=rows)


MBPP = Benchmark(
    "mbpp",
    "code",
    _read_mbpp,
    (_MBPP_FILE,),
    rows_of=_mbpp_rows,
    other_splits={"train": _MBPP_FILE, "validation": _MBPP_FILE},
)


# Countdown (from d1, Zhao et al. 2025; Apache-2.0): 256 targets, each to be reached from three numbers.
_COUNTDOWN_FILE = Download(
    "https://raw.githubusercontent.com/dllm-reasoning/d1/837888f22c21a5da91a0af2b0d7b19e81d9b47ec"
    "/dataset/countdown_cd3_test.jsonl",
    "9916f614621e26fb2b035ed4ea641e35e4fff0d533bb9b9c7bcaaa61017d88c6",
)


def _read_countdown(table: DataTable, columns: Columns) -> Iterator[Problem]:
    given = problem_column(table, columns, ("input", "numbers", "nums"))
    wanted = required_column(table, ("output", "target"), columns.gold, "the targets", "--gold-column")
    for row, label, fields in rows_with_ids(table, columns, given, wanted):
        listed, target = row.text(given).strip("[]"), row.text(wanted)
        if not re.fullmatch(r"[0-9]{1,18}(?:[, ]+[0-9]{1,18})+", listed):
            raise InputError(f"{table.where(row)}: {given!r} must list whole numbers, such as 30,100,93.")
        numbers = [int(digits) for digits in re.findall("[0-9]+", listed)]
        # As d1 lays it out, so that its imported generations pair with ours.
        yield Problem(label, f"Numbers: {numbers}\nTarget: {target}", target or None, fields, table.where(row))


COUNTDOWN = Benchmark("countdown", "countdown", _read_countdown, (_COUNTDOWN_FILE,))


# 4x4 Sudoku (from d1, Zhao et al. 2025; Apache-2.0): 500 puzzles, of which d1 evaluates 256.
_SUDOKU_PUBLISHED, _SUDOKU_EVALUATED = 500, 256
_SUDOKU_FILE = Download(
    "https://raw.githubusercontent.com/dllm-reasoning/d1/837888f22c21a5da91a0af2b0d7b19e81d9b47ec"
    "/dataset/4x4_test_sudoku.csv",
    "ef86c7c28ebef88484d85fda59b3909a7b621241aa1abf36343437dbc4a3ffb6",
)


def _read_sudoku(table: DataTable, columns: Columns) -> Iterator[Problem]:
    puzzles, solutions = problem_column(table, columns, ("puzzle",)), gold_column(table, columns)
    subset = _d1_sudoku_rows() if len(table) == _SUDOKU_PUBLISHED else set()
    for index, (row, label, fields) in enumerate(rows_with_ids(table, columns, puzzles, solutions)):
        puzzle = problem_text(table, row, puzzles).zfill(16)  # a reader of numbers drops leading empty cells
        gold = row.text(solutions) or None
        # As d1 lays it out, so that its imported generations pair with ours.
        text = f"Solve the following Sudoku puzzle: {puzzle}"
        yield Problem(label, text, gold, {**fields, "d1_subset": index in subset}, table.where(row))


def _d1_sudoku_rows() -> set[int]:
    from numpy.random import RandomState  # whose stream NumPy keeps fixed

    return {int(row) for row in RandomState(42).choice(_SUDOKU_PUBLISHED, _SUDOKU_EVALUATED, replace=False)}


SUDOKU = Benchmark(
    "sudoku", "sudoku", _read_sudoku, (_SUDOKU_FILE,), sampled_first=lambda problem: problem.fields["d1_subset"]
)


# DART5: the level-5 problems of MATH's training set (Hendrycks et al. 2021; MIT).
#
# Berrayana et al. 2025 draw theirs from the pool of DART-Math (Tong et al. 2024), which repeats each problem once
# for every sampled solution. We download the problems themselves, and read a piece of the pool as a local copy.
_MATH_URL = "https://huggingface.co/datasets/EleutherAI/hendrycks_math/resolve/21a5633873b6a120296cce3e2df9d5550074f4a3"
_MATH_SUBJECTS = (
    "algebra",
    "counting_and_probability",
    "geometry",
    "intermediate_algebra",
    "number_theory",
    "prealgebra",
    "precalculus",
)


def _read_dart5(table: DataTable, columns: Columns) -> Iterator[Problem]:
    rows = [row for row in table if _math_level(row) in ("5", "")]
    if "query_id" in table.columns:
        rows = list({row.text("query_id"): row for row in rows}.values())
    if len(rows) < len(table):
        log.warning("%s: kept the %d distinct level-5 problems of its %d rows.", table.path, len(rows), len(table))
    if not rows:
        return
    empty = []
    for problem in read_questions(replace(table, rows=tuple(rows)), columns):
        subject = problem.fields.get("type")  # these files have no ids, and positions repeat between subjects
        if problem.gold is None:
            empty.append(problem.where)
        elif subject:
            yield replace(problem, id=f"{subject}/{problem.id}")
        else:
            yield problem
    if empty:
        log.warning("Skipped %d problem(s) whose published answer is empty: %s.", len(empty), first_few(empty))


def _math_level(row: Row) -> str:
    about = row.get("query_metadata")
    return cell_text((about if isinstance(about, dict) else row.values).get("level")).removeprefix("Level ")


_DART5_FILES = tuple(
    Download(f"{_MATH_URL}/{subject}/train-00000-of-00001.parquet", None) for subject in _MATH_SUBJECTS
)

DART5 = Benchmark("dart5", "math", _read_dart5, _DART5_FILES)


# Generated word problems, the one family that the bundled models know. They need no download.
MINI_MATH = benchmark_of(USUAL)
# The same with more distractors than any in training, so that a plan has something to fix.
MINI_MATH_HARD = benchmark_of(HARD)

_ALL = (
    AIME24,
    ARC_CHALLENGE,
    COUNTDOWN,
    DART5,
    GSM8K,
    HUMANEVAL,
    LIVECODEBENCH,
    MATH500,
    MBPP,
    MINI_MATH,
    MINI_MATH_HARD,
    SUDOKU,
)
BENCHMARKS: Mapping[str, Benchmark] = {benchmark.name: benchmark for benchmark in _ALL}
