"""Turns problems into training rows, on prompts that the product renders.

The generator knows which fact each token comes from. Rows carry that as hints for training only: the last token of
each clause (its anchor) must sum up the clause, and each written token must attend to the anchor that it needs.
With them, following a name from fact to fact is learnt in minutes.
"""

import random
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from agents.data.mini_math import Fact, WordProblem, benchmarks, wording
from agents.data.mini_math.benchmarks import QUESTION, Piece
from agents.data.mini_math.generator import LARGEST, MAX_STEPS, OPERATIONS, draw_step
from agents.graph.templates import load_template
from agents.models.local.chat import ChatEncoder
from tools.mini import vocabulary
from tools.mini.rows import TrainingRow

CANVAS = 32  # also the plan budget
BLOCK = 8

_OPERATIONS = (*OPERATIONS, "=", "age", "?")
_OPERAND_WORDS = (" twice", " doubles", " triples", " half", " half of", " third", " quarter")
_RESULT_WEIGHT = 2.0
_LATER_BLOCK_WEIGHT = 0.3
_DRILL_EQUATIONS = 6

Anchors = dict[int, int]  # the index of the anchor of each step, and of QUESTION


class Lessons:
    """Builds the rows of both models."""

    def __init__(self, tokenizer: Any) -> None:
        self._encoder = ChatEncoder(tokenizer)
        self._template = load_template("mini")
        self._texts = [tokenizer.decode([index]) for index in range(len(tokenizer))]
        self._ids = {text: index for index, text in enumerate(self._texts)}
        self._stems = {self._ids[text]: stem for text, (stem, _) in vocabulary.stems().items()}

    def autoregressive(self, rng: random.Random, problem: WordProblem) -> TrainingRow:
        """A hybrid plan and one other reply, as two branches that share the problem's tokens."""
        wrong = rng.random() < 0.08
        task = rng.choice(
            ("hybrid", "hybrid", "outline") if wrong else ("bare", "planned") * 3 + benchmarks.FORMATS[:3]
        )
        turns = [self._turn(rng, problem, "hybrid"), self._turn(rng, problem, task, wrong=wrong)]
        shared = [one == other for one, other in zip(turns[0][0], turns[1][0], strict=False)].index(False)
        row = TrainingRow()
        row.extend(turns[0][0][:shared])
        anchors = self._read_problem(rng, row, problem, causal=True)
        for branch, name in enumerate(("hybrid", "wrong" if wrong else task), start=1):
            prompt, shown, reply = turns[branch - 1]
            reply = [*reply, Piece(vocabulary.END_OF_TURN)]
            ids = self._encode(reply)
            row.extend(prompt[shared:], shared, branch)
            start = row.extend(ids[:-1], len(prompt), branch)
            sources = anchors | self._read_plan(row, shown, start - 3 - len(shown))
            self._read_plan(row, reply[:-1], start)
            for slot, piece in enumerate(reply):
                weight = _RESULT_WEIGHT if piece.computed else 1.0
                row.targets.append((start + slot - 1, ids[slot], weight, f"{name} {problem.kind}"))
                _point(row, start + slot - 1, piece, sources, start)
        return row

    def diffusion(self, rng: random.Random, problem: WordProblem) -> TrainingRow:
        """A partly masked canvas: a solution with a plan or without one, in equal shares, or else a plan."""
        task = rng.choices(("planned", "bare", "hybrid", rng.choice(benchmarks.FORMATS[:3])), (38, 38, 19, 5))[0]
        prompt, shown, reply = self._turn(rng, problem, task)
        length = CANVAS if rng.random() < 0.85 else BLOCK * rng.choice((1, 2, 2, 3, 5, 6, 6, 8))
        written = min(len(reply) + 1, length)
        reply = [*reply, Piece(vocabulary.END_OF_TURN), *[Piece(vocabulary.END_OF_TEXT)] * length][:length]
        ids, weights = self._encode(reply), _draw_masks(rng, length, written)
        row = TrainingRow()
        row.extend(prompt)
        anchors = self._read_problem(rng, row, problem, causal=False)
        mask = self._ids[vocabulary.MASK]
        start = row.extend([mask if weight else token for token, weight in zip(ids, weights, strict=True)], len(prompt))
        anchors |= self._read_plan(row, shown, start - 3 - len(shown))
        for slot, (piece, weight) in enumerate(zip(reply, weights, strict=True)):
            if not weight:
                continue
            name = f"{task} {problem.kind}" if weight == 1 else "later blocks"
            row.targets.append((start + slot, ids[slot], weight * (_RESULT_WEIGHT if piece.computed else 1.0), name))
            if slot < written:
                row.probe(start + slot, slot=slot)
                if weight == 1 or task == "planned":
                    _point(row, start + slot, piece, anchors, start)
        return row

    def drill(self, rng: random.Random, *, causal: bool) -> TrainingRow:
        """Unrelated equations. They teach arithmetic at a tenth of the tokens that a problem takes."""
        row = TrainingRow()
        row.extend([self._ids[vocabulary.START]])
        for _ in range(_DRILL_EQUATIONS):
            value = rng.randint(1, LARGEST)
            operation, operand, result = draw_step(rng, value)
            ids = [self._ids[f" {part}"] for part in (value, operation, operand, "=", result)]
            last = row.extend(ids if causal else [*ids[:-1], self._ids[vocabulary.MASK]], len(row.ids)) + 4
            row.targets.append((last - 1 if causal else last, ids[-1], _RESULT_WEIGHT, "drill"))
        return row

    def _encode(self, pieces: Sequence[Piece]) -> list[int]:
        return [self._ids[piece.text] for piece in pieces]

    def _turn(
        self, rng: random.Random, problem: WordProblem, task: str, *, wrong: bool = False
    ) -> tuple[list[int], list[Piece], list[Piece]]:
        """The prompt's ids, the plan shown in it, and the reply."""
        if task in benchmarks.FORMATS:
            ask = self._template.wrong_strategy if wrong else self._template.plan
            prompt = self._encoder.encode(ask(problem.text, task, CANVAS)).ids
            return prompt, [], benchmarks.plan(problem, task, wrong=wrong)
        shown = []
        if task == "planned":
            shown = benchmarks.plan(problem, rng.choices(benchmarks.FORMATS, (8, 10, 4, 78))[0])
            shown = shown[: rng.choice((CANVAS // 4, CANVAS // 2))] if rng.random() < 0.08 else shown
        text = "".join(piece.text for piece in shown) or None
        prompt = self._encoder.encode(self._template.solve("", problem.text, text)).ids
        # "Solution:", the end of the turn and the prefill are the three tokens after the plan.
        assert prompt[-3 - len(shown) : -3] == self._encode(shown), text
        return prompt, shown, benchmarks.solution(problem)

    def _read_problem(self, rng: random.Random, row: TrainingRow, problem: WordProblem, *, causal: bool) -> Anchors:
        """Add the hints on the problem's clauses, which follow the start token and the instruction."""
        row.pointers += [("previous", index, index - 1) for index in rng.sample(range(1, len(row.ids)), 6)]
        question = replace(problem.chain[-1], text=problem.question, operation="?", source=None, step=QUESTION)
        anchors, mentions, cursor = {}, {}, 2
        for fact in (*problem.facts, question):
            first, text = cursor, ""
            while len(text) <= len(fact.text):
                text += self._texts[row.ids[cursor]]
                word = "number" if self._texts[row.ids[cursor]] in _OPERAND_WORDS else self._stems.get(row.ids[cursor])
                mentions["number" if word and word.isdigit() else word] = cursor
                cursor += 1
            assert text == f" {fact.text}", text
            anchor = cursor - 1
            row.pointers.append(("who", anchor, mentions[fact.who]))
            row.pointers.append(("source", anchor, mentions[fact.source] if fact.source else 0))
            classes = _classes(fact) | {"source": wording.NAMES.index(fact.source) + 1 if fact.source else 0}
            if mentions.get("number", 0) >= first:
                row.pointers.append(("operand", anchor, mentions["number"]))
            else:
                del classes["operand"]
            if problem.kind == "story" and fact.items in wording.ITEMS:
                classes["items"] = wording.ITEMS.index(fact.items)
            # Reading left to right, only an event's place in the chain can be known before the question.
            if fact is not question and (not causal or (problem.kind == "story" and fact.step)):
                classes["step"] = MAX_STEPS + 1 if fact.step is None else fact.step
            row.probe(anchor, **classes)
            if fact.step is not None:
                anchors[fact.step] = anchor
        return anchors

    def _read_plan(self, row: TrainingRow, pieces: Sequence[Piece], start: int) -> Anchors:
        """Add the hints on a plan at `start`. Its restated facts become the anchors to read from."""
        anchors = {}
        for index, piece in enumerate(pieces, start):
            if piece.about is None:
                continue
            row.pointers.append(("who", index, start + piece.about))
            if piece.states and piece.states.step is not None:
                row.probe(index, **_classes(piece.states), step=piece.states.step)
                anchors[piece.states.step] = index
            else:
                row.probe(index, who=wording.NAMES.index(self._stems[row.ids[start + piece.about]]))
        return anchors


def _classes(fact: Fact) -> dict[str, int]:
    return {
        "who": wording.NAMES.index(fact.who),
        "operation": _OPERATIONS.index(fact.operation),
        "operand": fact.operand,
    }


def _point(row: TrainingRow, query: int, piece: Piece, anchors: Anchors, start: int) -> None:
    if piece.reads is not None:
        row.pointers.append(("reads", query, anchors[piece.reads]))
    if piece.follows is not None:
        row.pointers.append(("follows", query, start + piece.follows))


def _draw_masks(rng: random.Random, length: int, written: int) -> list[float]:
    """The loss weight of each canvas position, or 0 where it is shown: a state that blockwise decoding passes through.

    Earlier blocks are clean, the current one is partly masked, and later ones are all masked.
    """
    block = rng.choice((BLOCK,) * 8 + (2 * BLOCK, length))
    first = rng.randrange(length if rng.random() < 0.05 else written) // block * block
    slots = range(first, min(first + block, length))
    masked = set(rng.sample(slots, rng.randint(1, len(slots)) if rng.random() < 0.8 else len(slots)))
    return [float(slot in masked) if slot < slots.stop else _LATER_BLOCK_WEIGHT for slot in range(length)]
