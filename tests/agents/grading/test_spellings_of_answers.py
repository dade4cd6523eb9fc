"""Closing sentences, answers taken back, and other ways to write an answer, each beside what must stay wrong."""

import pytest

from agents.grading import grade, sandbox, sandbox_status

KITES = "A stall sells 3 kites, then 4, over two days. How many does it sell?"
GASES = "Which is a noble gas?\nA. oxygen\nB. carbon\nC. iron\nD. neon"
both = pytest.mark.parametrize("kind", ["numeric", "math"])


def default(kind, completion, gold, problem=KITES, ended=True, **fields):
    return grade(kind, completion, gold=gold, problem=problem, fields=fields, ended=ended)[0]


def right_for(kind, completion, golds, problem=KITES, ended=True):
    return [gold for gold in golds if default(kind, completion, gold, problem, ended).correct]


@both
@pytest.mark.parametrize(
    "sentence",
    [
        "Therefore, the stall sells 7 kites.",
        "The stall sells 7 kites",
        "**So the stall sells 7 kites in total.**",
        "Thus, Mrs. Lee sells $7$ kites!",
        "So it sells 7 kites in 2 days.",
        "After 2 days, 7 kites are sold.",
        "So in 9 hours it sells 7 kites.",
        "With 3 red and 4 blue kites, it sells 7.",
        "In all it sells 3 + 4 = 7 kites.",
        "The total is:\n\\[\n3 + 4 = 7\n\\]",
        "So it sells \\( 7 \\) kites (3 and then 4).",
        "So it sells 7 kites, not 9.",
        "It sells 7 kites because 9 less 2 is that many.",
        "So the number of kites that it did not keep is 7.",
        "Therefore, 7 kites did not stay.",
        "By the 2nd day it has sold 7 kites.",
        "Therefore, it sells seven kites.",
        "So it takes $7.00.",
        "It sells 7 kites.\n\nI hope this helps! Let me know if you have 2 more.",
        "So it sells 7 kites.\n</reasoning>\n<answer>\n\\boxed{}\n</answer>",
        "Then add the two: 3 kites + 4 kites = 7 kites",
        "So we need 7 kites to sell.",
        "So it sells 28/4 of them, which is 7 kites.",
        "Step 9: The stall sells 7 kites.",
        "Por lo tanto, vende 7 cometas.",
        "所以一共卖了7个风筝。",
    ],
)
def test_a_closing_sentence_is_an_answer_unless_the_text_was_cut(kind, sentence):
    completion = f"We add them up.\n\n{sentence}"
    assert right_for(kind, completion, ["2", "3", "4", "7", "9"]) == ["7"]
    assert not default(kind, completion, "7", ended=False).correct


@both
@pytest.mark.parametrize(
    "sentence",
    [
        "So it sells 7 or 9 kites.",
        "So it sells either 4 or 7 kites.",
        "So it sells 7 kites (or 9).",
        "So it sells between 7 and 9 kites.",
        "So it sells 4 to 7 kites.",
        "So it sells 7-9 kites.",
        "So it sells 7 red kites and 9 blue kites.",
        "So x = 7 or x = 9.",
        "It sells 9 kites. Or it sells 7.",
        "Maybe it sells 7 kites.",
        "It could be 7.",
        "It sells 7 kites, but I am not sure.",
        "Does it sell 7 kites?",
        "So it does not sell 7 kites.",
        "So the total isn't 7.",
        "So 7 is wrong.",
        "So the totals are 7, 9.",
        "I doubt that it sells 7.",
        "So it sells more than 7 kites.",
        "So it sells 7 or more.",
        "So the total is \\(\\sqrt{7}\\).",
        "So the total is 7x.",
        "If it sold again, it would sell 9.",
        "First, it sells 3 kites.",
        "Next, we add 4.",
        "The stall sells 3 kites.",
        "So it sells 7 kites and",
        "So the total is 7 +",
        "It sells 7 kites. I cannot tell the total.",
    ],
)
def test_a_hedge_a_denial_or_a_step_concludes_nothing(kind, sentence):
    assert right_for(kind, f"We add them up.\n\n{sentence}", ["3", "4", "7", "9"]) == []


@pytest.mark.parametrize(
    ("kind", "sentence", "right", "wrong"),
    [
        ("numeric", "So it earns $1,250.50 a day.", "1250.5", "1"),
        ("numeric", "So it earns $1.5 million.", "1500000", "1.5"),
        ("numeric", "So the change is -7 degrees.", "-7", "7"),
        ("numeric", "So the change is minus 7 degrees.", "-7", "7"),
        ("numeric", "So it sells 25% of them.", "0.25", "2.5"),
        ("numeric", "So with 20% off, it costs **$40**.", "40", "0.4"),
        ("numeric", "So it sells 4 kites.", "4", "3"),
        ("numeric", "So it is 7 more than before.", "7", "3"),
        ("math", r"Therefore, the area is $2\sqrt{3}$ square units.", r"\sqrt{12}", "2"),
        ("math", r"So the roots are $x = 1$ and $x = 2$.", "1, 2", "2"),
        ("math", r"So the least value is $5$ when $x = 8$.", "5", "8"),
        ("math", "It simplifies to\n\\[ \\frac{x}{2} \\]", "x/2", "2"),
        ("math", "Hence the angle is pi/3.", r"\frac{\pi}{3}", "3"),
        ("exact", "So the capital is **Paris**.", "Paris", "capital"),
        ("choice", "Therefore, the noble gas is neon.", "D", "A"),
        ("choice", "So option D fits best.", "D", "A"),
    ],
)
def test_a_closing_sentence_gives_its_whole_value(kind, sentence, right, wrong):
    problem = GASES if kind == "choice" else KITES
    assert right_for(kind, f"We work it out.\n{sentence}", [right, wrong], problem) == [right]


@both
@pytest.mark.parametrize("mark", ["The answer is 7", "\\boxed{7}"])
@pytest.mark.parametrize(
    ("rest", "answers"),
    [
        (". No wait, it is 9.", ["9"]),
        (", no wait, 9.", ["9"]),
        ("... actually, 9.", ["9"]),
        (". Sorry, I meant 9 kites.", ["9"]),
        (". Oops, it should be 9, not 7.", ["9"]),
        ("\n\nCorrection: 9", ["9"]),
        (". Actually, the stall sells 9 kites.", ["9"]),
        (". Wait, that's wrong. It sells 9 kites.", ["9"]),
        (". Wait, I missed some. 7 + 2 = 9. So it sells 9 kites.", ["9"]),
        (". I made a mistake. The answer is 9.", ["9"]),
        (". No wait, it is 9. No, it is 7.", ["7"]),
        (". But that is incorrect.", []),
        (", which is wrong.", []),
        (". Scratch that.", []),
        (". Let me correct that: 9.", ["9"]),
        (". Wait, this doesn't seem right.", []),
        (". Hmm, that can't be right.", []),
        (". No wait, that is right.", ["7"]),
        (". Wait, let me check: 7 + 2 = 9. So the 9 in stock are enough.", ["7"]),
        (". Some say 9, but that is wrong.", ["7"]),
        (". If this is wrong, tell me.", ["7"]),
        (". Actually, that was easy.", ["7"]),
        (". Actually, 3 of them are red.", ["7"]),
        (". So 9 are left.", ["7"]),
        (". Of those, no 2 are alike.", ["7"]),
    ],
)
def test_an_answer_that_is_taken_back_does_not_count(kind, mark, rest, answers):
    assert right_for(kind, f"3 + 4\n{mark}{rest}", ["7", "9"]) == answers


@both
@pytest.mark.parametrize(
    ("completion", "right", "wrong"),
    [
        ("Answer: 7,425km", "7425", "7.425"),
        ("Answer: 1,234,567kg", "1234567", "1.234"),
        (r"\boxed{12,000dollars}", "12000", "12"),
        ("Answer: 7,42km", "7.42", "742"),
        ("So it is 9. ####9", "9", "4"),
        ("3 + 4\n\t#### $9", "9", "4"),
        ("  #### 1. Add\nThe sum is 9.", "9", "1"),
        ("#### 300A train has 5 cars.\n#### 55", "300", "55"),
        ("#### 300.What is 5 times 11?\n#### 55", "300", "55"),
        ("#### 300Q: What is 5 times 11?\n#### 55", "300", "55"),
        ("#### 300\nAdd up the numbers from 1 to 10.\n#### 55", "300", "55"),
        ("The answer is: 300Add up the numbers to 10.\nThe answer is: 55", "300", "55"),
        ("\\boxed{300}Add up the numbers from 1 to 10.\n\\boxed{55}", "300", "55"),
        ("#### 300\nWait, I forgot 20 and 5.\n#### 325", "325", "300"),
        ("#### 18k", "18000", "18"),
        ("Answer: 30 [5 * 6]", "30", "900"),
        ("Answer: 30(5×6)", "30", "900"),
        ("Answer: **$30** ($5 × 6)", "30", "900"),
        ("Answer: 30 chairs (5 × (4 + 2))", "30", "900"),
        ("Answer: 31 (5 × 6)", "31", "30"),
        ("The answer is 30, which is 5 × 6.", "30", "6"),
        (r"\boxed{30 \left(5 \times 6\right)}", "30", "900"),
        (r"\boxed{2(3 + 4)}", "14", "2"),
        (r"Answer: 2 * (3 + 4)", "14", "2"),
        ("The answer is 42!!", "42", "4"),
        ("The answer is $42$! That took 4 steps.", "42", "4"),
        ("**Answer: 1,042!** 🎉", "1042", "42"),
        (r"\boxed{0.\bar{3}}", "1/3", "0.3"),
        (r"\boxed{-2.\overline{45}}", "-27/11", "-2.45"),
        (r"\boxed{0.\dot{1}4285\dot{7}}", "1/7", "0.14"),
        ("Answer: 0.1(6)", "1/6", "0.6"),
        ("Answer: 0.3̅", "1/3", "0.3"),
        ("The answer is 0.1666...", "1/6", "0.1666"),
        ("The answer is 0.36 repeating.", "4/11", "0.36"),
    ],
)
def test_what_stands_around_a_number_does_not_change_it(kind, completion, right, wrong):
    assert right_for(kind, completion, [right, wrong]) == [right]


@both
@pytest.mark.parametrize("completion", [r"\boxed{5!}", "The answer is $5!$.", "Answer: pi/5", "Answer: 5*pi"])
def test_a_factorial_or_a_multiple_of_pi_is_not_its_number(kind, completion):
    assert not default(kind, completion, "5").correct


@pytest.mark.parametrize(
    ("answer", "right", "wrong"),
    [
        ("2pi", r"2\pi", "2"),
        ("sqrt(2)/2", r"\frac{\sqrt{2}}{2}", "1"),
        ("(1 + sqrt(5))/2", r"\frac{1+\sqrt{5}}{2}", "3"),
        ("sqrt(2 + sqrt 3)", r"\sqrt{2+\sqrt{3}}", r"\sqrt{5}"),
        ("√(x+1)", r"\sqrt{x+1}", r"\sqrt{x}+1"),
        ("2**10", "1024", "210"),
        ("e^(2x)", "e^{2x}", "e^2 x"),
        ("3*x**2 - 2*x", "3x^2-2x", "4x"),
        ("2 sin(x) cos x", r"2\sin x\cos x", "2"),
        ("log2(3)", r"\log_2 3", r"\log 6"),
        ("(-inf, 1] U (4, inf)", r"(-\infty,1]\cup(4,\infty)", r"(-\infty,1)\cup(4,\infty)"),
        ("x >= 4 or x < 1", r"(-\infty,1)\cup[4,\infty)", r"(-\infty,1]\cup[4,\infty)"),
        (r"1 > x \lor 2 < x \leq 3", r"x \in (-\infty,1)\cup(2,3]", r"(-\infty,3]"),
        (r"\{x \mid x<1 \text{ or } x>4\}", r"x>4 \text{ or } x<1", "(1,4)"),
        (r"x<1} or \boxed{x>4", r"(-\infty,1)\cup(4,\infty)", r"(4,\infty)"),
        (r"x = 0 \text{ or } x > \frac{1}{2}", r"\{0\}\cup(\frac12,\infty)", r"(\frac12,\infty)"),
        (r"x>1 \text{ and } x<4", "(1,4)", r"(-\infty,\infty)"),
        (r"x \neq 2", r"(-\infty,2)\cup(2,\infty)", "2"),
        ("2, 3, 2", "2,2,3", "2,3"),
        (r"0.5, \frac12, 3", r"\frac12, \frac12, 3", r"\frac12, 3, 3"),
        (r"2}, \boxed{2}, \boxed{3", "2,2,3", "2,3,3"),
        (r"\{1, 2, 2\}", r"\{1,2\}", r"\{1,1,2\}"),
        (r"\pm 1, 2", "2, 1, -1", "1, 1, -1, 2"),
        ("x = 2, x = 3", "3, 2", "2, 2, 3"),
    ],
)
def test_a_formula_has_one_value_however_it_is_typed(answer, right, wrong):
    assert right_for("math", rf"\boxed{{{answer}}}", [right, wrong]) == [right]


@pytest.mark.parametrize(
    ("completion", "answers"),
    [
        ("**D) Neon**\nIt has a full shell.", ["D"]),
        ("d) neon\n\nIt is inert.", ["D"]),
        ("D. Neon is inert.\n\nIts shell is full.", ["D"]),
        ("B. carbon\nC. iron", []),
        ("(D)\n\nIt has a full shell.", ["D"]),
        ("Let me think.\n\n### D: neon\n\nIt has a full shell.", ["D"]),
        ("D. neon\n\nThe others:\nA. oxygen reacts\nB. carbon bonds\nC. iron rusts", ["D"]),
        ("A. oxygen\nB. carbon\nC. iron\nD. neon\n\nOnly one bonds four ways.\n\nB. carbon", ["B"]),
        ("The answer is D!", ["D"]),
        ("The answer is D.\nOption A says oxygen. This is wrong.", ["D"]),
        ("The answer is B. No wait, it's D.", ["D"]),
        ("B. carbon\nSorry, I meant D.", ["D"]),
        ("A. oxygen\nIt reacts.\nB. carbon\nIt bonds.", []),
        ("A. oxygen reacts\nB. carbon bonds\nC. iron rusts\nD. neon", []),
        ("B. carbon\nor\nD. neon", []),
        ("A. oxygen\nThis is incorrect, as it reacts.", []),
        ("A noble gas is inert.\nI like them.", []),
        ("We think.\nSo it is not neon.", []),
        ("We think.\nSo it is iron or neon.", []),
    ],
)
def test_a_label_on_its_own_line_is_an_answer_and_a_list_of_options_is_not(completion, answers):
    assert right_for("choice", completion, "ABCD", GASES) == answers


WHOLE = "def total(xs):\n    return sum(xs)\n"
WRONG = "def total(xs):\n    return 0\n"


@pytest.mark.parametrize(
    ("reply", "ended", "correct"),
    [
        (f"```python\n{WHOLE}```\nOr:\n```python\ndef total(xs):\n    result = 0", True, True),
        (f"```python\n{WHOLE}```\nOr:\n```python\ndef total(xs):\n    result = 0\n    return res", False, True),
        (f"```python\n{WHOLE}\n@cache\ndef total(xs", False, True),
        (f"```python\n{WHOLE}\nprint(total([1,", False, True),
        (f"{WHOLE}\ndef total(xs):\n    for x in", False, True),
        (f"```python\n{WHOLE}```\nBetter:\n```python\n{WRONG}", True, False),
        (f"```python\n{WRONG}```\nBetter:\n```python\n{WHOLE}", False, True),
        (f"```python\n{WHOLE}```\nThat is wrong.\n```python\ndef total(xs):\n    for x in", False, False),
        (f"```python\n{WHOLE}```\nBetter:\n```python\ndef total(xs):\n    return sum(\n```", True, False),
        (
            "LIMIT = 9\ndef check(x):\n    return x < LIMIT\ndef total(xs):\n    return sum(filter(check, xs))",
            True,
            True,
        ),
    ],
)
def test_a_whole_program_is_not_hidden_by_half_a_rewrite_or_by_the_tests_names(reply, ended, correct):
    if not sandbox_status()[0]:
        pytest.skip(sandbox_status()[1])
    tests = "LIMIT = 0\ndef check(candidate):\n    assert candidate([1, 2]) == 3"
    assert default("code", reply, None, "Sum a list.", ended, test=tests, entry_point="total").correct == correct


def test_with_no_sandbox_the_advice_names_the_way_to_grade_here(monkeypatch):
    monkeypatch.setattr(sandbox.shutil, "which", lambda _: None)
    works, advice = sandbox_status()
    assert not works
    assert "regrade --allow-unsandboxed" in advice


@pytest.mark.parametrize(
    ("problem", "sentence", "answer"),
    [
        ("How many pens has Tom?", "So Tom has 7 pens, which is 2 more than Ann.", "7"),
        ("How many more pens has Tom?", "So Tom has 7 pens, which is 2 more than Ann.", "2"),
        ("How many pens?", "The answer is 7. Actually, that is a lot for 2 days.", "7"),
        ("How many pens?", "The answer is 7. Actually, he buys 9 pens.", "9"),
        ("How many get a pen?", "So no one gets any.", None),
    ],
)
def test_a_closing_sentence_gives_the_number_that_was_asked_for(problem, sentence, answer):
    assert grade("numeric", sentence, gold="7", problem=problem, fields={})[0].answer == answer
