"""Which of the answers that a completion marks is the one that counts. Every default grader starts here."""

import re
from collections.abc import Callable, Iterator
from itertools import chain
from typing import NamedTuple

from agents.grading.closing import (
    CONCLUDES,
    after_withdrawal,
    before_new_question,
    closing_sentence,
    correction,
    reconsideration,
)
from agents.grading.languages import ANSWER, OR
from agents.grading.marks import MAX_ANSWER, PLACEHOLDER, MarkedAnswer, Place, find_boxes, find_other_marks, is_symbols
from agents.grading.numbers import FULL_WIDTH, ascii_digits, find_numbers, parse_number, values_in
from agents.grading.verdict import Judgement, Submission
from agents.thinking import after_thinking, first_thinking_end

# The tokens with which models end a text: <|eot_id|>, <|endoftext|>, </s>.
_END_TOKEN = re.compile(
    r"<\|(?i:eo[tm](?:_id)?|end_?of_?(?:text|turn)(?:_token)?|im_end|role_end|return)\|>"
    r"|<(?:eos|end_of_turn|turn\||/s)>|<[|｜]end▁of▁sentence[|｜]>|\[END FINAL RESPONSE\]"
)
# Other special tokens, which are dropped: <|start_header_id|>, <|python_tag|>.
_CONTROL_TOKEN = re.compile(r"<\|(?:begin|start|end|python)(?:_[a-z_]{1,20})?\|>", re.IGNORECASE)
# Prompts ask for these both as a draft before the answer, and as the place for it.
_PREAMBLE = re.compile(r"\s*+<(analysis|reason|reflection)>.*?</\1>", re.DOTALL | re.IGNORECASE)
# "\text{Final answer:}", which is read as if it were plain text.
_SET_AS_TEXT = re.compile(rf"\\text[a-z]*\{{((?i:(?:final )?{ANSWER})[ :]*)\}}")
# A LaTeX command that only sets the type, such as "\text{...}" or "\mathbf{...}".
_WRAPPER = re.compile(
    r"\\(?:text(?:bf|it|rm|normal|tt|sf)?|math(?:rm|bf|it|sf|tt)|mbox|operatorname|underline|boldsymbol|emph|num)"
    r"\s?\{([^{}]*)\}"
)
# Markdown's *stars* and _underscores_, but not a product or a subscript.
_EMPHASIS = re.compile(r"(?:^|(?<=[A-Za-z:] ))(_{1,3}|\*)(?=[^\s_*])([^_*]{1,200})(?<=\S)\1(?![\w{(*])")

# " or 8" after a mark.
_OR_NUMBER = re.compile(rf"[$*,\s(]{{0,6}}(?i:{OR})\s{{0,2}}(?:[a-z]+ )?\$?(\d+)\$?(?:\)|\.(?!\d)|$)", re.MULTILINE)
# "6 or " before a mark.
_NUMBER_OR = re.compile(rf"(?<![\w.,/])(\d+)\$?,? {OR} [$*]{{0,2}}(?:\\\()?\\?\Z")
# "or the answer is", just before a second mark.
_OR_BEFORE = re.compile(rf"(?:</answer>)?\W*{OR}\W*(?:the |final |answer is |answer:)*\W*\Z", re.IGNORECASE)
# What shows that a statement after a box is a remark on it, and not another answer.
_SUPPOSING = re.compile(r"\b(?:if|unless|whether|suppose)\b[^.\n]*\Z", re.IGNORECASE)
_CHECKING = re.compile(r"\b(?:when|check|verify|confirm)\b[^.\n]*\Z", re.IGNORECASE)
_ROUGHLY = re.compile(r"≈|\\approx|\b(?:approximately|about|roughly|around)\b")
_COMPARING = re.compile(r"\b(?:more|less|fewer|\w+er) than\b")
_ASKS_WHAT_IS_WRONG = re.compile(
    r"\b(?:which|what|identify|select|choose|find)\b[^.?\n]{0,200}"
    r"\b(?:incorrect|wrong|false|untrue|mistake|error|misconception|not (?:correct|right|true))|\bEXCEPT\b",
    re.IGNORECASE,
)
_UNTAGGED_WITH_DIGIT = re.compile(r"[^<\d]*+\d[^<]*+")
_WIDE_LIST_COMMA = re.compile(r"(?<=\d)，(?=\d)(?!\d{3})")  # as in "1，2", but not in "1，250"
# The delimiters of math and code, invisible characters, and "**" where it is not a power.
_DELIMITER = re.compile(
    r"(?<!\\)\\[()\[\]]|(?<!\\)\$|```\w+\n|[`\u200b\u2060\ufeff]|(?<![\d)])\*\*|\*\*(?![\d(])|\\displaystyle"
)
_NUMBER_AND_UNIT = re.compile(r"\S+ [a-z]{2,}")  # "7 plums"
# Two words in a row.
_PROSE = re.compile(r"(?<![\\\w])[^\W\d]{2,} [^\W\d]{2}")


# What a closing sentence concludes with, given that sentence, the problem and the whole reply.
Conclude = Callable[[str, str, str], str | None]


class GradedText(NamedTuple):
    """The part of a completion that is graded."""

    text: str  # empty if the thinking never ends
    ended: bool
    thought: bool  # whether thinking came before it
    with_thinking: str


def spoken_text(submission: Submission) -> tuple[str, bool]:
    """The completion up to its first end token, and whether the model ended it."""
    text, *rest = _END_TOKEN.split(submission.completion, maxsplit=1)
    return text, submission.ended or bool(rest)


def reply_of(submission: Submission, has_answer: Callable[[str], bool] | None = None) -> GradedText:
    """What follows the model's thinking, up to where it starts a new question."""
    spoken, ended = spoken_text(submission)
    has_answer = has_answer or _marks_answer
    start = first_thinking_end(spoken)
    own = spoken[:start] + before_new_question(spoken[start:], submission.problem, has_answer)
    text = after_thinking(own)
    if text and (preamble := _PREAMBLE.match(text)):
        rest = text[preamble.end() :]
        if _UNTAGGED_WITH_DIGIT.fullmatch(rest) or has_answer(rest):
            text = rest
    ran_on = own != spoken  # a model that went on to a new question had finished this one
    return GradedText(
        text=_CONTROL_TOKEN.sub("", text or ""),
        ended=text is not None and (ended or ran_on),
        thought=text != own,
        with_thinking=own,
    )


def find_answer(
    submission: Submission,
    usable: Callable[[MarkedAnswer], bool] = bool,
    *,
    several: bool = False,
    conclude: Conclude | None = None,
) -> MarkedAnswer | None:
    """The answer that counts: the last box, unless a final answer follows it; else the last tag or statement.

    Placeholders, marks cut off by the end of the canvas, and marks that are not `usable` are passed over.
    Boxes that are listed or offered as alternatives count together. `several` says that a list is expected.
    Where nothing is marked, or the mark is taken back, `conclude` reads the closing sentence of a finished text.
    """
    text, ended, thought, _ = reply_of(submission)
    text = _SET_AS_TEXT.sub(r"\1", text)
    symbols = is_symbols(submission.gold)  # the answer may then be made of brackets, and look like a placeholder

    def counts(place: Place) -> bool:
        written = place.mark.text
        placeholder = PLACEHOLDER.fullmatch(written.lower()) and not (symbols and is_symbols(written))
        return bool(written) and (written == submission.gold or not placeholder) and usable(place.mark)

    def closing(ending: str) -> MarkedAnswer | None:
        sentence = closing_sentence(ending) if ended else None
        value = conclude(sentence, submission.problem, text) if conclude and sentence else None
        return MarkedAnswer(value, "closing") if value else None

    box = next(filter(counts, find_boxes(text, ended, several, symbols)), None)
    others = (place for place in find_other_marks(text, ended, thought) if box is None or _overrules(place, box, text))
    found = next(filter(counts, others), box)
    if found is None:
        return closing(text)

    following = _following(found, text)
    corrected = correction(following if ended else following.rpartition("\n")[0])
    if corrected and usable(MarkedAnswer(corrected, "correction")):
        return MarkedAnswer(corrected, "correction")
    rest = after_withdrawal(following, lambda subject: is_same_answer(subject, found.mark.text, submission.problem))
    if rest is not None:
        return closing(rest)
    if (again := reconsideration(following)) and (concluded := closing(again)):
        sentence = closing_sentence(again) or ""
        in_passing = re.search(rf"\b(?:for|in|after|over|on|per) {re.escape(concluded.text)} [a-z]", sentence)
        if CONCLUDES.match(sentence) or (sentence.startswith(("Actually", "Correction")) and not in_passing):
            return concluded
    if found.mark.parts:
        return found.mark
    places = chain(find_boxes(text, ended, several, symbols), find_other_marks(text, ended, thought))
    return _with_alternatives(found, text, filter(counts, places))


def is_same_answer(subject: str, answer: str, problem: str) -> bool:
    """Whether a sentence that calls `subject` wrong speaks against `answer`.

    It does not where the problem asks what is wrong: there, "B is incorrect" is the reason for answering B.
    """
    if _ASKS_WHAT_IS_WRONG.search(problem):
        return False
    named = undress(subject)
    stated = undress(re.split(r"[.!;,]\s", answer)[0])  # a statement may run on into the next sentence
    if named.strip("()") == stated.strip("()"):
        return True
    value = parse_number(named.partition(" ")[0] if _NUMBER_AND_UNIT.fullmatch(named) else named)
    return value is not None and [number.value for number in find_numbers(stated, fractions=True)] == [value]


def _following(place: Place, text: str) -> str:
    """The text in which a mark could be taken back, from the mark's own first character or the end of its box."""
    start = place.end - 1 if "box" in place.mark.rule else place.end
    return text[start : start + MAX_ANSWER].lstrip()


def _with_alternatives(place: Place, text: str, places: Iterator[Place]) -> MarkedAnswer:
    """A mark together with what an "or" offers beside it: one of `places`, or a number with no mark."""

    def offered(first: Place, second: Place) -> bool:
        word = _OR_BEFORE.search(text, max(second.start - 60, 0), second.start)
        return word is not None and first.start < word.start() <= first.end + first.length

    mark, start, stop = place.mark, place.start, place.end + place.length
    if not re.search(OR, text[max(start - 60, 0) : stop + 60], re.IGNORECASE):
        return mark
    others = [each.mark.text for each in places if offered(each, place) or offered(place, each)][:1]
    unmarked = _OR_NUMBER.match(text, stop) or _NUMBER_OR.search(text, max(start - 40, 0), start)
    if unmarked and mark.text.isdecimal():
        others.append(unmarked[1])
    parts = tuple(dict.fromkeys([*others, mark.text]))
    return MarkedAnswer(", ".join(parts), "boxes", parts) if len(parts) > 1 else mark


def last_box(text: str) -> str | None:
    """What the last box in a finished text holds, even if that is nothing."""
    box = next(find_boxes(text, ended=True, several=False), None)
    return box and box.mark.text


def unanswered(submission: Submission, holds_gold: Callable[[str], bool]) -> Judgement:
    """The judgement where nothing is marked: a format failure if the model finished and its text holds the gold."""
    reply = reply_of(submission)
    return Judgement(None, "none", "format-failure" if reply.ended and holds_gold(reply.with_thinking) else "no-answer")


def undress(answer: str) -> str:
    r"""An answer without its markup: `\text{}`, emphasis, math delimiters and a final full stop."""
    text = _WIDE_LIST_COMMA.sub(", ", ascii_digits(answer)).translate(FULL_WIDTH)
    text = _WRAPPER.sub(r" \1 ", _WRAPPER.sub(r" \1 ", text))  # twice, for one inside another
    text = _DELIMITER.sub("", text)
    return " ".join(_EMPHASIS.sub(r"\2", text).split()).removesuffix(".").strip()


def without_exclamation(mark: MarkedAnswer) -> MarkedAnswer:
    """A mark without the `!` that ends its sentence. In a box, a tag or a formula, `5!` is a factorial."""
    if "box" in mark.rule or mark.rule == "tag" or re.search(r"\d!.*\d|[-+*/×] \d+!(?!.*=)", mark.text):
        return mark
    return mark._replace(text=re.sub(r"(?<=[^\\!！])[!！][^\w$\\)}]*$", "", mark.text))


def _marks_answer(text: str) -> bool:
    """Whether a text marks an answer that is more than a placeholder or the start of some reasoning."""
    for place in chain(find_boxes(text, ended=True, several=False), find_other_marks(text, ended=True, thought=False)):
        mark = place.mark
        if mark.rule == "result" or mark.text.startswith(("Let's ", "Let us ")):
            continue
        if mark.rule in ("bare", "after-reasoning") and (len(mark.text.split()) >= 3 or mark.text.endswith(":")):
            continue
        if is_symbols(mark.text) or (re.search(r"\w", mark.text) and not PLACEHOLDER.fullmatch(mark.text.lower())):
            return True
    return False


def _overrules(later: Place, box: Place, text: str) -> bool:
    """Whether a mark gives the final answer, so that the box before it was a step."""
    mark = later.mark
    opener = text[later.start : later.end]
    lead = text[max(later.start - 200, box.end) : later.start]  # the words before the opener
    final = lead.lower().endswith("final ")
    firm = mark.rule in ("tag", "statement") or (mark.rule == "result" and (final or lead.endswith("correct ")))
    if later.start < box.end or not firm or opener == "<output>" or _ROUGHLY.search(mark.text):
        return False
    if mark.rule != "tag":
        box_is_in_tag = text.rfind("<answer>", 0, box.start) > text.rfind("</answer>", 0, box.start)
        if box_is_in_tag or _SUPPOSING.search(lead):
            return False
        if not final and _is_remark(lead, opener, mark.text):
            return False
    return _differs_from_box(undress(mark.text), undress(box.mark.text), final)


def _is_remark(lead: str, opener: str, stated: str) -> bool:
    """Whether a statement only speaks about the answer ("this answer is plausible"), checks it, or is code."""
    if _CHECKING.search(lead):
        return True
    if "=" in opener and opener.islower() and ("```" in lead or re.search(r"\S ?[-+*/=(]", stated)):
        return True  # answer = a + b
    if not opener.endswith(("is", "est", "ist", "es")):
        return False
    opens_with_word = re.match(r"[a-z]{2,}\b(?![(^])", stated)
    return bool(opens_with_word or _COMPARING.search(stated) or lead.lower().endswith("this "))


def _differs_from_box(stated: str, boxed: str, final: bool) -> bool:
    """Whether a statement replaces a box. A sentence that repeats the box, or gives no value, leaves it standing."""
    if not _PROSE.search(stated):
        return True
    concluded = stated.rpartition("=")[2] if final else stated
    if boxed_values := values_in(boxed):
        stated_values = values_in(concluded)
        return bool(stated_values) and not boxed_values <= stated_values
    refers_to_box = re.search(rf"(?<!\w){re.escape(boxed)}(?!\w)|\babove\b", stated)
    return len(stated.split()) <= 3 and not refers_to_box
