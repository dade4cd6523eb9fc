"""The one number that a closing sentence concludes with."""

import re
from collections.abc import Callable

from agents.grading.answers import undress
from agents.grading.closing import CONCLUDES
from agents.grading.languages import AND, MINUS, NOT, OR, SCALES
from agents.grading.numbers import NUMBER_WORDS, Number, find_numbers
from agents.grading.spellings import respell

_NUMBER_WORD = re.compile(
    rf"(?<![\w-])(?!(?<=\bno )one|one another)(?:{'|'.join(NUMBER_WORDS)})(?![\w-])", re.IGNORECASE
)
_BRACKETED = re.compile(rf"(?<=\S) [(\[](?!{OR})[^()\[\]]*[)\]]")
_LABEL = re.compile(
    r"^\W*(?:Step )?\d+[.):] |\b\d+(?:st|nd|rd|th)\b|(?<=[a-z])\^\{?[23]\}?|(?<=\d):00\b|\\[,;! ]|\^\{?\\circ\}?"
)
_REASON = re.compile(r",? (?:because|since)\b(?!.*, ).*|, not\b.*|,? (?:instead of|rather than)\b.*")
_COMPARISON = re.compile(r",? (?:which|that) is \W?\d\S*(?: [a-z]+){0,2} (?:more|less|[a-z]+er) than\b.*")
_ASKS_FOR_DIFFERENCE = re.compile(
    r"\bhow (?:many|much)(?: [a-z]+){0,2} (?:more|less|[a-z]+er)\b|\bdifference\b|\bby how\b", re.IGNORECASE
)

# What stands just before a number.
_LEAD = r"(?: (?:about|approximately|exactly|only|a total of))?\W{0,3}$"
_LINKING_VERB = re.compile(rf"\b(?:is|are|was|were|be|equals|totals){_LEAD}")
_OUTCOME = re.compile(rf"\b(?:which [a-z ]*(?:is|equals|gives|gives us)|(?:equal|simplifies|comes|rounds) to){_LEAD}")
_PREPOSITION = re.compile(rf"\b(?:in|for|after|over|on|at|per|with|from|by|across|among|all|the|each|every){_LEAD}")
_DENIAL = re.compile(rf"(?:{NOT}|n['’]t|\bcannot|\bnever)(?: (?!is\b|are\b)[a-z]+)?{_LEAD}")
_OPERATOR = re.compile(
    r"(?:[-+*/×÷^_<>≤≥≠√±]|\\[a-z]+|\b(?:than|root of|sqrt|log|ln|(?:divid|multiply)(?:e|ed|ing)? by))[ ({$\\]{0,3}$"
)
_SIGN_WORD = re.compile(rf"{MINUS} ?$", re.IGNORECASE)
# What stands just after it.
_UNIT = re.compile(
    rf"[^\s\d.,;:!。，°/-]{{0,12}}(?: ?%| and a half| (?:{'|'.join(SCALES.values())}|(?:pi|factorial|cubed)\b))*",
    re.IGNORECASE,
)
_OPERATOR_AFTER = re.compile(r" ?(?:[+*/×÷^<>≤≥≠±] ?[\d({\\$]|- ?\d|\\(?![%$])|[:_][\d{])")
_LAST_WORDS = re.compile(r"%?(?: [a-z]+){0,2}\W*")
_VAGUE = re.compile(r"(?: [a-z]+)?,? or (?:more|less|fewer)\b")
# What stands between two numbers.
_ALTERNATIVES = re.compile(rf".{{0,20}}{OR}.{{0,16}}")
_LIST = re.compile(rf"%?(?: [^\W\d]+){{0,2}},? ?{AND} ?\W{{0,2}}[a-z]? ?=? ?|%? ?(?:to|[-–~]) ?\W{{0,2}}")


def concluded_number(sentence: str, problem: str, reply: str) -> str | None:
    """The number that a sentence concludes with, as written. None if it has none, or several that could be meant.

    >>> concluded_number("So 3 pens cost $45 in 2 shops.", "What do 3 pens cost?", "")
    '45'
    """
    stressed = _values(" ".join(re.findall(r"\*\*(.+?)\*\*", sentence)))
    text = _main_clause(sentence)
    if not _ASKS_FOR_DIFFERENCE.search(problem):
        text = _COMPARISON.sub("", text)
    numbers = find_numbers(text, fractions=True)
    given = _values(_in_digits(problem))

    # Each test in turn narrows the numbers down, unless it would leave none.
    tests: list[Callable[[Number], object]] = [
        lambda number: _OUTCOME.search(text[: number.start]) and _LAST_WORDS.fullmatch(text[number.end :]),
        lambda number: re.search(r"(?:=|≈|\\approx)\W{0,3}$", text[: number.start]) and "=" not in text[number.end :],
        lambda number: number.value in stressed,
        lambda number: number.value not in given,
        lambda number: not _PREPOSITION.search(text[: number.start].lower()),
        lambda number: _LINKING_VERB.search(text[: number.start]),
    ]
    chosen = numbers
    for test in tests:
        chosen = [number for number in chosen if test(number)] or chosen
    if len({number.value for number in chosen}) != 1 or not _stands_alone(chosen[-1], numbers, text):
        return None
    number = chosen[-1]
    worked_out = _values(" ".join(re.findall(r"= ?\S+", reply[-2000:])))
    if number.value in given - worked_out - stressed and not CONCLUDES.search(sentence):
        return None  # it only repeats the problem
    sign, unit = _SIGN_WORD.search(text[: number.start]), _UNIT.match(text, number.end)
    return text[sign.start() if sign else number.start : unit.end() if unit else number.end]


def _main_clause(sentence: str) -> str:
    """A sentence in plain digits, without asides, reasons, and digits that are no quantity ("the 3rd day")."""
    text = _LABEL.sub("", respell(undress(sentence)))
    for extra in (_BRACKETED, _REASON):
        if re.search(r"\d", shorter := extra.sub("", text)):
            text = shorter
    return _in_digits(text) if CONCLUDES.search(text) and not re.search(r"\d", text) else text


def _stands_alone(number: Number, numbers: list[Number], text: str) -> bool:
    """Whether a number is stated: not denied, not part of a formula, and not one of a list or a range."""
    before, after = text[: number.start], text[number.end :]
    if _DENIAL.search(before) or _OPERATOR.search(before.removeprefix("- ").replace(r"\approx", "=")):
        return False
    if _OPERATOR_AFTER.match(after) or _VAGUE.match(after):
        return False
    if re.match(r", -?[\d.]+\W*$", after) or (re.search(r"\d, $", before) and not after.strip(" .")):
        return False
    others = [other for other in numbers if other.value != number.value]
    gaps = [text[min(number.end, other.end) : max(number.start, other.start)] for other in others]
    return not any(_ALTERNATIVES.fullmatch(gap) or _LIST.fullmatch(gap) for gap in gaps)


def _in_digits(text: str) -> str:
    return _NUMBER_WORD.sub(lambda word: str(NUMBER_WORDS.get(word[0].lower(), word[0])), text)


def _values(text: str) -> set[object]:
    return {number.value for number in find_numbers(text, fractions=True)}
