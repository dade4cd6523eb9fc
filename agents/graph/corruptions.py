"""Ablations of a plan (section 5.3 of the paper), each seeded per problem.

Most are a function of the plan's text: add one to ``CORRUPTIONS`` and it is a value of ``--corrupt``. Two show
another plan instead, and are carried out by the graph: ``mismatched`` and ``wrong-strategy``.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from random import Random

from agents.code_inputs import watching
from agents.grading.leaks import gold_spans
from agents.grading.numbers import find_numbers
from agents.models.protocol import CallError, Tokenizing
from agents.plugins import Plugin
from store.keys import derive_seed

MISMATCHED = "mismatched"
WRONG_STRATEGY = "wrong-strategy"
REDACTED = "?"

_STEP_NUMBER = re.compile(r"\bstep\s+(\d+)|^\s*\(?(\d+)[.)]\s", re.IGNORECASE | re.MULTILINE)
_FITTING_ROUNDS = 200


@dataclass(frozen=True, slots=True)
class Context:
    """What a corruption may use besides the plan."""

    random: Random  # this problem's own
    gold: str | None
    tokenizer: Tokenizing | None  # the executor's


@dataclass(frozen=True, slots=True)
class Corruption:
    rewrite: Callable[[str, Context], str] | None = None
    draws_random: bool = True
    needs_tokenizer: bool = False
    needs_gold: bool = False
    needs_plan: bool = True  # if not, no planner is called, and its plan is taken to be empty
    code: Plugin | None = None  # the user's own


def own_corruption(code: Plugin) -> Corruption:
    """The user's ``(plan, random) -> str``. It is given neither the gold nor the problem."""

    def rewrite(plan: str, context: Context) -> str:
        function = code.load()
        try:
            with watching(code.inputs):
                changed = function(plan, context.random)
        except (Exception, SystemExit) as error:
            raise CallError(code.fault("The corruption", error)) from error
        if not isinstance(changed, str):
            raise CallError(f"The corruption {code} returned {changed!r:.60}. It must return the plan's text.")
        return changed

    return Corruption(rewrite, code=code)


def empty(plan: str, context: Context) -> str:
    """The plan's header with nothing after it, which shows what the header alone costs."""
    return ""


def shuffled(plan: str, context: Context) -> str:
    """The same words in a random order."""
    words = plan.split()
    order = context.random.sample(words, len(words))
    return plan if order == words else " ".join(order)


def random_tokens(plan: str, context: Context) -> str:
    """Random printable tokens: exactly as many, in the executor's tokenizer, as the plan has."""
    tokenizer = context.tokenizer
    assert tokenizer is not None
    target = len(tokenizer.encode(plan))
    pool = tokenizer.ordinary_ids()
    ids: list[int] = []
    for _ in range(_FITTING_ROUNDS):  # neighbours can merge or split when the text is encoded again
        drawn = context.random.choices(pool, k=2 * max(0, target - len(ids)) + 2)
        ids += [index for index in drawn if _printable(tokenizer.decode([index]))]
        text = tokenizer.decode(ids[:target]).strip()
        ids = tokenizer.encode(text)
        if len(ids) == target and (not text or _printable(text)):
            return text
        ids = [index for index in ids if _printable(tokenizer.decode([index]))][: target - 1]
    raise CallError(f"No text of {target} random tokens could be made in the executor's tokenizer.")


def _printable(text: str) -> bool:
    return bool(text) and text.isprintable() and "\ufffd" not in text


def perturbed_numbers(plan: str, context: Context) -> str:
    """Each value becomes another, 10% to 50% away and the same wherever it recurs. Step numbers stay."""
    structure = {match.start(match.lastindex or 0) for match in _STEP_NUMBER.finditer(plan)}
    moved: dict[tuple[Fraction, int], int] = {}
    changes = []
    for number in find_numbers(plan):
        digits = re.search(r"\.?\d.*", plan[number.start : number.end])
        if number.start in structure or digits is None:
            continue
        decimals = len(match[1]) if (match := re.search(r"\.(\d+)", digits[0])) else 0
        units = round(abs(number.value) * 10**decimals)
        if (number.value, decimals) not in moved:
            step = max(1, units * context.random.randint(10, 50) // 100)
            moved[number.value, decimals] = units + (step if units <= step else context.random.choice((step, -step)))
        whole, part = divmod(moved[number.value, decimals], 10**decimals)
        spelled = f"{whole:,}" if "," in digits[0] else str(whole)
        changes.append(
            (number.start + digits.start(), number.end, spelled + (f".{part:0{decimals}}" if decimals else ""))
        )
    return _replaced(plan, changes)


def redact_answer(plan: str, context: Context) -> str:
    """The plan with the gold value taken out wherever it stands."""
    spans = gold_spans(plan, context.gold) if context.gold else []
    return _replaced(plan, [(start, end, REDACTED) for start, end in spans])


def _replaced(text: str, changes: Sequence[tuple[int, int, str]]) -> str:
    for start, end, new in reversed(changes):
        text = text[:start] + new + text[end:]
    return text


def derangement(keys: Iterable[str], seed: int) -> dict[str, str]:
    """A donor for every problem, never itself: each takes from the next in a seeded ring of all of them."""
    ring = sorted(keys, key=lambda key: derive_seed(seed, MISMATCHED, key))
    return dict(zip(ring, ring[1:] + ring[:1], strict=True))


CORRUPTIONS: Mapping[str, Corruption] = {
    "shuffled": Corruption(shuffled),
    "random-tokens": Corruption(random_tokens, needs_tokenizer=True),
    "perturbed-numbers": Corruption(perturbed_numbers),
    "redact-answer": Corruption(redact_answer, draws_random=False, needs_gold=True),
    "empty": Corruption(empty, draws_random=False, needs_plan=False),
    MISMATCHED: Corruption(),
    WRONG_STRATEGY: Corruption(draws_random=False),  # a plan like any other, so it draws on `plan_seed`
}
