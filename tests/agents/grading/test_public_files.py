"""The agreement with other people's published outputs and golds that docs/evidence.md reports."""

import json
import re
from collections import Counter
from decimal import Decimal

import pytest

from agents.grading import gold_fault, grade
from agents.grading.answers import last_box


@pytest.fixture
def lines(shared):
    return lambda name: (shared / "data" / "native" / name).read_text(encoding="utf-8").splitlines()


def right(kind, completion, gold, problem=""):
    return grade(kind, completion, gold=gold, problem=problem, fields={})[0].correct


def test_bbhs_dyck_outputs_score_as_published(lines):
    outputs = json.loads("".join(lines("bbh/dyck_languages_few_shot_template_0-255000.json")))["outputs"]
    assert not any(gold_fault("exact", gold=row["target"], problem="", fields={}) for row in outputs)
    assert (sum(right("exact", row["prediction"], row["target"], row["input"]) for row in outputs), len(outputs)) == (
        142,
        250,
    )


def test_minervas_58_golds_in_e_notation_are_matched_and_a_tenfold_answer_is_not(lines):
    golds = [last_box(json.loads(line)["solution"]) for line in lines("qwen/minerva_math.jsonl")]
    powers = [match for gold in golds if (match := re.fullmatch(r"([\d.]+)e(-?\d+)", gold))]
    assert len(powers) == 58
    for gold, figure, power in ((match[0], match[1], int(match[2])) for match in powers):
        assert right("math", rf"\boxed{{{figure} \times 10^{{{power}}}}}", gold)
        assert right("math", rf"\boxed{{{Decimal(gold):f}}}", gold)
        assert not right("math", rf"\boxed{{{figure} \times 10^{{{power + 1}}}}}", gold)


def test_default_agrees_with_799_of_qwens_800_verdicts(lines):
    rows = map(json.loads, lines("qwen/math_cot_100.jsonl"))
    agreed = [
        right("math", text, row["gt"], row["question"]) == score
        for row in rows
        for text, score in zip(row["code"], row["score"], strict=True)
    ]
    assert (sum(agreed), len(agreed)) == (799, 800)


def test_mgsms_german_golds_are_matched_by_a_german_sentence(lines):
    rows = [line.split("\t") for line in lines("mgsm/mgsm_de.tsv")]

    def matched(separator):
        written = (f"{int(gold.replace(',', '')):,}".replace(",", separator) for _, gold in rows)
        return sum(
            right("numeric", f"Die Antwort lautet {text}.", *row[::-1]) for text, row in zip(written, rows, strict=True)
        )

    assert (len(rows), matched(""), matched(" "), matched(".")) == (250, 250, 250, 249)


def test_aquas_rationales_are_read_as_their_golds(lines):
    rows = [json.loads(line) for line in lines("aqua/test.json")]
    verdicts = [
        grade(
            "choice",
            row["rationale"],
            gold=row["correct"],
            problem="\n".join([row["question"], *row["options"]]),
            fields={},
        )[0]
        for row in rows
    ]
    assert Counter(verdict.reason for verdict in verdicts) == {None: 238, "no-answer": 16}
