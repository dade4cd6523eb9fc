"""The places where a text marks an answer: boxes, tags and statements such as "The answer is"."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from agents.grading.languages import AND, ANSWER, ANSWER_IS, OR, RESULT, RESULT_IS

MAX_ANSWER = 2000  # characters; with MAX_MARKS, this keeps reading linear in the length of the text
MAX_MARKS = 100  # of each kind, counted from the end

# The start of a box: "\boxed{", "\fbox{", or "\boxed 7" with no brace.
_BOX = re.compile(r"(?:\\fbox|(?<![A-Za-z])boxed)[ ]?\{|\\boxed[ ]+(?=[^\s{])")
_EMPTY_BOX = re.compile(r"\\boxed\{[ .]*+\}")
# A tag that ends whatever came before it.
_TAG = re.compile(r"</[\w,]|\[/\w|<answer|<reasoning")  # loose: diffusion models write `</answer}` and `</ing>`
# "<answer>", or a tag such as "<solution>" that holds one short line.
_OPEN_ANSWER = re.compile(
    r"<(?:final[_ -]?)?answer>|(?:<(?:solution|output|final)>|\[answer\])(?=\s*+[^\n<]{1,40}\s*+[<\[]/)", re.IGNORECASE
)
_CLOSE_REASONING = re.compile(r"</(?:reasoning|answer)>", re.IGNORECASE)
# The words that announce an answer: "The answer is", "Answer:", "The correct option is", "####".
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
# A formula or a block of code on lines of its own.
_DISPLAYED = re.compile(r"\s*+(?:\\\[.+?\\\]|\$\$.+?\$\$|```.+?```)", re.DOTALL)
# Where the text after "The answer is" stops: at a line's end, a full stop, or "because".
_STATEMENT_END = re.compile(
    r"""(?<=\S) [ ]*\n
      | (?<=\S) (?<![a-z][ ][A-Z]) (?<!\b(?:St|Mt|Mr|Ms|Dr)) \.[ ]+ (?=[A-ZÀ-ÞА-Я])  # a full stop, not in a name
      | (?<=!) [ ]+ (?=[A-Z][a-z]|I[ ])
      | (?<=\S) [ ]? (?:[。।]|です|となります|になります|，?因为)
      | (?<=[^\s,]) (?: ,?[ ](?:because|since) | ,[ ]not ) [ ]  # what follows argues for the answer
    """,
    re.VERBOSE,
)
# What a model copies from the prompt's example of the format: "...", "your answer here".
PLACEHOLDER = re.compile(r"(?:\\[lc]?dots|\\text|\\?boxed|[\s.…?_{}\[\]()$\\*>`:]|(?:your |final )*answer(?: here)?)*+")
# Spacing and labels between two boxes, which say nothing: "\quad", "$", "x =".
_FILLER = re.compile(r"\\(?:q?quad|text\w*|math\w+|mbox|displaystyle|[^A-Za-z])|[\s$*~{}]|\b[A-Za-z](?:_\{?\w\}?)? ?=")
# Words that offer a second answer beside the first: "or", "alternatively", "could also be".
_ALTERNATIVE = re.compile(
    rf"{OR}|\b(?:alternatively|otherwise|maybe|perhaps|possibly|another possible|(?:could|might|may)(?: also)? be$)\b"
    r"|\\lor\b|\\vee\b|^(?:\w+ )?if\b.*(?: and|;)$",
    re.IGNORECASE,
)
# Words which show that the second box replaces the first: "no", "actually", "therefore".
_CORRECTION = re.compile(
    r"\b(?:no|(?<!does )(?<!do )(?<!if )not|wait|rather|actually|sorry|instead|wrong|so|thus|therefore|hence)\b",
    re.IGNORECASE,
)
# What joins the items of a list: a comma, or "and".
_CONJUNCTION = re.compile(rf"[,;/&|、， ]*+(?:{AND})?[-, ]*+", re.IGNORECASE)
# An "or" on a line of its own.
_OR_LINE = re.compile(rf"[^\n]{{0,80}}+\n\W{{0,20}}(?:\\text\{{ ?)?{OR}[^\w\n]{{0,9}}\n", re.IGNORECASE)


class MarkedAnswer(NamedTuple):
    """A text given as the answer, and the rule by which it was found."""

    text: str
    rule: str
    parts: tuple[str, ...] = ()  # where several boxes were read together


class Place(NamedTuple):
    """A marked answer, and where it stands in the text."""

    mark: MarkedAnswer
    start: int
    end: int  # of a box, or of the words that open any other mark
    length: int = 0  # of what follows those words


def find_boxes(text: str, ended: bool, several: bool, symbols: bool = False) -> Iterator[Place]:
    """The boxes of a text, the last first. Boxes that form a list, or alternatives, come as one answer."""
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
            if (repeated or earlier.mark.text not in parts) and not PLACEHOLDER.fullmatch(earlier.mark.text):
                parts.insert(0, earlier.mark.text)
        yield Place(mark if len(parts) == 1 else MarkedAnswer(", ".join(parts), "boxes", tuple(parts)), start, end)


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


def _read_box(text: str, opener: re.Match[str], ended: bool, symbols: bool) -> Place | None:
    """What a box holds. One that is never closed ends with its line; one of `symbols`, at its line's last brace."""
    inside = _TAG.split(text[opener.end() : opener.end() + MAX_ANSWER], maxsplit=1)[0]
    held, closed, _ = inside.split("\n")[0].rpartition("}")
    if symbols and closed and is_symbols(held):
        return Place(MarkedAnswer(held.strip(), "box"), opener.start(), opener.end() + len(held) + 1)
    depth = 1
    for brace in re.finditer(r"\\.|[{}]", inside if opener[0].endswith("{") else ""):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if depth == 0:
            return Place(
                MarkedAnswer(inside[: brace.start()].strip(), "box"), opener.start(), opener.end() + brace.end()
            )
    line = re.split(r"(?<=\S)[ ]*(?:\n|\\[)\]]|(?<!\\)\$)", inside, maxsplit=1)[0]
    end = opener.end() + len(line)
    if end == len(text) and not ended:
        return None
    rule = "unclosed-box" if opener[0].endswith("{") else "box"
    return Place(MarkedAnswer(line.strip().rstrip(">").strip(), rule), opener.start(), end)


def find_other_marks(text: str, ended: bool, thought: bool) -> Iterator[Place]:
    """The answers outside boxes, the firmest kind first: tags, statements, what follows reasoning, the whole text."""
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
                yield Place(MarkedAnswer(inside.strip(), rule), *opener.span(), length)
    whole = ended and len(text) <= MAX_ANSWER and (thought or "\n" not in text.strip())
    if whole and not (_TAG.search(text) or _BOX.search(text)):
        yield Place(MarkedAnswer(text.strip(), "after-reasoning" if thought else "bare"), 0, 0)


def is_symbols(text: str) -> bool:
    """Whether a text is made of signs such as brackets, with no letter or digit."""
    return bool(text.strip(" \n.…$*`")) and not re.search(r"\w", re.sub(r"\\[a-z]+(?<!dots)\b", "", text))
