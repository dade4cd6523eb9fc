"""mini-math as benchmarks, with the generator's own plans and solutions."""

from dataclasses import dataclass, replace
from functools import cache

from agents.data.benchmark import Benchmark
from agents.data.mini_math.generator import HARD, USUAL, Fact, Level, WordProblem, first_problems
from agents.data.rows import read_questions
from store.errors import unknown
from store.keys import problem_key
from store.records import Problem
from store.splits import Split, without_split

FORMATS = ("strategy", "outline", "constraints", "hybrid")
ORDINALS = ("\nFirst,", "\nSecond,", "\nThird,", "\nFourth,")  # words, so that no step number can equal the answer
CHANGES = (" one change.", " two changes.", " three changes.", " four changes.")
VERBS = {"+": " add", "-": " subtract", "*": " multiply by", "/": " divide by"}
CLOSING = "\n</reasoning>\n\\boxed{"
PHRASES = (
    *ORDINALS,
    *CHANGES,
    *VERBS.values(),
    *(" +", " -", " *", " /", " =", CLOSING),
    *("Trace", "Follow", " through", " Then work forward.", "\nKey:", "\nStart from", "Answer for"),
    *("\nPitfall: count only", "\nAnswer form: a whole number."),
)
LEVELS = {level.name: level for level in (USUAL, HARD)}
SIZES = {"train": 5000, "validation": 500, "test": 500}
QUESTION = -1  # in `Piece.reads`: the question, and not a step's fact
_OPPOSITE = {"+": "-", "-": "+", "*": "/", "/": "*"}


@dataclass(frozen=True, slots=True)
class Piece:
    """One token of a plan or a solution, with hints for training. Indices count pieces of the same text."""

    text: str
    reads: int | None = None  # the step whose fact decides this token, or QUESTION
    follows: int | None = None  # the piece of the trace that comes just after the name that this token needs
    about: int | None = None  # the piece that names the person whom the next token concerns
    states: Fact | None = None  # the fact that a plan has restated once this token is written
    computed: bool = False  # the result of an equation


def plan(problem: WordProblem, plan_format: str, *, wrong: bool = False) -> list[Piece]:
    """A plan that names only givens, never a result. A wrong one takes the opposite of every operation."""
    asked = problem.chain[-1]
    pitfall = [Piece("\nPitfall: count only"), Piece(f" {asked.items}"), Piece(".")]
    if plan_format == "constraints":
        opening = [Piece("Answer for"), Piece(f" {asked.who}", QUESTION), Piece(".")]
        return [*opening, *pitfall, Piece("\nAnswer form: a whole number.")]
    pieces = _trace(problem)
    if plan_format == "strategy":
        return [*pieces, Piece(" Then work forward.")]
    _add_steps(pieces, problem, "\nKey:" if plan_format == "hybrid" else "\nStart from", wrong)
    if plan_format == "hybrid":
        pieces += [replace(pitfall[0], reads=QUESTION, follows=1 if problem.kind == "relation" else None), *pitfall[1:]]
    return pieces


def solution(problem: WordProblem) -> list[Piece]:
    """One equation a step, then the boxed answer. It is the same with and without a plan."""
    chain, pieces = problem.chain, []
    for step, fact in enumerate(chain[1:], start=1):
        pieces += [
            Piece(ORDINALS[step - 1]),
            Piece(f" {fact.who}:", step),
            Piece(f" {chain[step - 1].value}", 0 if step == 1 else None),
            Piece(f" {fact.operation}", step),
            Piece(f" {fact.operand}", step),
            Piece(" ="),
            Piece(f" {fact.value}", computed=True),
        ]
    return [*pieces, Piece(CLOSING), Piece(str(problem.answer)), Piece("}")]


def _trace(problem: WordProblem) -> list[Piece]:
    """The approach. Relations are traced back from the question, where each name is one look-up from the last."""
    chain = problem.chain
    asked, steps = chain[-1], len(chain) - 1
    if problem.kind == "story":
        owner = [Piece(f" {asked.who}'s", QUESTION), Piece(f" {asked.items}", QUESTION)]
        return [Piece("Follow"), *owner, Piece(" through"), Piece(CHANGES[steps - 1], steps)]
    sources = [Piece(f" to {chain[step].source}", step) for step in range(steps, 0, -1)]
    return [Piece("Trace"), Piece(f" {asked.who}", QUESTION), *sources, Piece(".", 0)]


def _add_steps(pieces: list[Piece], problem: WordProblem, heading: str, wrong: bool) -> None:
    """Append a line for the starting amount, under `heading`, and one for each step."""
    traced = problem.kind == "relation"
    full_stop, name = len(pieces) - 1, None
    for step, fact in enumerate(problem.chain):
        follows = full_stop - step if traced else None
        pieces.append(Piece(ORDINALS[step - 1] if step else heading, step or None, follows, about=name))
        name = len(pieces)
        pieces.append(Piece(f" {fact.who}:", follows=follows))
        if step:
            if wrong:
                fact = replace(fact, operation=_OPPOSITE[fact.operation])
            pieces.append(Piece(VERBS[fact.operation], step, about=name))
        pieces.append(Piece(f" {fact.operand}", step, about=name, states=fact))


@cache
def _split(level: Level, split: Split) -> list[WordProblem]:
    return first_problems(split, SIZES[split], level)


def _as_problem(item: WordProblem) -> Problem:
    """A train problem brings its working, so that it can be a worked example."""
    fields = dict(item.fields)
    if item.split == "train":
        fields["solution"] = "".join(piece.text for piece in solution(item)).partition(CLOSING)[0].strip()
    return Problem(item.id, item.text, str(item.answer), fields)


def benchmark_of(level: Level) -> Benchmark:
    """The benchmark made of one level's problems."""

    def generate(split: Split) -> list[Problem]:
        return [_as_problem(item) for item in _split(level, split)]

    return Benchmark(level.name, "numeric", read_questions, generate=generate)


def reference_plans(benchmark: str, plan_format: str, split: Split = "test") -> dict[str, str]:
    """The generator's plans for a split, by problem key: of this mini benchmark, or of both under any other name.

    They are written from the problem's true structure, so no planner that reads only the text can do better.
    """
    if plan_format not in FORMATS:
        raise unknown("format of reference plans", plan_format, FORMATS)
    name = without_split(benchmark)
    levels = [LEVELS[name]] if name in LEVELS else LEVELS.values()
    return {
        problem_key(item.text): "".join(piece.text for piece in plan(item, plan_format))
        for level in levels
        for item in _split(level, split)
    }
