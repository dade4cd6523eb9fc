"""Answers as reasoning models, base models and speakers of other languages write them."""

import json
from pathlib import Path

import pytest

from agents.grading import gold_fault, grade, sandbox_status

SAMPLES = sorted((Path(__file__).parents[2] / "data" / "answers").glob("*.jsonl"))
PEARS = "Ola has 8 pears and eats 3. How many remain?"
OPTIONS = "What is 6 x 7?\nA. 36\nB. 40\nC. 42\nD. 48"
both = pytest.mark.parametrize("kind", ["numeric", "math"])


def default(kind, completion, gold, problem="", /, **fields):
    if kind == "code" and not sandbox_status()[0]:
        pytest.skip(sandbox_status()[1])
    return grade(kind, completion, gold=gold, problem=problem, fields=fields)[0]


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.stem)
def test_each_sample_answer_gets_its_verdict(path):
    for case in map(json.loads, path.read_text(encoding="utf-8").splitlines()):
        options = "".join(f"\n{label}. {text}" for label, text in zip("ABCD", case.get("options", []), strict=False))
        verdict = default(
            path.suffixes[0][1:], case["completion"], case.get("gold"), case["question"] + options, **case
        )
        assert verdict.correct == case["should"], case["id"]


@both
@pytest.mark.parametrize(
    ("completion", "reason"),
    [
        ("Perhaps \\boxed{4}.\n</think>\n\nThe answer is 5.", None),
        ("<thinking>\\boxed{4}</thinking>5", None),
        ("<think>Hm.</think>\n\nOla has 5 pears left.", None),
        ("<think>\nQuestion: is it \\boxed{4}?\nQuestion: or what is it?</think>\\boxed{5}", None),
        ("<|START_THINKING|>4<|END_THINKING|><|START_RESPONSE|>5<|END_RESPONSE|>", None),
        ("<think>4</think >The answer is 5.<｜end▁of▁sentence｜>", None),
        ("[THINK]The answer is 5.[/THINK]The answer is 4.", "wrong-answer"),
        ("<think>\\boxed{5}</think>", "format-failure"),
        ("<think>\\boxed{5}</think>I cannot tell.", "format-failure"),
        ("<think>It is \\boxed{5}. Wait", "no-answer"),
        ("Sure. <think>The answer is 5. Wait", "no-answer"),
        ("analysisAnswer: 4? No.assistantfinalShe has **5** pears.", None),
        ("Thinking...\n\\boxed{4}\n...done thinking.\n\n5", None),
        ("Steps: \\boxed{4}\n[BEGIN FINAL RESPONSE]\n5\n[END FINAL RESPONSE]", None),
        ("<think>4</think>She had 8 pears.\n\nShe has 5 left.\n\nAsk me more!", None),
        ("<think>4</think>She has **5** pears.\n- She had 8.\n- She ate 3.", None),
        ("<think>4</think>5\n\nThat is 8 less 3.", None),
        ("<thinking>\\boxed{4}</thinking><output>\n5\n</output>", None),
        ("<analysis>\\boxed{4}</analysis>\nShe has 5 pears.", None),
        ("<reason>The answer is 5.</reason>\n4", "wrong-answer"),
        ("<analysis>\\boxed{5}</analysis><confidence>9</confidence>", None),
        ("<answer>5</answer><reason>She ate 3.</reason>", None),
        ("<reasoning>\\boxed{5}</reasoning>\nThat took 2 steps.", None),
    ],
)
def test_only_what_follows_the_thinking_counts(kind, completion, reason):
    assert default(kind, completion, "5", PEARS).reason == reason


@both
@pytest.mark.parametrize(
    "question",
    [
        "\n\nQ: A bus has 40 seats and 12 are free. How many are taken?\nA: ",
        "\nProblem:\nFind $4 \\cdot 7$.\n\nSolution:\n",
        "\n\n**Question 2:** What is four times seven?\n",
        "\n\n### Problem\nCompute the product of four and seven.\n",
        "\n\n### Instruction:\nMultiply them now.\n\n### Response:\n",
        "\n[Question]What is 4 times 7?\n[Answer]",
        " Question: What is 4 times 7? ",
        "\nUser: 4*7\nAssistant: <think>Easy.</think>",
        "<|im_start|>user\n4*7<|im_start|>assistant\n",
        "\r\n\r\n  Question:\r\n4*7=\r\n",
        "\n\n---\n**Problem 2.** Find 4*7.\n",
        "\n\nExample 2:\nFour sevens.\n",
        "</s>",
        "\nQ. What is 4 times 7?\n",
        "\n> Follow-up question 2) What is 4 times 7?\n",
        "\nuser\n4*7\nassistant\n",
        "\nThat is all. Question: What is 4 times 7? ",
        "\n\nA bus has 40 seats and 12 are free. How many are taken?\nAnswer: ",
        "\n\n2. A bus has 40 seats and 12 are free. How many are taken?",
        "\n\n**Practice problem 1.2:** Fill 40 seats but 12.",
        "<|END_OF_TURN_TOKEN|>",
        "\n\nFrage: Was ist 4 mal 7?\n",
        "\n问题：4乘7是多少？\n",
    ],
)
@pytest.mark.parametrize("answer", ["The answer is {}.", "\\boxed{{{}}}.", "#### {}."])
def test_an_answer_to_a_question_of_the_models_own_does_not_count(kind, question, answer):
    completion = f"8 - 3\n{answer.format(5)}{question}\n{answer.format(28)}"
    assert [default(kind, completion, gold, PEARS).correct for gold in ("5", "28")] == [True, False]


def test_a_new_question_ends_the_reply_even_where_no_answer_is_marked_or_the_canvas_runs_out():
    completion = "So 5 pears remain.\n\nQuestion: A bus has 40 seats, 12 free. How many are taken?\nThe answer is 28."
    assert [default("numeric", completion, gold, PEARS).reason for gold in ("5", "28")] == [None, "wrong-answer"]
    assert grade("numeric", "5\n\nQuestion: A", gold="5", problem=PEARS, fields={}, ended=False)[0].correct
    assert default("exact", "Paris\n\nQ: What is the capital of Spain?\nA: Madrid", "Paris", "Of France?").correct


@pytest.mark.parametrize(
    "completion",
    [
        f"Question: {PEARS}\nAnswer: 5",
        f"Let me restate it.\n**Problem:** {PEARS}\n\\boxed{{5}}",
        "Question: How many does she eat?\nAnswer: 3\nQuestion: How many remain?\nAnswer: 5",
        "The points are\nP: (8, 0)\nQ: (11, 4)\nso \\boxed{5}",
        "Answer: Let's think step by step.\nQuestion: how many are eaten?\n3\nThe answer is 5.",
        "How many does she eat?\nAnswer: 3\n\nOf the 8 pears, how many are left after 3?\nAnswer: 5",
        "The result is 3.\nQuestion: how many remain?\nAnswer: 5",
        "\\boxed{8}\nq - 3 = 5\n\\boxed{5}",
        "The answer is 4.\n\nWait, I took 11 there. Is it not 9 less 4?\nThe answer is 5.",
        "The answer is 5.\nTo verify the answer: 5 + 3 = 8",
        "8 - 3\n<SOLUTION>5</SOLUTION>",
        "8 - 3\n[ANSWER]5[/ANSWER]",
        "Answer:\nProblem: we need what is left.\n\\boxed{5}",
    ],
)
def test_a_model_may_restate_the_problem_and_ask_itself_questions(completion):
    assert default("numeric", completion, "5", PEARS).correct


@both
@pytest.mark.parametrize(
    ("rest", "answer"),
    [
        ("\nThe answer is 11.", "11"),
        (". So the final answer is **11**.", "11"),
        ("\n#### 11", "11"),
        ("\n<answer>11</answer>", "11"),
        ("\n**Final Answer**\n$11$", "11"),
        ("\nFinal answer: The total is 11 dollars.", "11"),
        ("\nAntwort: 11", "11"),
        ("\nFinal answer = 11", "11"),
        ("\nFinal answer - 11", "11"),
        ("\nAnswer = 11", "11"),
        ("\nAnswer => 11", "11"),
        ("\n\\textbf{Answer:} 11", "11"),
        ("\n{'finalAnswer': '11'}", "11"),
        ("\n<final_answer>11</final_answer>", "11"),
        ("\nThe final result is 11.", "11"),
        ("\n```python\nanswer = 11\n```", "6"),
        ("\n<code>print(6 + 5)</code><output>11</output>", "6"),
        ("\nConfidence in this answer: 11%", "6"),
        ("\nFinal answer: 6 + 5 = 11 dollars in all", "11"),
        ("\nWhen we add the pad, the final answer is 11.", "11"),
        (". With the pad, the answer would be 11.", "6"),
        (". A common wrong answer is 11.", "6"),
        (". This answer is 11 less than before.", "6"),
        (". Adding the pad, the result is 11.", "6"),
        ("\nAnswer: She pays 6 dollars for 2 pens.", "6"),
        (". The answer is correct, as 2 * 3 shows.", "6"),
        (". The answer is in dollars.", "6"),
        (". If pads count too, the answer is 11.", "6"),
        (". To check the answer: 6 / 2 = 3", "6"),
        ("\nFinal answer: see the box above", "6"),
        ("\n<answer>...</answer>", "6"),
    ],
)
def test_a_final_answer_beats_a_steps_box_and_a_remark_does_not(kind, rest, answer):
    assert [gold for gold in ("6", "11") if default(kind, r"They cost \boxed{6}" + rest, gold).correct] == [answer]


@both
@pytest.mark.parametrize(
    "gap",
    [
        r"$ or $",
        r" \qquad\text{ or }\qquad ",
        r"\;\mathrm{OR}\;",
        "\n\\]\nor\n\\[\n",
        " dollars (or maybe ",
        " or x = ",
        ". Alternatively, it could be ",
        " if pads count, otherwise ",
        " oder ",
        " vs. ",
        r"\quad",
        ", but it could also be ",
        " if it does not count, or ",
        " if rounded down and ",
        "或",
        " / ",
        ", ",
        " (if pads do not count)\n\nor\n\nSo the answer is ",
        "\nor, if we count the pads that she had to begin with as a part of the total, ",
        " if pads are free; ",
    ],
)
def test_boxes_offered_as_alternatives_are_a_hedge_unless_they_are_equal(kind, gap):
    assert not any(default(kind, rf"\boxed{{6}}{gap}\boxed{{7}}", gold).correct for gold in ("6", "7"))
    assert default(kind, rf"\boxed{{\frac{{1}}{{2}}}}{gap}\boxed{{0.5}}", "0.5").correct


@both
@pytest.mark.parametrize(
    "gap", [", or rather ", " for pens and the total is ", " or so. The sum is ", "\n\n", "\nor\nx = 6 + 1\nSo "]
)
def test_a_later_box_that_corrects_or_follows_another_is_no_hedge(kind, gap):
    assert default(kind, rf"\boxed{{6}}{gap}\boxed{{7}}", "7").correct


@pytest.mark.parametrize("hedge", ["6 or maybe 7", "6 (or 7)", "6 oder 7", "6或7", "6 или 7", "6〜7"])
def test_a_statement_may_hedge_too(hedge):
    assert not any(default("numeric", text, "6").correct for text in (r"\boxed{6} or possibly 7.", r"7 or \boxed{6}"))
    assert not any(default("numeric", f"Answer: {hedge}", gold).correct for gold in ("6", "7"))


@both
@pytest.mark.parametrize("first", ["Answer: {}", "<answer>{}</answer>", r"\boxed{{{}}}"])
@pytest.mark.parametrize("second", ["Answer: {}", "<answer>{}</answer>", r"\boxed{{{}}}"])
def test_marks_of_any_kind_may_be_offered_as_alternatives(kind, first, second):
    hedge = f"{first}\nor\n{second}"
    assert not any(default(kind, hedge.format(6, 7), gold).correct for gold in ("6", "7"))
    assert default(kind, hedge.format(6, "6.0"), "6").correct


@pytest.mark.parametrize("gap", [r",\quad ", "$ and $x = ", r" \text{ or } x_2 = ", "$$\n$$", " und "])
def test_boxes_in_a_row_are_the_list_that_the_gold_asks_for(gap):
    assert default("math", rf"x = \boxed{{3}}{gap}\boxed{{-3}}", "-3, 3").correct


@both
@pytest.mark.parametrize(
    ("answer", "right", "wrong"),
    [
        (r"2.5 \cdot 10^{12} \, \mathrm{g}", "2.5e12", "2.5"),
        (r"2.5\times10^{-3}\ \text{m/s}^2", "2.5E-03", "2.5e3"),
        (r"\approx 4.5 \times 10^{33} \text{ erg s}^{-1}", "4.5e33", "-1"),
        ("2.5 × 10⁻³ m", "0.0025", "2.5"),
        ("2.5 x 10^12", "2.5e+12", "2.5e11"),
        (r"2.5\text{e}12", "2.5e12", "12"),
        ("2.5e12", "2500000000000", "2.5"),
        ("10^{-5}", "1e-5", "1e-6"),
        (r"\frac{3}{10^4}", "3e-4", "3e-5"),
        (r"4.6 \times 10^{-24}", "4.6e-24", "4.7e-24"),
        ("3½", "3.5", "3"),
        ("0,125", "0.125", "125"),
        ("-2,5", "-2.5", "25"),
        ("1.250,50 €", "1250.5", "1.25"),
        ("1.250.000", "1250000", "1.25"),
        ("1 250,5", "1250.5", "250.5"),
        (r"2\,400 \text{ euros}", "2400", "400"),
        ("1,25,000", "125000", "1.25"),
        ("1,250", "1250", "1.25"),
        ("1.250", "1.25", "1250"),
        ("๑๗ บาท", "17", "1"),
        ("౧౭", "17", "7"),
        ("১,২৫০ টাকা", "1250", "250"),
        ("7万", "70000", "7"),
        ("1万2000円", "12000", "2000"),
        ("1億2000万", "120000000", "12000"),
        ("3.5万元", "35000", "3.5"),
        ("5千克", "5", "5000"),
        ("一百零五", "105", "15"),
        ("十八个", "18", "8"),
        ("百五十", "150", "50"),
        ("一万五", "15000", "10005"),
        ("一万零五", "10005", "15000"),
        ("1万5円", "10005", "15000"),
        ("二百五", "250", "205"),
        ("三点五", "3.5", "3"),
        ("二分之一", "0.5", "2"),
        ("负五", "-5", "5"),
        ("минус 5", "-5", "5"),
        ("3 and a half", "3.5", "3"),
        ("3 dozen", "36", "3"),
        ("10⁻⁵", "1e-5", "10"),
        ("36 м²", "36", "2"),
        ("12 mil", "12000", "12"),
        ("elfu 70", "70000", "70"),
        ("12 Äpfel", "12", "1"),
        ("18k", "18000", "18"),
        (r"\$18\text{K}", "18000", "18"),
        (r"\$1.5M", "1500000", "1.5"),
        ("1,5 Millionen", "1500000", "15"),
        ("70 тысяч", "70000", "70"),
        ("18 kg", "18", "18000"),
    ],
)
def test_a_number_has_one_value_however_it_is_spelt(kind, answer, right, wrong):
    assert [default(kind, rf"\boxed{{{answer}}}", gold).correct for gold in (right, wrong)] == [True, False]


@pytest.mark.parametrize(
    ("kind", "problem", "answer", "gold", "correct"),
    [
        ("numeric", "How many, in millions?", "1.5 million", "1.5", True),
        ("numeric", "How much, in thousands?", "18k", "18", True),
        ("numeric", "一共多少万元？", "7万", "7", True),
        ("numeric", "りんごはいくつ？", "一万五", "10005", True),
        ("numeric", "How many dozen eggs?", "3 dozen", "3", True),
        ("exact", "Where?", "Paris", "\u200bParis", True),
        ("numeric", "At what temperature?", "300K", "300", True),
        ("numeric", "Ein Haus kostet 80.000 Euro.", "70.000", "70000", True),
        ("numeric", "Take the points (1,2) and (3,4).", "70.000", "70000", False),
        ("numeric", "How long?", "2小时30分", "2", False),
        ("math", "Simplify $9k + 9k$.", "18k", "18000", False),
        ("math", "How much?", "5∞", "5", False),
        ("numeric", "How long?", "the square root of 2", "2", False),
        ("math", "Simplify.", "18k", "18k", True),
        ("math", "Integrate.", "-1 + 2e", "2e-1", True),
        ("math", "Solve.", "2,5", "5, 2", True),
        ("math", "Find the ordered pair $(a,b)$.", "1, 2", "(1,2)", True),
        ("math", "Find the ordered pair $(a,b)$.", r"\{1, 2\}", "(1,2)", False),
        ("math", "Solve $(x-1)(x-2) < 0$.", "1, 2", "(1,2)", False),
        ("math", "Solve $(x-1)(x-2) < 0$.", "1 < x < 2", "(1,2)", True),
    ],
)
def test_the_problem_settles_what_could_be_read_two_ways(kind, problem, answer, gold, correct):
    assert default(kind, rf"\boxed{{{answer}}}", gold, problem).correct == correct


@both
@pytest.mark.parametrize(
    "statement",
    [
        "La respuesta es {}.",
        "Respuesta final: {} manzanas",
        "Réponse : {} €",
        "Die Antwort lautet {}. Über 3 Tage.",
        "**Antwort:** Sie hat {} Äpfel.",
        "Ответ — {}.",
        "Ответ: {} рублей",
        "答案为{}。我们用了3步。",
        "答：一共有{}个苹果。",
        "答えは{}です。",
        "คำตอบคือ {}",
        "Jibu ni {}.",
        "উত্তর হল {}।",
        "సమాధానం {}.",
        "__Answer:__ {}",
        "Ans. {}",
        "The answer would be {}.",
        "The answer to the question is {}.",
        "Das Ergebnis ist {}.",
        "El resultado es {}.",
        "Réponse\u00a0: {} ans. Soit 3 de plus.",
        "Итого: {} груш",
        "Jawabu ni {}.",
        "结果是{}。",
        "答案应该是{}",
        "結果は{}です。",
        "คำตอบก็คือ {}",
        "উত্তরঃ {}",
        "ఫలితం {}.",
    ],
)
def test_an_answer_is_marked_in_any_of_mgsms_languages(kind, statement):
    for written, gold in (("12", "12"), ("2 400", "2400"), ("2,5", "2.5")):
        assert default(kind, "7 + 5\n" + statement.format(written), gold).correct
    assert default(kind, "7 + 5 = 12\n" + statement.format(13), "12").reason == "wrong-answer"


@both
@pytest.mark.parametrize(
    "completion",
    ["The result is 12.\nNow take 3 away.", "The result is 12. Next, halve it", "Die Antwort ist nicht 12."],
)
def test_a_steps_result_and_a_denial_are_not_the_answer(kind, completion):
    assert not default(kind, completion, "12").correct


@pytest.mark.parametrize(
    ("completion", "gold"),
    [
        ("So the answer is ] }.", "] }"),
        ("The answer is: `]}`", "] }"),
        ('Answer: "> )"', "> )"),
        ("**Answer:** **) ]**", ") ]"),
        ("Answer: >", ">"),
        ("The answer is:\n```text\n] )\n```", "] )"),
        (r"$\boxed{] } )}$", "] } )"),
        (r"\boxed{\} \rangle}", "} >"),
        (r"\boxed{\text{] )}}", "] )"),
        ("] )", "] )"),
        ("The answer is ] ).\n\nQ: Close these brackets: <\nA: The answer is >.", "] )"),
    ],
)
def test_an_answer_may_be_made_of_brackets(completion, gold):
    assert [default("exact", completion, each).correct for each in (gold, f"{gold} ]")] == [True, False]
    assert gold_fault("exact", gold=gold, problem="", fields={}) is None


@pytest.mark.parametrize(
    ("completion", "reason"),
    [
        ("Answer: _C_", None),
        ("The correct option is __C__.", None),
        ("Answer: *(C)*", None),
        (r"\boxed{\underline{C}}", None),
        ("Answer: C\nsince \\boxed{6 \\times 7}", None),
        ("\\boxed{36} is 6 x 6.\nThe answer is (C).", None),
        (r"\boxed{42} or \boxed{C}", None),
        ("答案是（C）。", None),
        ("答えはＣです。", None),
        ("6 x 7 = 42，故选C。", None),
        ("Die Antwort ist C.", None),
        ("6 x 7 = 42\nHence option (C) is correct.", None),
        ("The options are\nA\nB\nC", "no-answer"),
        ("<think>\\boxed{C}</think>Answer: B", "wrong-answer"),
        (r"\boxed{B} \quad \text{or} \quad \boxed{C}", "invalid-answer"),
        ("Antwort: C oder B", "invalid-answer"),
        (r"\boxed{6 \times 8}", "invalid-answer"),
    ],
)
def test_an_option_is_found_under_emphasis_and_beside_other_boxes(completion, reason):
    assert default("choice", completion, "C", OPTIONS).reason == reason


@pytest.mark.parametrize("options", ["A)36\nB)40\nC)42", "A) 36 B) 40 C) 42", "(A) 36 (B) 40 (C) 42"])
def test_options_may_be_set_tightly_or_on_one_line(options):
    assert default("choice", r"\boxed{42}", "C", f"What is 6 x 7?\n{options}").correct


@pytest.mark.parametrize(
    "reply",
    [
        "[BEGIN]\n{}\n[DONE]\n\nWrite another.\n[BEGIN]\ndef total(xs):\n    return 0\n[DONE]",
        "[BEGIN]\n '{}' \n[DONE]",
        "{} [DONE]",
        "[PYTHON]\n{}\n[/PYTHON]",
        "Here:\n<code>{}</code>\nDone.",
        "\\begin{{code}}\n{}\n\\end{{code}}",
        "```py3 title=total.py\n{}\n```",
        "BEGIN SOLUTION\n{}\nEND SOLUTION",
        "{}<|EOT|>",
        "<|python_tag|>{}<|eom_id|>",
        "```python:total.py\n{}\n```",
        "Here it is: ```python {}```",
        "~~~python\n{}\n~~~",
        "```python\n{}\n[DONE]\n```",
        "<think>```python\ndef total(xs):\n    return 0\n```</think>\n{}",
        "{}\n\nQuestion: Now return zero.\n```python\ndef total(xs):\n    return 0\n```",
        "```python\n{}\n```\nTo try it:\n```python\ndef demo():\n    return total([1])\n```",
        "DONE = 0\n{}\nfirst = [1][DONE]",
    ],
)
def test_markers_around_code_are_not_code(reply):
    completion = reply.format("def total(xs):\n    return sum(xs)")
    assert default("code", completion, None, "Sum a list.", test=["assert int(total([1, 2])) == 3"]).correct


def test_code_in_the_thinking_is_a_draft():
    draft = "<think>```python\ndef total(xs):\n    return sum(xs)\n```"
    assert default("code", draft, None, "Sum a list.", test="assert total([1]) == 1").reason == "no-answer"
