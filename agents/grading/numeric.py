"""Answers that are one number, marked or in a closing sentence."""

import re
from collections.abc import Callable
from fractions import Fraction

from agents.grading.answers import find_answer, unanswered, undress, without_exclamation
from agents.grading.arithmetic import evaluate, from_latex
from agents.grading.closing import CONCLUDES
from agents.grading.languages import AND, MINUS, NOT, OR, SCALES
from agents.grading.marks import MarkedAnswer
from agents.grading.numbers import (
    NUMBER_WORDS,
    SPREADSHEET_DATE,
    Number,
    ascii_digits,
    find_numbers,
    parse_number,
    readings,
    respell,
    same_number,
    values_in,
)
from agents.grading.verdict import Judgement, Submission

# What makes a number part of a larger expression, or a bound, so that it is not itself the answer.
_NOT_ALONE = re.compile(
    r"\\(?:sqrt|pi|pm|mp|[lg]eq?|neq?|infty|log|ln|sin|cos|tan|[dt]?frac|times|cdot|div|overline)(?![a-z])"
    r"|\\(?:[dt]?binom|lfloor|lceil)|\|-?\d\|"
    r"|[√π∞±≤≥≠<>^×÷]|^0!|\d[xyzin]\b|\d\s?\+|\+\s?\d|\d\s?[-*]\s?[a-z]\b|\bthan\s+\d"
    rf"|{NOT}\s*\d"
    r"|\b(?:root of|sqrt|log|ln)\W{0,2}\d|(?<![a-z])pi\b|\d (?:factorial|cubed)\b|\d squared$"
)
# A unit after a number, in any script.
_UNIT = r"(?:\s*[A-Za-z%]+|\s+[^\s\d]+|[^\x00-\x7f]{1,2})"
# What stands between the numbers of a list, a range or a choice: "3, 4", "3 to 4", "3 or 4".
_LISTED = re.compile(rf"{_UNIT}?\s*(?:[-–,;:/*&、~〜]|,?\s*(?:{AND}|(?:to|bis|à)\b))?\s*\\?\$?|.*{OR}.{{0,16}}")
# A remark in brackets: "18 (9 eggs at $2)".
_REMARK = re.compile(rf"(?<=\S) \((?!{OR}(?: [a-z]+)? [\d.,/]+\))[^()]*(?:[^\W\d]|=)[^()]*\)")
# A number, then arithmetic in brackets: "30 eggs (5 × 6)".
_WORKING = re.compile(
    r"""(?<![-+*/×÷^\w.,({]) (?<![-+*/×÷^][ ]) (?P<number>-?[\d.,/]*\d) (?P<unit>\\?%|(?:[ ][A-Za-z]{2,}){0,2})
    (?P<space>[ ]*) (?:\\left)?[(\[] (?P<working>(?:[^()\[\]]|\([^()]*\))+?) (?:\\right)?[)\]] (?![ ]?[-+*/×÷^\d(])""",
    re.VERBOSE,
)
# A number, then a clause that explains it: "30 eggs, which is 5 × 6".
_EXPLANATION = re.compile(
    r"^(\W{0,3}[\d.,/]*\d(?: [a-z]+)?)(?:, (?:which|that is|i\.e\.|as|from)\b| ?— ?(?=.*[×*+])).*"
)


def judge(submission: Submission) -> Judgement:
    """Compare the marked number with the gold, exactly."""
    mark = find_answer(submission, _offers_number, conclude=concluded_number)
    if mark is None:
        return unanswered(submission, lambda text: reaches_number(text, submission))
    mark = concluding_line(mark)
    parts = mark.parts or [mark.text]
    judged = [compare(MarkedAnswer(part, mark.rule), submission.gold, submission.problem) for part in parts]
    if mark.parts and any(each.reason for each in judged):  # several boxes are right only if each is
        return Judgement(mark.text, f"{mark.rule}+not-a-number", "wrong-answer")
    return judged[-1]


def concluding_line(mark: MarkedAnswer) -> MarkedAnswer:
    """Of several lines after the thinking, the answer's: a lone first value, else the last bold or any number."""
    lines = [line.strip() for line in mark.text.split("\n") if re.search(r"\d", line)]
    if mark.rule != "after-reasoning" or len(lines) < 2 or not re.search(r"[^\W\d]{3}", mark.text):
        return mark
    if parse_number(mark.text.split("\n")[0]) is not None:
        return MarkedAnswer(lines[0], mark.rule)
    stressed = [line for line in lines if re.search(r"[\w:] \*\*\W?\d", line)]
    return MarkedAnswer((stressed or lines)[-1], mark.rule)


def compare(mark: MarkedAnswer, gold: str, problem: str) -> Judgement:
    """The judgement on one marked text, against a gold that is a number."""
    stated = without_working(without_exclamation(mark))
    text = respell(undress(re.sub(r"(?<!\\)\$(?=[\d.,]+ ?[MB]\b)", r"\\$", stated.text)))
    judgements = []
    for reading in readings(text, problem):
        spelled = _spelling(MarkedAnswer(reading, mark.rule), problem)
        value = _value(spelled) if spelled else None
        if spelled is None or value is None:
            judgements.append(Judgement(mark.text, f"{mark.rule}+not-a-number", "wrong-answer"))
        elif how := _match(spelled, value, mark.text, gold):
            return Judgement(_plain_decimal(spelled), f"{mark.rule}+{how if reading == text else 'scale'}")
        else:
            judgements.append(Judgement(_plain_decimal(spelled), f"{mark.rule}+number", "wrong-answer"))
    return judgements[0]


def without_working(mark: MarkedAnswer) -> MarkedAnswer:
    """A mark without the arithmetic that it shows in brackets after its number: `30 (5 × 6)` is 30.

    In a box, or with no space before it, a bracket multiplies the number, unless the two are equal.
    """

    def drop(found: re.Match[str]) -> str:
        value = _value(re.sub(r"\\?[$%]|^(?:i\.e\.|that is|from|=),? |=.*", "", found["working"]))
        set_apart = found["unit"] or (found["space"] and "box" not in mark.rule)
        if value is not None and (set_apart or value == parse_number(found["number"])):
            return found["number"] + found["unit"]
        return found[0]

    plain = undress(mark.text)
    shorter = _EXPLANATION.sub(r"\1", _WORKING.sub(drop, plain))
    return mark if shorter == plain else mark._replace(text=shorter)


def gold_fault(submission: Submission) -> str | None:
    """Why this gold cannot be graded against, if so."""
    if re.fullmatch(r"-?\d\.\d{5}E\+\d\d", submission.gold):  # 1.23457E+11
        return "has lost digits, as long numbers do in a spreadsheet"
    if parse_number(submission.gold) is not None:
        return None
    return date_fault(submission.gold) or "is not one number"


def date_fault(gold: str) -> str | None:
    """The fault of a gold that should be mathematical, and is a date."""
    return "is a date, which is what a spreadsheet makes of a fraction" if SPREADSHEET_DATE.fullmatch(gold) else None


def reaches_number(text: str, submission: Submission) -> bool:
    """Whether `text` ends on the gold, or holds it where the problem does not."""
    gold = parse_number(submission.gold)
    problem_has_it = any(number.value == gold for number in find_numbers(submission.problem))
    for fractions in (False, True):
        values = [number.value for number in find_numbers(ascii_digits(text), fractions=fractions)]
        if gold in (values[-1:] if problem_has_it else values):
            return True
    return False


def _offers_number(mark: MarkedAnswer) -> bool:
    """Whether a mark holds a number at all. One that does not is passed over."""
    text = readings(respell(undress(without_exclamation(mark).text)), "")[0]
    if mark.rule == "bare":  # a reply that is a number and its unit; a sentence is reasoning
        return parse_number(re.sub(r"(?: [^\s\d]+){1,2}$| *[^\x00-\u0dff]{1,4}$", "", text)) is not None
    return bool(re.search("[0-9]", text)) or text.lower() in NUMBER_WORDS


def _spelling(mark: MarkedAnswer, problem: str) -> str | None:
    """The part of a marked text that spells its value: one number, or plain arithmetic."""
    text = mark.text.strip()
    if text.lower() in NUMBER_WORDS:
        return str(NUMBER_WORDS[text.lower()])
    text = _REMARK.sub("", text)
    text = next((side for side in reversed(re.split(r"=|\\approx|≈", text)) if re.search("[0-9]", side)), text)
    text = re.sub(
        r"\^\s?\{?\\circ\}?|(?<=[^\W\d])\s?\^\{?[23]\}?|(?<=[A-Za-df-w])\s?\^\{-[123]\}|(?<=\d):00\b", "", text
    ).strip()
    if parse_number(text) is not None:
        return text
    sum_only = re.sub(r"\\?[$%]|(?: [A-Za-z]{2,})+$", "", text)
    if not re.fullmatch(r"\d+[-–]\d+", sum_only) and _value(sum_only) is not None:  # "3-4" is a range
        return sum_only
    numbers = find_numbers(text, fractions=True)
    masked = text
    for number in reversed(numbers):
        masked = f"{masked[: number.start]}0{masked[number.end :]}"
    if not numbers or _NOT_ALONE.search(masked):
        return None
    if len({number.value for number in numbers}) > 1:
        if any(_LISTED.fullmatch(gap) for gap in masked.split("0")[1:-1]):
            return None
        given = set() if "box" in mark.rule else {number.value for number in find_numbers(problem)}
        numbers = [number for number in numbers if number.value not in given] or numbers
    # "18 dollars a day for 9 eggs" leads with its answer, and a sentence ends with it.
    chosen = numbers[0] if not re.search(r"[^\W\d]", text[: numbers[0].start]) else numbers[-1]
    return text[chosen.start : chosen.end]


def _value(spelled: str) -> Fraction | None:
    """The value of one number, or of plain arithmetic."""
    value = parse_number(spelled)
    if value is None:
        value = evaluate(from_latex(re.sub(r"(?<=\d),(?=\d{3}(?!\d))", "", spelled)))
    return value if isinstance(value, Fraction) else None


def _match(spelled: str, value: Fraction, marked: str, gold: str) -> str | None:
    """How the answer equals the gold, if it does."""
    wanted = parse_number(gold)
    assert wanted is not None  # gold_fault has been asked
    if how := same_number(value, wanted, spelled, gold):
        return how
    if ("%" in marked) != ("%" in gold) and wanted == (value / 100 if "%" in marked else value * 100):
        return "percent"
    return None


def _plain_decimal(spelled: str) -> str:
    r"""The answer without currency and separators, where it is a plain decimal: `\$1{,}250.00` is `1250`."""
    plain = re.sub(r"\\[$%,! ]|\{,\}|[$%,]", "", spelled)
    if not re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", plain) or parse_number(plain) != parse_number(spelled):
        return spelled
    return plain.rstrip("0").rstrip(".") if "." in plain else plain


# Where no answer is marked, the number is taken from the closing sentence.

# "seven", but not "twenty-seven" or "no one".
_NUMBER_WORD = re.compile(
    rf"(?<![\w-])(?!(?<=\bno )one|one another)(?:{'|'.join(NUMBER_WORDS)})(?![\w-])", re.IGNORECASE
)
# A remark in brackets, unless it starts with "or".
_BRACKETED = re.compile(rf"(?<=\S) [(\[](?!{OR})[^()\[\]]*[)\]]")
# Digits that are no quantity: "Step 3:", "2nd", the 2 of "cm^2", the zeros of "5:00".
_LABEL = re.compile(
    r"^\W*(?:Step )?\d+[.):] |\b\d+(?:st|nd|rd|th)\b|(?<=[a-z])\^\{?[23]\}?|(?<=\d):00\b|\\[,;! ]|\^\{?\\circ\}?"
)
# A clause that argues for the number: "because ...", ", not 8", "instead of 8".
_REASON = re.compile(r",? (?:because|since)\b(?!.*, ).*|, not\b.*|,? (?:instead of|rather than)\b.*")
# ", which is 3 more than Ann has".
_COMPARISON = re.compile(r",? (?:which|that) is \W?\d\S*(?: [a-z]+){0,2} (?:more|less|[a-z]+er) than\b.*")
_ASKS_FOR_DIFFERENCE = re.compile(
    r"\bhow (?:many|much)(?: [a-z]+){0,2} (?:more|less|[a-z]+er)\b|\bdifference\b|\bby how\b", re.IGNORECASE
)

# What stands just before a number.
_LEAD = r"(?: (?:about|approximately|exactly|only|a total of))?\W{0,3}$"
# "is", "are about".
_LINKING_VERB = re.compile(rf"\b(?:is|are|was|were|be|equals|totals){_LEAD}")
# "which gives", "simplifies to".
_OUTCOME = re.compile(rf"\b(?:which [a-z ]*(?:is|equals|gives|gives us)|(?:equal|simplifies|comes|rounds) to){_LEAD}")
# "in", "per", "each": the number after it is a circumstance, not the result.
_PREPOSITION = re.compile(rf"\b(?:in|for|after|over|on|at|per|with|from|by|across|among|all|the|each|every){_LEAD}")
# "not", "cannot be".
_DENIAL = re.compile(rf"(?:{NOT}|n['’]t|\bcannot|\bnever)(?: (?!is\b|are\b)[a-z]+)?{_LEAD}")
# "+", "\sqrt{", "more than", "divided by".
_OPERATOR = re.compile(
    r"(?:[-+*/×÷^_<>≤≥≠√±]|\\[a-z]+|\b(?:than|root of|sqrt|log|ln|(?:divid|multiply)(?:e|ed|ing)? by))[ ({$\\]{0,3}$"
)
_SIGN_WORD = re.compile(rf"{MINUS} ?$", re.IGNORECASE)
# What stands just after it.
_CLOSING_UNIT = re.compile(
    rf"[^\s\d.,;:!。，°/-]{{0,12}}(?: ?%| and a half| (?:{'|'.join(SCALES.values())}|(?:pi|factorial|cubed)\b))*",
    re.IGNORECASE,
)
# "+ 3", "\pi", ":30".
_OPERATOR_AFTER = re.compile(r" ?(?:[+*/×÷^<>≤≥≠±] ?[\d({\\$]|- ?\d|\\(?![%$])|[:_][\d{])")
# At most two words, up to the end of the sentence.
_LAST_WORDS = re.compile(r"%?(?: [a-z]+){0,2}\W*")
# "apples or more".
_VAGUE = re.compile(r"(?: [a-z]+)?,? or (?:more|less|fewer)\b")
# What stands between two numbers.
_ALTERNATIVES = re.compile(rf".{{0,20}}{OR}.{{0,16}}")
# The "and" of "3 cats and 4 dogs", or the "to" of "3 to 4".
_LIST = re.compile(rf"%?(?: [^\W\d]+){{0,2}},? ?{AND} ?\W{{0,2}}[a-z]? ?=? ?|%? ?(?:to|[-–~]) ?\W{{0,2}}")


def concluded_number(sentence: str, problem: str, reply: str) -> str | None:
    """The number that a sentence concludes with, as written. None if it has none, or several that could be meant.

    >>> concluded_number("So 3 pens cost $45 in 2 shops.", "What do 3 pens cost?", "")
    '45'
    """
    stressed = values_in(" ".join(re.findall(r"\*\*(.+?)\*\*", sentence)))
    text = _main_clause(sentence)
    if not _ASKS_FOR_DIFFERENCE.search(problem):
        text = _COMPARISON.sub("", text)
    numbers = find_numbers(text, fractions=True)
    given = values_in(_in_digits(problem))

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
    worked_out = values_in(" ".join(re.findall(r"= ?\S+", reply[-2000:])))
    if number.value in given - worked_out - stressed and not CONCLUDES.search(sentence):
        return None  # it only repeats the problem
    sign, unit = _SIGN_WORD.search(text[: number.start]), _CLOSING_UNIT.match(text, number.end)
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
