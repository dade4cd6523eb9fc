import json
from pathlib import Path

import pytest

from agents.data import Columns, check_golds, instruction_for, load_dataset
from agents.grading import GraderFault, sandbox_status
from store import InputError


def load(content, name="mine.csv", **options):
    if isinstance(content, list):
        name, content = "mine.jsonl", "\n".join(map(json.dumps, content))
    Path(name).write_text(content, encoding="utf-8")
    return load_dataset(None, Path(name), **options)


def with_golds(*golds, **options):
    return load([{"question": f"Question {index}?", "answer": gold} for index, gold in enumerate(golds)], **options)


def golds(dataset):
    return [problem.gold for problem in dataset.problems]


def test_the_usual_columns_are_found_and_the_others_kept():
    dataset = load("ID,Prompt,Target,Topic\n007,What is 3 + 4?,7,sums\n", "my set.csv")
    (problem,) = dataset.problems
    assert (problem.id, problem.text, problem.gold, problem.fields) == ("007", "What is 3 + 4?", "7", {"Topic": "sums"})
    assert (dataset.benchmark, dataset.grader, dataset.instruction) == ("my-set", "numeric", instruction_for("numeric"))


def test_columns_instruction_and_grader_can_be_chosen():
    chosen = {"columns": Columns("frage", "lösung", "nr"), "instruction": "Sag es.\n", "grader": "exact"}
    dataset = load("Aufgaben\nNr,Frage,Lösung\n1,Wie viel?,007\n", **chosen)
    assert (dataset.problems[0].id, golds(dataset), dataset.grader) == ("1", ["007"], "exact")
    assert dataset.instruction == "Sag es."


def test_a_file_named_like_a_benchmark_is_not_taken_for_it():
    assert load("question,answer\na,1\n", "gsm8k.csv").benchmark == "own-gsm8k"


def test_the_hash_follows_texts_and_golds_and_not_format_order_ids_or_grader():
    first = load("question,answer,note\na  b,18.0,x\nc,2.5,y\n").hash
    assert first == load([{"id": 9, "Problem": "c", "gold": 2.5}, {"Problem": "a b", "gold": 18}], grader="math").hash
    assert first != load("question,answer\na b,19\nc,2.5\n").hash
    assert first != load("question,answer\na b!,18\nc,2.5\n").hash


def test_a_sample_is_a_seeded_shuffle_and_a_larger_one_starts_with_a_smaller():
    dataset = with_golds(*range(40))
    everything = dataset.sample(None)
    assert everything != list(dataset.problems) and set(everything) == set(dataset.problems)
    assert dataset.sample(5) == everything[:5] and dataset.sample(99) == everything
    assert dataset.sample(5, seed=1) != everything[:5]
    with pytest.raises(InputError, match="limit of 0"):
        dataset.sample(0)


def test_a_repeated_problem_is_reported_and_refused_if_its_golds_differ(caplog):
    assert len(load("question,answer\na,1\nb,2\n a ,1\n").problems) == 2
    assert "line 4 repeats mine.csv, line 2" in caplog.text
    with pytest.raises(InputError, match=r"line 3 repeats.*line 2.*'2' in place of '1'"):
        load("question,answer\na,1\na,2\n")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("q,answer\na,1\n", "no column for the problems.*'q', 'answer'.*--problem-column"),
        ("question,prompt,answer\na,b,1\n", "line 2.*'question' and 'prompt'.*--problem-column"),
        ("question,answer\na,1\n,2\n", "line 3 has no problem"),
        ("question,answer\na,1\nb,\n", "No gold at mine.csv, line 3"),
        (f"question,answer\n{'a' * 100_001},1\n", "line 2.*100,001 characters"),
        ("question;answer\na;1,250\nb;3\n", "line 2.*could be 1250 or 1.2500"),
        ([{"question": {"a": 1}, "answer": 1}], "line 1.*not text"),
        ([{"question": "a", "answer": ["x", "y"]}], "line 1.*list.*file.py:function"),
        ([{"question": "a", "choices": ["x", "y", "z"], "answer": 1}], "from 0 or from 1"),
        ([{"question": "a", "choices": "['x' 'y']", "answer": "A"}], "options cannot be read"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_row_that_is_incomplete_or_ambiguous_is_refused_with_its_line(content, message):
    with pytest.raises(InputError, match=message):
        load(content)


def test_a_file_with_no_golds_loads_with_a_notice_unless_a_grader_is_asked_for(caplog):
    assert golds(load("question\na\n")) == [None] and "stored ungraded" in caplog.text
    with pytest.raises(InputError, match="--gold-column"):
        load("question\na\n", grader="numeric")


def test_decimal_commas_are_read_where_another_gold_settles_them():
    assert golds(load("question;answer\na;2,5\nb;1.250\nc;1,250\n")) == ["2.5", "1250", "1.250"]
    assert golds(load("question\tanswer\na\t2,5\n")) == ["2.5"]
    assert golds(load("question;answer\na;2.5\nb;1,250\n")) == ["2.5", "1,250"]
    assert golds(load("question;answer\na;2,5\nb;\\pi\n")) == ["2,5", r"\pi"]


def test_a_worked_solution_gives_its_final_answer_and_is_kept():
    dataset = with_golds("2 * 625 = 1250\n#### 1,250", r"So it is $\boxed{\frac{1}{2}}$.")
    assert golds(dataset) == ["1250", r"\frac{1}{2}"] and "625" in dataset.problems[0].fields["answer"]


@pytest.mark.parametrize(
    ("answers", "grader"),
    [
        ([1, "$2,500.50", "3/4"], "numeric"),
        ([1, 2, "n/a"], "numeric"),
        ([1, r"2\sqrt{3}"], "math"),
        (["A", "C"], "choice"),
        (["Paris", "Rome", "1984"], "exact"),
        ([True, False], "exact"),
    ],
)
def test_the_grader_suits_the_golds(answers, grader):
    assert with_golds(*answers).grader == grader


@pytest.mark.parametrize(
    ("gold", "grader", "message"),
    [
        ("n/a", None, "'n/a' is not one number"),
        ("(3)", None, "not one number"),
        ("3-", None, "not one number"),
        ("2,5", None, "not one number"),
        ("1.23457E+15", None, "lost digits"),
        ("4-Mar", None, "is a date"),
        ("2024-03-04", "math", "is a date"),
        (r"\frac{1}{2", "math", "unbalanced"),
        ("\frac{1}{2}", "math", "lost a backslash"),
        ("maybe", "choice", "not an option"),
    ],
)
def test_a_gold_that_fails_its_own_grader_is_reported_with_its_line(gold, grader, message):
    dataset = with_golds(1, 2, gold, grader=grader)
    check_golds(dataset, dataset.problems[:2])
    with pytest.raises(InputError, match=f"1 of 3 golds.*line 3.*{message}"):
        check_golds(dataset, dataset.problems)


@pytest.mark.parametrize(
    "row",
    [
        {"question": "Sky?", "choices": ["red", "blue"], "answer": "B"},
        {"question": "Sky?", "options": "['A) red', 'B) blue']", "answer": 2},
        {"question": "Sky?", "choices": {"label": ["A", "B"], "text": ["red", "blue"]}, "answerKey": "B"},
        {"question": "Sky?", "A": "red", "B": "blue", "C": "", "label": "B"},
        {
            "question": {"stem": "Sky?", "choices": [{"label": "A", "text": "red"}, {"label": "B", "text": "blue"}]},
            "answerKey": "B",
        },
    ],
)
def test_options_in_any_usual_layout_make_one_problem(row):
    dataset = load([row])
    assert (dataset.grader, dataset.problems[0].text, golds(dataset)) == ("choice", "Sky?\nA. red\nB. blue", ["B"])


def test_programming_tasks_are_checked_by_running_their_references():
    if not sandbox_status()[0]:
        pytest.skip(sandbox_status()[1])
    task = {"prompt": "Write f.", "test_list": ["assert f() == 1"], "code": "def f():\n    return 1"}
    dataset = load([task, {**task, "prompt": "Write f again.", "code": "def f():\n    return 2"}])
    assert dataset.grader == "code" and dataset.hash != load([task, {**task, "prompt": "Write f again."}]).hash
    with pytest.raises(GraderFault, match=r"1 of 2 problems.*line 2: its reference solution fails"):
        check_golds(dataset, dataset.problems)


def test_a_users_grader_is_kept_by_its_full_path_and_tried_on_the_golds(caplog):
    Path("mine.py").write_text("def judge(answer, gold):\n    return int(answer) == int(gold) > 1")
    dataset = with_golds(1, 2, "three", grader="mine.py:judge")
    assert dataset.grader == f"{Path('mine.py').resolve()}:judge"
    check_golds(dataset, dataset.problems[:2])
    assert "1 of 2 golds fail" in caplog.text
    with pytest.raises(GraderFault, match=r"line 3.*ValueError"):
        check_golds(dataset, dataset.problems)


FILES = Path(__file__).parents[2] / "data" / "files"


def test_columns_are_joined_and_a_file_that_needs_it_says_how(caplog):
    dataset = load_dataset(None, FILES / "story.json", columns=Columns("body, Question"))
    assert dataset.problems[0].text == "A shelf has 8 mugs and 3 are taken.\nHow many are left?"
    assert golds(dataset) == ["5", "10"] and not caplog.text
    with pytest.raises(InputError, match="--problem-column Body,Question"):
        load_dataset(None, FILES / "story.json")
    assert load('"a,b",answer\nWhy?,1\n', columns=Columns("a,b")).problems[0].text == "Why?"


def test_a_file_with_no_header_loses_no_row():
    assert golds(load_dataset(None, FILES / "headerless.tsv", header=False)) == ["7", "1,200", "7"]
    with pytest.raises(InputError, match="give --no-header"):
        load_dataset(None, FILES / "headerless.tsv")
    table = "x;Tom has 2, Ann 1.;Sum?;3\ny;Lea has 4, Jo 1.;Sum?;5\n"
    (problem, _) = load(table, header=False, columns=Columns("2,3", "4", "1")).problems
    assert (problem.id, problem.text, problem.gold) == ("x", "Tom has 2, Ann 1.\nSum?", "3")
    for content, message in ((table, "4 columns and no header"), ("question,answer\na,1\n", "Leave out --no-header")):
        with pytest.raises(InputError, match=message):
            load(content, header=False)


def test_stray_quotation_marks_swallow_no_problem(caplog):
    dataset = load_dataset(None, FILES / "stray-quote.tsv")
    assert golds(dataset) == ["6", "4", "2", "2"] and dataset.problems[2].text == 'How many feet are 24"'
    assert "stray quotation marks" in caplog.text


@pytest.mark.parametrize(
    "last", [",Total,6", "TOTAL:,,6", "3,Average (2),3", ",Gesamt,6", ",**Grand total**,", ",Sum of answers,6"]
)
def test_a_line_of_totals_is_skipped_with_a_notice(last, caplog):
    assert golds(load(f"id,question,answer\n1,1+1?,2\n2,2+2?,4\n{last}\n")) == ["2", "4"]
    assert "line 4 was skipped" in caplog.text


def test_total_is_a_problem_only_among_single_words(caplog):
    assert golds(load_dataset(None, FILES / "total-row.csv")) == ["2", "4"]
    assert len(load("question,answer\nhouse,Haus\ndog,Hund\ntotal,gesamt\n").problems) == 3
    assert len(load("question,answer\n1+1?,2\nSum of answers,2\n").problems) == 2
    assert "'total' may be a summary" in caplog.text and "'Sum of answers' may be a summary" in caplog.text


@pytest.mark.parametrize(
    ("last", "doubted"),
    [("Jumla,7", True), ("2 questions,7", True), ("Ø,3.5", True), ("Days in a week?,7", False), ("Legs,8", False)],
)
def test_a_short_last_row_that_adds_up_the_others_gets_a_notice_in_any_language(last, doubted, caplog):
    assert len(load(f"question,answer\n1+1?,2\n2+3?,5\n{last}\n").problems) == 3
    assert ("may be a summary" in caplog.text) == doubted


def test_a_line_of_totals_may_count_the_problems():
    assert golds(load("id,question,answer\n1,1+1?,2\n2,2+3?,5\nTotal,2,7\n")) == ["2", "5"]
    assert golds(load("task,input,answer\nsum,123,6\nproduct,24,8\n")) == ["6", "8"]


def test_letters_as_golds_with_no_options_anywhere_get_a_notice(caplog):
    load([{"question": "4 x 6?", "answer": "B"}])
    assert "show the model no options" in caplog.text


@pytest.mark.parametrize(
    "options",
    [
        ["A)20", "B)24"],
        ["(a) 20", "(b) 24"],
        ["A.20", "B.24"],
        ["A - 20", "B - 24"],
        ["1) 20", "2) 24"],
        ["A: 20", "B: 24"],
        ["A)A)20", "B)B)24"],
        {"A": "A) 20", "B": "B) 24"},
        "A) 20 B) 24",
        "(A) 20\n(B) 24",
        "a ) 20 , b ) 24",
        "A. 20; B. 24",
    ],
    ids=str,
)
def test_each_option_is_labelled_once(options):
    assert load([{"question": "6*4?", "options": options, "answer": "B"}]).problems[0].text == "6*4?\nA. 20\nB. 24"


def test_options_that_only_look_labelled_stay_whole():
    for first, second in (("A.D. 70", "B.C. 70"), ("a:b", "b:a"), ("a - 1", "b - 1")):
        dataset = load([{"question": "Which?", "options": [first, second], "answer": "B"}])
        assert dataset.problems[0].text == f"Which?\nA. {first}\nB. {second}"
    with pytest.raises(InputError, match="options cannot be read"):
        load([{"question": "Which?", "options": "A) P(A or B) B) 1", "answer": "B"}])


def test_setup_code_runs_between_the_solution_and_the_tests():
    dataset = load_dataset(None, FILES / "setup-code.jsonl")
    assert dataset.problems[0].text.endswith("tests:\nfirst = Box(4)\nassert held(first) == 4")
    if not sandbox_status()[0]:
        pytest.skip(sandbox_status()[1])
    check_golds(dataset, dataset.problems)


@pytest.mark.parametrize("name", ["context", "Passage", "paragraphs", "article_text", "Story", "text", "background"])
def test_a_problem_is_never_scored_without_its_context(name, caplog):
    table = f"{name},question,answer\n,1+1?,2\nTom has 3 cats.,How many cats?,3\n"
    with pytest.raises(InputError, match=f"--problem-column {name},question"):
        load(table)
    assert load(table, columns=Columns(f"{name},question")).problems[1].text == "Tom has 3 cats.\nHow many cats?"
    assert not caplog.text
    assert load(table, columns=Columns("question")).problems[1].text == "How many cats?"
    assert "would not be shown" in caplog.text


def test_a_context_that_is_empty_or_in_the_question_stops_nothing():
    assert golds(load("context,passage,question,answer\n,Tom  has 3.,Tom has 3. How many?,3\n")) == ["3"]


def test_several_passages_and_a_later_part_are_joined_in_reading_order():
    rows = [{"input": "In all.", "question": "How many?", "contexts": ["Tom has 1.", "Jo has 2."], "answer": 3}]
    with pytest.raises(InputError, match="--problem-column contexts,question,input"):
        load(rows)
    (problem,) = load(rows, columns=Columns("contexts,question,input")).problems
    assert problem.text == "Tom has 1.\nJo has 2.\nHow many?\nIn all."


@pytest.mark.parametrize("options", [{"candidates": ["20", "24"]}, {"option1": "20", "option2": "24"}])
def test_a_problem_is_never_scored_without_its_options(options):
    with pytest.raises(InputError, match=r"would not be shown.*column 'options'"):
        load([{"question": "4 x 6?", **options, "answer": "B"}])


@pytest.mark.parametrize(
    ("names", "first_row"),
    [
        ("final_answer,answer", "2,2"),
        ("answer,key", "2,2"),
        ("gold,answer", "2,2"),
        ("ground_truth,expected", "2,2"),
        ("answer,corrected_answer", "2,"),
    ],
)
def test_two_gold_columns_that_disagree_stop_until_one_is_chosen(names, first_row):
    table, first = f"question,{names}\n1+1?,{first_row}\n2+2?,5,4\n", names.split(",")[0]
    with pytest.raises(InputError, match=r"line 3.*differ.*--gold-column"):
        load(table)
    assert golds(load(table, columns=Columns(gold=first))) == ["2", "5"]
    assert golds(load(table.replace("5,4", "4,4.0"))) == ["2", "4"]


def test_a_letter_beside_its_options_text_is_one_gold():
    assert golds(load("question,A,B,answer_key,answer\nSky?,red,blue,B,blue\n")) == ["B"]


def test_a_copy_of_a_benchmark_is_checked_like_a_file_of_ones_own():
    for table, flag in (
        ("context,question,answer", "--problem-column"),
        ("question,final_answer,answer", "--gold-col"),
    ):
        Path("copy.csv").write_text(f"{table}\nTom has 3.,5,4\n")
        with pytest.raises(InputError, match=flag):
            load_dataset("gsm8k", Path("copy.csv"))
