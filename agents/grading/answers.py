"""Where a completion marks its answer. Shared by every default grader but the one for code."""

import re
from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import NamedTuple

from agents.grading.closing import (
    CONCLUDES,
    after_withdrawal,
    before_new_question,
    closing_sentence,
    correction,
    reconsideration,
)
from agents.grading.languages import AND, ANSWER, ANSWER_IS, OR, RESULT, RESULT_IS
from agents.grading.numbers import FULL_WIDTH, ascii_digits, find_numbers, parse_number
from agents.grading.verdict import Finding, Submission
from agents.thinking import after_thinking, first_thinking_end

MAX_ANSWER = 2000  # characters; with MAX_MARKS, this keeps reading linear in the length of the text
MAX_MARKS = 100  # of each kind, counted from the end

_END_TOKEN = re.compile(
    r"<\|(?i:eo[tm](?:_id)?|end_?of_?(?:text|turn)(?:_token)?|im_end|role_end|return)\|>"
    r"|<(?:eos|end_of_turn|turn\||/s)>|<[|｜]end▁of▁sentence[|｜]>|\[END FINAL RESPONSE\]"
)
_CONTROL_TOKEN = re.compile(r"<\|(?:begin|start|end|python)(?:_[a-z_]{1,20})?\|>", re.IGNORECASE)
# Prompts ask for these both as a draft before the answer, and as the place for it.
_PREAMBLE = re.compile(r"\s*+<(analysis|reason|reflection)>.*?</\1>", re.DOTALL | re.IGNORECASE)
_SET_AS_TEXT = re.compile(rf"\\text[a-z]*\{{((?i:(?:final )?{ANSWER})[ :]*)\}}")
_BOX = re.compile(r"(?:\\fbox|(?<![A-Za-z])boxed)[ ]?\{|\\boxed[ ]+(?=[^\s{])")
_EMPTY_BOX = re.compile(r"\\boxed\{[ .]*+\}")
_TAG = re.compile(r"</[\w,]|\[/\w|<answer|<reasoning")  # loose: diffusion models write `</answer}` and `</ing>`
_OPEN_ANSWER = re.compile(
    r"<(?:final[_ -]?)?answer>|(?:<(?:solution|output|final)>|\[answer\])(?=\s*+[^\n<]{1,40}\s*+[<\[]/)", re.IGNORECASE
)
_CLOSE_REASONING = re.compile(r"</(?:reasoning|answer)>", re.IGNORECASE)
_STATEMENT = re.compile(
    rf"""(?i: (?:{ANSWER_IS}) [*_]* (?:[ ]?[:：])? | {ANSWER} [*_"']* [ \u00a0\u202f]? (?:[-=]>|[:：=→⇒]) )
        (?:\*+|_+(?=\s))?
        (?![ ](?:the[ ])?(?!equal)[a-z]+[ ](?:by|from|in|as|when|to|of)\b)  # not "the answer is found by adding 3"
      | ^[\#*_ ]{{0,9}} (?i:(?:final[ ])?{ANSWER}) [*_ ]{{0,9}} $  # a heading
      | \b(?:correct|best|right)[ ](?:option|choice) \** (?: : | [ ]is\b:? ) \** (?=[\s*_($]{{0,9}}[A-Z](?![^\W_]))
      | (?<!\#)\#{{4}} (?!\#) (?![ ]?(?:[A-Za-z]{{2}}|\d+\.[ ]))  # as in GSM8K's solutions, and not a Markdown heading
      | ^A: (?=.*+\s*+\Z)  # on the last line
    """,
    re.MULTILINE | re.VERBOSE,
)
# "The result is 12" and "the answer would be 12" are as often said of a step or of another case.
_CLOSING_RESULT = re.compile(
    rf"""(?i: (?:{RESULT_IS}|answer[ ](?:would|will|should|must)[ ]be) [*_]* (?:[ ]?[:：])?
           | {RESULT} [*_]* [ \u00a0\u202f]? [:：] ) \**
        (?= [^\w\n]{{0,4}} (?:\d|\\[a-z]|[A-J]\W*\Z) [^\n=]{{0,40}}+ \s*+ \Z )""",
    re.VERBOSE,
)
# "A common wrong answer is 2", and "To verify the answer: 6 / 2 = 3".
_DISOWNED = re.compile(
    r"\b(?:(?:wrong|incorrect|tempting|naive) \w+(?: is)?\W*"
    r"|(?:check|verify|explanation of|confidence in)(?:ing)? \w+ \w+:\**)\Z",
    re.IGNORECASE,
)
_DISPLAYED = re.compile(r"\s*+(?:\\\[.+?\\\]|\$\$.+?\$\$|```.+?```)", re.DOTALL)
_STATEMENT_END = re.compile(
    r"""(?<=\S) [ ]*\n
      | (?<=\S) (?<![a-z][ ][A-Z]) (?<!\b(?:St|Mt|Mr|Ms|Dr)) \.[ ]+ (?=[A-ZÀ-ÞА-Я])  # a full stop, not in a name
      | (?<=!) [ ]+ (?=[A-Z][a-z]|I[ ])
      | (?<=\S) [ ]? (?:[。।]|です|となります|になります|，?因为)
      | (?<=[^\s,]) (?: ,?[ ](?:because|since) | ,[ ]not ) [ ]  # what follows argues for the answer
    """,
    re.VERBOSE,
)
_PLACEHOLDER = re.compile(
    r"(?:\\[lc]?dots|\\text|\\?boxed|[\s.…?_{}\[\]()$\\*>`:]|(?:your |final )*answer(?: here)?)*+"
)
_WRAPPER = re.compile(
    r"\\(?:text(?:bf|it|rm|normal|tt|sf)?|math(?:rm|bf|it|sf|tt)|mbox|operatorname|underline|boldsymbol|emph|num)"
    r"\s?\{([^{}]*)\}"
)
_EMPHASIS = re.compile(r"(?:^|(?<=[A-Za-z:] ))(_{1,3}|\*)(?=[^\s_*])([^_*]{1,200})(?<=\S)\1(?![\w{(*])")

# What may stand between two boxes.
_FILLER = re.compile(r"\\(?:q?quad|text\w*|math\w+|mbox|displaystyle|[^A-Za-z])|[\s$*~{}]|\b[A-Za-z](?:_\{?\w\}?)? ?=")
_ALTERNATIVE = re.compile(
    rf"{OR}|\b(?:alternatively|otherwise|maybe|perhaps|possibly|another possible|(?:could|might|may)(?: also)? be$)\b"
    r"|\\lor\b|\\vee\b|^(?:\w+ )?if\b.*(?: and|;)$",
    re.IGNORECASE,
)
_CORRECTION = re.compile(
    r"\b(?:no|(?<!does )(?<!do )(?<!if )not|wait|rather|actually|sorry|instead|wrong|so|thus|therefore|hence)\b",
    re.IGNORECASE,
)
_CONJUNCTION = re.compile(rf"[,;/&|、， ]*+(?:{AND})?[-, ]*+", re.IGNORECASE)
_OR_LINE = re.compile(rf"[^\n]{{0,80}}+\n\W{{0,20}}(?:\\text\{{ ?)?{OR}[^\w\n]{{0,9}}\n", re.IGNORECASE)
# What may stand around a mark: an alternative that is not marked itself, and one that is marked in another way.
_OR_NUMBER = re.compile(rf"[$*,\s(]{{0,6}}(?i:{OR})\s{{0,2}}(?:[a-z]+ )?\$?(\d+)\$?(?:\)|\.(?!\d)|$)", re.MULTILINE)
_NUMBER_OR = re.compile(rf"(?<![\w.,/])(\d+)\$?,? {OR} [$*]{{0,2}}(?:\\\()?\\?\Z")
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
_NUMBER_AND_UNIT = re.compile(r"\S+ [a-z]{2,}")  # "7 plums"
_PROSE = re.compile(r"(?<![\\\w])[^\W\d]{2,} [^\W\d]{2}")


# What a closing sentence concludes with, given that sentence, the problem and the whole reply.
Conclude = Callable[[str, str, str], str | None]


class Marked(NamedTuple):
    """A text given as the answer, and the rule by which it was found."""

    text: str
    rule: str
    parts: tuple[str, ...] = ()  # where several boxes were read together


class _Place(NamedTuple):
    mark: Marked
    start: int
    end: int  # of a box, or of the words that open any other mark
    length: int = 0  # of what follows those words


class Reply(NamedTuple):
    """The part of a completion that is graded."""

    text: str  # empty if the thinking never ends
    ended: bool
    thought: bool  # whether thinking came before it
    with_thinking: str


def spoken_text(submission: Submission) -> tuple[str, bool]:
    """The completion up to its first end token, and whether the model ended it."""
    text, *rest = _END_TOKEN.split(submission.completion, maxsplit=1)
    return text, submission.ended or bool(rest)


def reply_of(submission: Submission, has_answer: Callable[[str], bool] | None = None) -> Reply:
    """What follows the model's thinking, up to where it starts a new question."""
    spoken, ended = spoken_text(submission)
    start, has_answer = first_thinking_end(spoken), has_answer or _marks_answer
    own = spoken[:start] + before_new_question(spoken[start:], submission.problem, has_answer)
    text = after_thinking(own)
    if text and (preamble := _PREAMBLE.match(text)):
        rest = text[preamble.end() :]
        text = rest if re.fullmatch(r"[^<\d]*+\d[^<]*+", rest) or has_answer(rest) else text
    return Reply(_CONTROL_TOKEN.sub("", text or ""), text is not None and (ended or own != spoken), text != own, own)


def find_answer(
    submission: Submission,
    usable: Callable[[Marked], bool] = bool,
    *,
    several: bool = False,
    conclude: Conclude | None = None,
) -> Marked | None:
    """The answer that counts: the last box, unless a final answer follows it; else the last tag or statement.

    Placeholders, marks cut off by the end of the canvas, and marks that are not `usable` are passed over.
    Boxes that are listed or offered as alternatives count together. `several` says that a list is expected.
    Where nothing is marked, or the mark is taken back, `conclude` reads the closing sentence of a finished text.
    """
    text, ended, thought, _ = reply_of(submission)
    text, symbols = _SET_AS_TEXT.sub(r"\1", text), _is_symbols(submission.gold)

    def counts(place: _Place) -> bool:
        written = place.mark.text
        placeholder = _PLACEHOLDER.fullmatch(written.lower()) and not (symbols and _is_symbols(written))
        return bool(written) and (written == submission.gold or not placeholder) and usable(place.mark)

    def closing(ending: str) -> Marked | None:
        sentence = closing_sentence(ending) if ended else None
        value = conclude(sentence, submission.problem, text) if conclude and sentence else None
        return Marked(value, "closing") if value else None

    box = next(filter(counts, _boxes(text, ended, several, symbols)), None)
    others = (place for place in _unboxed(text, ended, thought) if box is None or _overrules(place, box, text))
    found = next(filter(counts, others), box)
    if found is None:
        return closing(text)

    following = _following(found, text)
    corrected = correction(following if ended else following.rpartition("\n")[0])
    if corrected and usable(Marked(corrected, "correction")):
        return Marked(corrected, "correction")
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
    places = chain(_boxes(text, ended, several, symbols), _unboxed(text, ended, thought))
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


def _following(place: _Place, text: str) -> str:
    """The text in which a mark could be taken back, from the mark's own first character or the end of its box."""
    start = place.end - 1 if "box" in place.mark.rule else place.end
    return text[start : start + MAX_ANSWER].lstrip()


def _with_alternatives(place: _Place, text: str, places: Iterator[_Place]) -> Marked:
    """A mark together with what an "or" offers beside it: one of `places`, or a number with no mark."""

    def offered(first: _Place, second: _Place) -> bool:
        word = _OR_BEFORE.search(text, max(second.start - 60, 0), second.start)
        return word is not None and first.start < word.start() <= first.end + first.length

    mark, start, stop = place.mark, place.start, place.end + place.length
    if not re.search(OR, text[max(start - 60, 0) : stop + 60], re.IGNORECASE):
        return mark
    others = [each.mark.text for each in places if offered(each, place) or offered(place, each)][:1]
    unmarked = _OR_NUMBER.match(text, stop) or _NUMBER_OR.search(text, max(start - 40, 0), start)
    others += [unmarked[1]] if unmarked and mark.text.isdecimal() else []
    parts = tuple(dict.fromkeys([*others, mark.text]))
    return Marked(", ".join(parts), "boxes", parts) if len(parts) > 1 else mark


def last_box(text: str) -> str | None:
    """What the last box in a finished text holds, even if that is nothing."""
    box = next(_boxes(text, ended=True, several=False), None)
    return box and box.mark.text


def unanswered(submission: Submission, holds_gold: Callable[[str], bool]) -> Finding:
    """The finding where nothing is marked: a format failure if the model finished and its text holds the gold."""
    reply = reply_of(submission)
    return Finding(None, "none", "format-failure" if reply.ended and holds_gold(reply.with_thinking) else "no-answer")


def undress(answer: str) -> str:
    r"""An answer without `\text{}`, emphasis, math delimiters and a final full stop."""
    text = re.sub(r"(?<=\d)，(?=\d)(?!\d{3})", ", ", ascii_digits(answer)).translate(FULL_WIDTH)
    text = _WRAPPER.sub(r" \1 ", _WRAPPER.sub(r" \1 ", text))
    text = re.sub(
        r"(?<!\\)\\[()\[\]]|(?<!\\)\$|```\w+\n|[`\u200b\u2060\ufeff]|(?<![\d)])\*\*|\*\*(?![\d(])|\\displaystyle",
        "",
        text,
    )
    return " ".join(_EMPHASIS.sub(r"\2", text).split()).removesuffix(".").strip()


def without_exclamation(mark: Marked) -> Marked:
    """A mark without the `!` that ends its sentence. In a box, a tag or a formula, `5!` is a factorial."""
    if "box" in mark.rule or mark.rule == "tag" or re.search(r"\d!.*\d|[-+*/×] \d+!(?!.*=)", mark.text):
        return mark
    return mark._replace(text=re.sub(r"(?<=[^\\!！])[!！][^\w$\\)}]*$", "", mark.text))


def _is_symbols(text: str) -> bool:
    """Whether a text is made of signs such as brackets, with no letter or digit."""
    return bool(text.strip(" \n.…$*`")) and not re.search(r"\w", re.sub(r"\\[a-z]+(?<!dots)\b", "", text))


def _marks_answer(text: str) -> bool:
    places = (*_boxes(text, ended=True, several=False), *_unboxed(text, ended=True, thought=False))
    return any(
        (re.search(r"\w", mark.text) and not _PLACEHOLDER.fullmatch(mark.text.lower())) or _is_symbols(mark.text)
        for mark, *_ in places
        if mark.rule != "result" and not mark.text.startswith(("Let's ", "Let us "))
        if mark.rule not in ("bare", "after-reasoning") or (len(mark.text.split()) < 3 and mark.text[-1:] != ":")
    )


def _overrules(later: _Place, box: _Place, text: str) -> bool:
    """Whether a mark gives the final answer, so that the box before it was a step."""
    mark, opener = later.mark, text[later.start : later.end]
    lead = text[max(later.start - 200, box.end) : later.start]
    final = lead.lower().endswith("final ")
    firm = mark.rule in ("tag", "statement") or (mark.rule == "result" and (final or lead.endswith("correct ")))
    if later.start < box.end or not firm or opener == "<output>" or _ROUGHLY.search(mark.text):
        return False
    if mark.rule != "tag":
        tagged = text.rfind("<answer>", 0, box.start) > text.rfind("</answer>", 0, box.start)
        remark = re.search(r"(?:is|est|ist|es)$", opener) and (
            re.match(r"[a-z]{2,}\b(?![(^])", mark.text)
            or _COMPARING.search(mark.text)
            or lead.lower().endswith("this ")
        )
        code = "=" in opener and opener.islower() and ("```" in lead or re.search(r"\S ?[-+*/=(]", mark.text))
        if tagged or _SUPPOSING.search(lead) or (not final and (code or remark or _CHECKING.search(lead))):
            return False
    boxed, stated = undress(box.mark.text), undress(mark.text)
    if not _PROSE.search(stated):
        return True
    concluded = stated.rpartition("=")[2] if final else stated
    values = [{number.value for number in find_numbers(each, fractions=True)} for each in (boxed, concluded)]
    if values[0]:  # a sentence that repeats the box, or gives no value, leaves it standing
        return bool(values[1]) and not values[0] <= values[1]
    return len(stated.split()) <= 3 and not re.search(rf"(?<!\w){re.escape(boxed)}(?!\w)|\babove\b", stated)


def _boxes(text: str, ended: bool, several: bool, symbols: bool = False) -> Iterator[_Place]:
    openers = list(_BOX.finditer(text))[-MAX_MARKS:]
    boxes = [box for opener in openers if (box := _read_box(text, opener, ended, symbols))]
    while boxes:
        mark, start, end, _ = boxes.pop()
        parts = [mark.text]
        for earlier in reversed(boxes):
            if earlier.end > start or not _joins(text[earlier.end : start], several):
                break
            repeated = several and re.fullmatch(r"[$ ]*,[^\n]*|[$ ]*and[^\n]*", text[earlier.end : start])
            start = earlier.start
            if (repeated or earlier.mark.text not in parts) and not _PLACEHOLDER.fullmatch(earlier.mark.text):
                parts.insert(0, earlier.mark.text)
        yield _Place(mark if len(parts) == 1 else Marked(", ".join(parts), "boxes", tuple(parts)), start, end)


def _joins(gap: str, several: bool) -> bool:
    """Whether what stands between two boxes makes them one list, or alternatives."""
    if len(gap) > 200:
        return False
    if _OR_LINE.match(gap) and "=" not in gap:  # with a formula, it restates a step
        return True
    words = " ".join(_FILLER.sub(" ", gap.removesuffix("\\")).split())
    if _ALTERNATIVE.search(words):
        last_sentence = re.split(r"[.!?] (?=[A-Z])", words)[-1]
        close = len(words.split()) <= 12 or _ALTERNATIVE.match(words)
        corrects = _CORRECTION.search(re.sub(r"\([^()]*\)", "", words))
        return bool(_ALTERNATIVE.search(last_sentence) and close and not corrects)
    return bool(_CONJUNCTION.fullmatch(words)) and (several or not re.search("[=\n]", gap))


def _read_box(text: str, opener: re.Match[str], ended: bool, symbols: bool) -> _Place | None:
    """What a box holds. One that is never closed ends with its line; one of `symbols`, at its line's last brace."""
    inside = _TAG.split(text[opener.end() : opener.end() + MAX_ANSWER], maxsplit=1)[0]
    held, closed, _ = inside.split("\n")[0].rpartition("}")
    if symbols and closed and _is_symbols(held):
        return _Place(Marked(held.strip(), "box"), opener.start(), opener.end() + len(held) + 1)
    depth = 1
    for brace in re.finditer(r"\\.|[{}]", inside if opener[0].endswith("{") else ""):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if depth == 0:
            return _Place(Marked(inside[: brace.start()].strip(), "box"), opener.start(), opener.end() + brace.end())
    line = re.split(r"(?<=\S)[ ]*(?:\n|\\[)\]]|(?<!\\)\$)", inside, maxsplit=1)[0]
    end = opener.end() + len(line)
    if end == len(text) and not ended:
        return None
    rule = "unclosed-box" if opener[0].endswith("{") else "box"
    return _Place(Marked(line.strip().rstrip(">").strip(), rule), opener.start(), end)


def _unboxed(text: str, ended: bool, thought: bool) -> Iterator[_Place]:
    for rule, pattern, limit in (
        ("tag", _OPEN_ANSWER, MAX_MARKS),
        ("statement", _STATEMENT, MAX_MARKS),
        ("after-reasoning", _CLOSE_REASONING, 1),
        ("result", _CLOSING_RESULT, 1),
    ):
        for opener in islice(reversed(list(pattern.finditer(text))), limit):
            following = text[opener.end() : opener.end() + MAX_ANSWER]
            inside = _TAG.split(following, maxsplit=1)[0]
            if rule == "statement":
                displayed = _DISPLAYED.match(inside)
                inside = displayed[0] if displayed and "\n" in displayed[0] else _STATEMENT_END.split(inside)[0]
                if _DISOWNED.search(text, max(opener.start() - 30, 0), opener.end()):
                    continue
            elif rule == "result" and _STATEMENT_END.search(
                inside.strip().removesuffix("。").removesuffix("です")[:-1]
            ):
                continue
            cut_off = not ended and opener.end() + len(inside) == len(text)
            length, inside = len(inside), _EMPTY_BOX.sub(" ", inside)  # models write `\boxed{}36`
            if not cut_off and not _BOX.search(inside):  # a box here has been read, and passed over
                yield _Place(Marked(inside.strip(), rule), *opener.span(), length)
    whole = ended and len(text) <= MAX_ANSWER and (thought or "\n" not in text.strip())
    if whole and not (_TAG.search(text) or _BOX.search(text)):
        yield _Place(Marked(text.strip(), "after-reasoning" if thought else "bare"), 0, 0)
