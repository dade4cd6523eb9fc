"""Answers in LaTeX or plain mathematics. What plain comparison cannot settle goes to math-verify, in a worker."""

import re
from pathlib import Path

from agents.grading import numeric
from agents.grading.answers import find_answer, unanswered, undress, without_exclamation
from agents.grading.languages import SCALES
from agents.grading.latex import as_intervals, as_latex
from agents.grading.marks import MarkedAnswer
from agents.grading.numbers import parse_number, readings, respell, same_number, with_carets, without_repeating
from agents.grading.numeric import concluded_number
from agents.grading.verdict import Judgement, Submission
from agents.grading.workers import CHILDREN, OutOfTime, WorkerPool

CPU_LIMIT_S = 3.0
WALL_LIMIT_S = 60.0  # past which the machine is at fault, not the answer

_WORKERS = WorkerPool(Path(CHILDREN, "latex.py"), "equal", "math-verify")
# "\left", "\right" and LaTeX's spaces.
_LAYOUT = re.compile(r"\\left(?![a-z])|\\right(?![a-z])|(?<!\\)\\[,;:! ]|\\q?quad|~")
# Degrees and currency.
_SIGNS = re.compile(r"\^\s?\{?\s?\\circ\s?\}?|°|\\degree|\\?[$€£]")
# A closing unit that is set as text: "5 \text{ cm}^2".
_TEXT_UNIT = re.compile(r"(?<=[\d}a-z]) ?(?:\\[, ] ?)?\\(?:text|mbox|mathrm)\{[ A-Za-z./]{2,}\}(?:\^\{?[23]\}?)?$")
_UNIT_WORD = r"(?:[A-Za-zÀ-ÖØ-öø-ÿ]{3,}|[cmk]m|ft|in|[km]g|ml|sq|of)"
# A closing unit in plain words: "5 square feet".
_WORD_UNIT = re.compile(rf"(?:(?<=[\d}}])|(?<=\\pi))(?: {_UNIT_WORD}\.?)+ ?(?:\^\{{?[23]\}}?)?$")
# Words after a number that change its value: "million", "squared", "or more".
_NOT_A_UNIT = re.compile(
    rf"\b(?:(?i:{'|'.join(SCALES.values())})|[a-z]+illion|pi|sqrt|squared|cubed|factorial|or|than|more|less)\b"
)
# Digits, perhaps with their base: "1A_{16}".
_BASE = re.compile(r"([0-9A-F]+)(?:_\{?(\d+)\}?)?")
_SYMBOLS = str.maketrans({"−": "-", "π": r"\pi ", "∞": r"\infty ", "×": r"\times "})
# "2.5e-3".
_E_NOTATION = re.compile(r"(?<![\w.])(\d+\.?\d*)[eE]\+?(-?\d{1,3})(?![\w.^])")
# A sign of prose: two words in a row, an opening word, or letters of another script.
_SENTENCE = re.compile(
    r"(?<![\\A-Za-z])[A-Za-z]{2,} +(?:is|are|[A-Za-z]{3,})\b|^[A-Za-z]{2,} |[\u0400-\u0e7f\u3040-\u9fff]"
)
# One number, then words that cannot be variables: set as text, in another script, or after a power of ten.
_QUANTITY = re.compile(
    r"""(?: (?:[A-Za-z]\w*)? [ ]?(?:=|\\approx|\\sim|≈)[ ]? )? -?[\d.,/ ]++
    (?: e[-+]?\d+ (?:[ ](?!pi\b)[A-Za-z][A-Za-z/ ^{}\d-]*)? )?
    (?: [ ]?(?:\\mu|\\cdot|/)?[ ]? (?:§|\\AA|\\Omega|[\u0400-\u1fff\u3040-\ud7ffÅµ]) (?:\^\{?-?\d\}?)? )*+ [ ]?%?""",
    re.VERBOSE,
)
# Any "\text{...}" that can be a unit. The constants e and i cannot.
_UNIT_TEXT = re.compile(r"\\(?:text|mbox|mathrm)\s?\{(?!\s*[ei]\s*\})(?:[^{}\d]|\^\{?-?\d\}?)*\}")
_ASKS_FOR_POINT = re.compile(
    r"(?i:\b(?:point|pair|triple|\w*tuple|coordinates|vertex|cent(?:er|re)))|\([a-z], ?[a-z][,)]"
)
# The place between a number and a unit with no space: "5km".
_GLUED_UNIT = re.compile(r"(?<=\d)(?=(?:[cmk]m|[km]g|ml|ft|mph|lbs?|[a-z]{5,})\b)")
# A word after which a sentence states its result: "is", "we get", "so".
_LINK = re.compile(
    r"\b(?:is|are|be|equals|get|obtain|have|therefore|thus|so|hence)\b[,:]?(?: equal to)?", re.IGNORECASE
)
# A clause that qualifies the result: "when x = 2".
_CONDITION = re.compile(r",? (?:when|where|which|because|since|if|for|at)\b.*")
# An English word, as opposed to a variable or a command.
_WORD = re.compile(r"(?<![\\A-Za-z{])(?:[A-Za-z]{3,}|is|of|to|in|by|it|we|an|no)\b")
_AMOUNT = re.compile(r"\$?-?[\d.,]+(?:(?: (?:[cmk]?m|[gsl])|°[CF])(?:\^?[23]|[²³])?|(?: ?[a-z]+)?/[a-z]+)\.?")  # 7 m^2
# "$...$" or "\(...\)".
_DELIMITED = r"(?:(?<!\\)\$[^$]+\$|\\\((?:(?!\\\)).)+\\\))"
# The formula, or list of formulas, that a sentence ends on.
_LAST_FORMULAS = re.compile(rf"{_DELIMITED}(?:(?:,|,? and|,? or) {_DELIMITED})*(?=(?: [a-z]+){{0,2}}\W*$)")


def judge(submission: Submission) -> Judgement:
    """Compare the marked answer with the gold: as text, then as numbers, then symbolically."""
    gold = _plain(submission.gold)
    several = parse_number(gold) is None and ("," in gold or r"\pm" in gold)
    mark = find_answer(submission, lambda mark: _is_answer(mark, gold), several=several, conclude=concluded_formula)
    if mark is None:
        return unanswered(submission, lambda text: _reaches(text, gold, submission))
    mark = mark if parse_number(gold) is None else numeric.concluding_line(mark)
    try:
        how, equal = _compare_mark(without_exclamation(mark), gold, submission.problem)
        if not equal and mark.text.endswith("!"):  # "The answer is 5!" may mean the factorial
            equal = _compare(_plain(mark.text), gold)[1]
        if mark.parts and not several:  # alternatives are right only as spellings of one value
            equal = all(_compare_mark(MarkedAnswer(part, "box"), gold, submission.problem)[1] for part in mark.parts)
    except OutOfTime:
        return Judgement(mark.text, f"{mark.rule}+symbolic", "timeout")
    return Judgement(mark.text, f"{mark.rule}+{how}", None if equal else "wrong-answer")


def concluded_formula(sentence: str, problem: str, reply: str) -> str | None:
    """What a closing sentence concludes with: the formula after "is" or "so", its last formula, or its one number."""
    for link in _LINK.finditer(sentence):
        stated = _CONDITION.sub("", sentence[link.end() :]).strip()
        if _AMOUNT.fullmatch(stated):
            break
        if _plain(stated) and not _WORD.search(_plain(stated)) and re.search(r"[\d\\$]", as_latex(stated)):
            return _last_side(stated)
    last = _LAST_FORMULAS.search(sentence)
    if last and parse_number(last[0]) is None and not _CONDITION.search(sentence[: last.start()][-25:]):
        return _last_side(last[0])
    return concluded_number(sentence, problem, reply)


def _last_side(formula: str) -> str:
    """What a calculation comes to. An equation in variables, or a list of equations, stays whole."""
    *earlier, last = undress(formula).split("=")
    listed = any(re.search(r"(?:,|\band|\bor) +\w+ *$", side) for side in earlier[1:])
    return formula if not earlier or listed or (len(earlier) == 1 and _variables(earlier[0])) else last.strip()


def _compare_mark(mark: MarkedAnswer, gold: str, problem: str) -> tuple[str, bool]:
    """How a marked text was compared with the gold, and whether they are equal."""
    mark = numeric.without_working(mark._replace(text=as_latex(without_repeating(mark.text))))
    formula = _formula(mark)
    if parse_number(gold) is not None:
        formula = _GLUED_UNIT.sub(" ", formula)
    answer, number = _plain(formula), respell(gold) if "," not in gold else gold
    if parse_number(number) is not None and _is_quantity(formula, "box" in mark.rule, problem):
        found = numeric.compare(MarkedAnswer(_LAYOUT.sub(" ", _without_gaps(formula)), mark.rule), number, problem)
        if found.reason is None and _squeeze(answer) != _squeeze(gold):
            return found.rule.rpartition("+")[2], True
    if re.fullmatch(r"\([^()]*,[^()]*\)", gold) and parse_number(gold[1:-1]) is None:
        listed = "," in answer and not re.search(r"^[(\[]|[=<>]|\\(?:in|[lg][et]q?|begin|langle)\b", answer)
        if listed and (answer.startswith(r"\{") or not _ASKS_FOR_POINT.search(problem)):
            return "text", False  # two values are neither an interval nor, unless one is asked for, a point
    return _compare(answer, gold)


def _is_quantity(formula: str, boxed: bool, problem: str) -> bool:
    """Whether an answer is a number with its unit or scale, or a sentence with no formula."""
    if not boxed and _SENTENCE.search(formula) and not re.search(r"\\(?![$%])", formula):
        return True
    text = _UNIT_TEXT.sub(lambda unit: unit[0] if _NOT_A_UNIT.search(unit[0]) else "§", _without_gaps(formula))
    text = respell(undress(_LAYOUT.sub(" ", text)))
    if not re.search(r"(?<![A-Za-z])k\b", problem):  # where it is a variable
        text = readings(text, "")[0]
    return bool(_QUANTITY.fullmatch(_WORD_UNIT.sub(_drop_unit, " ".join(_SIGNS.sub("", text).split()))))


def _without_gaps(latex: str) -> str:
    r"""`1\,250` as `1250`, and `2\text{e}3` as `2e3`."""
    text = re.sub(r"(?<=\d)\\(?:text|mathrm)\{([eE])\}(?=[-+{\d])", r"\1", latex)
    return re.sub(r"(?<=\d)(?:,\\! ?|\\,)(?=\d{3})", "", text)


def gold_fault(submission: Submission) -> str | None:
    """Why this gold cannot be graded against, if so."""
    unescaped = re.sub(r"\\.", "", submission.gold)
    if unescaped.count("{") != unescaped.count("}"):
        return "has unbalanced braces"
    if re.search(r"[\b\f]|\t(?:ext|imes|heta|frac|an)|\right|^(?:rac|ext)\{", submission.gold):
        return r"has lost a backslash (in JSON, write \\frac for \frac)"
    return numeric.date_fault(submission.gold)


def _is_answer(mark: MarkedAnswer, gold: str) -> bool:
    """A whole reply counts as its answer only where it is a formula, not a sentence."""
    if mark.rule not in ("bare", "after-reasoning") or _squeeze(_plain(mark.text)) == _squeeze(gold):
        return True
    if mark.rule != "bare" and parse_number(gold) is not None and re.search(r"\d", mark.text):
        return True
    text = _plain(mark.text if mark.rule == "bare" else _formula(mark))
    return not re.search(r"(?<![\\A-Za-z{])[A-Za-z]{3,}| is ", text)


def _formula(mark: MarkedAnswer) -> str:
    """Outside a box, a sentence gives its answer as its last formula, or as the number that it ends on."""
    if "box" in mark.rule or not _SENTENCE.search(mark.text):
        return mark.text
    formulas = re.findall(r"(?<!\\)\$+([^$]+)\$|\\[(\[](.+?)\\[)\]]|(?:\bis|\bare|=):? ([^$\\\n=]+)$", mark.text, re.S)
    return "".join(formulas[-1]) if formulas else mark.text


def _plain(latex: str) -> str:
    """LaTeX without what does not change its value: layout, currency, degrees and a closing unit."""
    text = as_latex(with_carets(without_repeating(latex)))
    text = " ".join(text.translate(_SYMBOLS).split()).removesuffix(".").strip("$ ")
    text = re.sub(r"(?<=\d)\{,\}(?=\d{3})", "", _without_gaps(text))
    if r"\text" not in (unitless := _TEXT_UNIT.sub(_drop_unit, text)):
        text = unitless
    text = _WORD_UNIT.sub(_drop_unit, undress(_SIGNS.sub("", _LAYOUT.sub(" ", text)))).removeprefix(r"\approx")
    text = re.sub(r"\\[dt]frac", r"\\frac", text)
    return as_intervals(text) or re.sub(r",? (?:and|or) ", ", ", text).strip()


def _drop_unit(unit: re.Match[str]) -> str:
    return unit[0] if _NOT_A_UNIT.search(unit[0]) else ""


def _variables(text: str) -> set[str]:
    """The letters that stand alone."""
    return set(re.findall(r"(?<![\\A-Za-z])[A-Za-z](?![A-Za-z])", text))


def _squeeze(text: str) -> str:
    """For comparing as text. Spaces count only between digits, and case only in formulas."""
    text = re.sub(r"(?<!\d) | (?!\d)", "", text)
    text = re.sub(r"^\(([A-Za-z])\)[A-Za-z]*$", r"\1", text)  # an option: "(C)" or "(C) plane"
    return text.casefold() if text.isalpha() and len(text) > 2 else text


def _compare(answer: str, gold: str) -> tuple[str, bool]:
    """How two cleaned texts were compared, and whether they are equal. The cheap ways come first."""
    if _squeeze(answer) == _squeeze(gold):
        return "text", True
    given, wanted = _BASE.fullmatch(answer), _BASE.fullmatch(gold)
    if given and wanted and (given[2] or wanted[2]):  # the problem names the base, so an answer may leave it out
        return "base", given[1] == wanted[1] and given[2] in (None, wanted[2])
    value, target = parse_number(answer), parse_number(gold)
    if value is not None and target is not None:
        if ("%" in answer) != ("%" in gold) and target == (value / 100 if "%" in answer else value * 100):
            return "percent", True
        how = same_number(value, target, answer, gold)
        return how or "number", how is not None
    if re.fullmatch(r"[A-Za-z ]{4,}", gold):  # a word is not a product of letters, equal to its anagrams
        return "text", False
    if re.search(r"(?:[A-Za-z]{2,} ){5}", answer) and re.search(r"\d", gold) and not re.search(r"\d", answer):
        return "text", False  # a refusal in words, on which math-verify can take seconds
    recased = _variables(gold) ^ _variables(answer)
    if len(_squeeze(gold)) > 1 and any(letter.swapcase() in recased for letter in recased):
        return "text", False  # math-verify takes R and r for one variable
    # math-verify reads "1,250" as a list or a number by its own lights, so a known number is handed over as such.
    answer, gold = (
        text if known is None else text.replace(",", "") for text, known in ((answer, value), (gold, target))
    )
    # In `2e-1`, e is a power of ten or Euler's number. Where the other side has no e, it can only be the first.
    if not re.search(r"(?<![\\A-Za-z])e(?![A-Za-z])", _E_NOTATION.sub("", f"{answer} {gold}")):
        answer, gold = (_E_NOTATION.sub(_exact_power, text) for text in (answer, gold))
    return "symbolic", _WORKERS.call({"gold": gold, "answer": answer}, WALL_LIMIT_S, CPU_LIMIT_S) is True


def _exact_power(number: re.Match[str]) -> str:
    r"""`2.5e-3` as `25 \times 10^{-4}`."""
    whole, _, decimals = number[1].partition(".")
    return rf"{(whole + decimals).lstrip('0') or 0} \times 10^{{{int(number[2]) - len(decimals)}}}"


def _reaches(text: str, gold: str, submission: Submission) -> bool:
    """Whether a text that marks no answer has the gold near its end."""
    if parse_number(submission.gold) is not None:
        return numeric.reaches_number(text, submission)
    closing = re.sub(r"\\[dt]frac", r"\\frac", _LAYOUT.sub("", as_latex(text[-500:])))
    return bool(re.search(rf"(?<![\w\\]){' ?'.join(map(re.escape, gold.replace(' ', '')))}(?!\w)", closing))
