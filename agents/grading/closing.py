"""How a reply ends: its closing sentence, an answer taken back, and a run-on into another question."""

import re
from collections.abc import Callable
from itertools import islice

from agents.grading.languages import ANSWER, QUESTION

# Words that announce a conclusion.
CONCLUDES = re.compile(
    r"\b(?:therefore|thus|hence|so|consequently|finally|altogether|overall|in (?:total|all|conclusion|summary))\b",
    re.IGNORECASE,
)

_MAX_ENDING = 2000  # characters that are looked at
# Tags and empty boxes, which are no part of a sentence.
_EMPTY_MARKUP = re.compile(
    r"<[a-z_]{1,20}[>}]|</[A-Za-z_, ]{1,20}[>}]?|(?:\\\[|\\\(|\$+)?\s?\\boxed\{[ .]*\}\s?(?:\\\]|\\\)|\$+)?"
)
# A displayed formula: "\[...\]" or "$$...$$".
_DISPLAYED = re.compile(r"\s*+(?:\\\[(.+?)\\\]|\$\$(.+?)\$\$)", re.DOTALL)
# A line's end, or the space after a full stop that is not that of "Mr." or "St.".
_SENTENCE_BREAK = re.compile(
    r"""\n
      | (?: (?<=[.!?]) | (?<=[.!?]\*\*) ) (?<!\b(?:St|Mt|Mr|Ms|Dr)\.) (?<!\bMrs\.) [ ]+ (?=[*_]*[A-ZÀ-ÞА-Я])
      | (?<=[。！？।])""",
    re.VERBOSE,
)
# "I hope this helps", "Let me know if...".
_COURTESY = re.compile(
    r"\W*(?:(?:i )?hope|(?:please )?let me know|feel free|if you (?:have|need)|is there anything|do you (?:have|need)"
    r"|would you like|thank|happy to help|good luck)",
    re.IGNORECASE,
)
# Doubt or denial: "maybe", "cannot be determined", "is wrong", a question mark.
_HEDGE = re.compile(
    r"""\b(?: maybe | perhaps | possibly | probably | might | guess | unsure | unclear | uncertain | unlikely | doubt
            | (?:could|may)(?:[ ]also)?[ ]be(?![ ][a-z]+(?:ed|de)\b) | i[ ]think | not[ ](?:sure|certain)
            | or[ ]so | (?:not|n't)[ ]know | (?:not[ ]enough|insufficient)[ ]information
            | wrong[ ]to | (?:false|true)[ ]that
            | (?:cannot|can't|unable[ ]to|impossible[ ]to)[ ](?:be[ ])?(?:determine|tell|say|solve|answer)d? )\b
      | \b(?:is|be|was)[ ](?:wrong|incorrect|not[ ](?:right|correct|the[ ](?:answer|number|result|total)))\b
      | \b(?:wrong|incorrect|tempting|naive)[ ]answer\b
      | [?？][\W_]*$""",
    re.IGNORECASE | re.VERBOSE,
)
# A first step, a check, a supposition, or what is still to be done.
_ASIDE = re.compile(
    r"""[\W\d_]* (?:(?:so|now|then),?[ ])? (?:first|let|suppose|assume|note|check|to[ ](?:check|verify))(?![a-z])
      | [\W_]* if\b [^=]* \bwould\b [^=]*$
      | .* \bwe[ ](?:need[ ]to[ ](?:find|ensure|show|determine)|can[ ]write)\b (?!.*(?::|,[ ](?:so|which)\b))""",
    re.IGNORECASE | re.VERBOSE,
)
# A sentence that opens so says what to do, and concludes only if it goes on to a result.
_WORK = "add|subtract|multiply|divide|take|find|calculate|compute|determine|solve"
_STEP = re.compile(
    rf"""[\W\d_]* (?:(?:so|now|then|finally|to[ ][^,]{{1,80}}),?[ ])?
    (?: next | step(?![ ]\d+:[ ](?!{_WORK})) | {_WORK}
      | (?:we|i)[ ](?:know|start|still|(?:(?:need[ ]to|have[ ]to|must|will|should|can)[ ])?(?:first|{_WORK})) ) \b
    (?! .* (?:=|\b(?:get|gives?(?:[ ]us)?|which[ ]is)\b) )""",
    re.IGNORECASE | re.VERBOSE,
)
# An ending that no whole sentence has: a comma, an operator, "the", a loop of digits.
_BROKEN_OFF = re.compile(
    r"(?:[,:;=+×/(\\-]|\.\.\.|…|[ \d]\*|\b(?:and|or|but|the|an?|of|to|in|for|with|is|are|so|then|plus|minus)|\d{40})$"
)

# Each of these opens a clause, after the answer that it speaks of.
_CLAUSE = r"(?<=[.,;!…—–(}$\n-]) [ *_]{0,4}"
_PAUSE = r"[ ,.:!…—–*-]{0,5}"
# "Actually,", "Oops!", "No, wait".
_SECOND_THOUGHT = rf"""
    (?: (?:actually|sorry|oops|oh|hmm+|correction|(?:or[ ])?rather|on[ ]second[ ]thoughts?)\b
      | let[ ]me[ ](?:correct|fix)[ ](?:that|this|myself) | my[ ](?:mistake|bad|apologies)
      | i[ ]apologi[sz]e(?:[ ]for[ ](?:the|my)[ ](?:mistake|error))?
      | (?:no|wait) (?![ ]\d|\.[ ]?\d|\w) ) {_PAUSE}"""
# "is wrong", "isn't right", "cannot be the answer".
_IS_WRONG = r"""
    (?: (?:is|was|['’]s)[ ](?:wrong|incorrect|a[ ]mistake)
      | (?:(?:is|was|['’]s)[ ]not|isn['’]t|can(?:not|['’]t)[ ]be|does(?:[ ]not|n['’]t)[ ](?:seem|look))
        [ ](?:the[ ])?(?:right|correct|answer) )"""
_THAT_IS_WRONG = rf"(?: this | that | which | (?:this|that|my)[ ](?:answer|result) ) [ ]? {_IS_WRONG}"
# "That is wrong" straight after the answer; later, "Wait, that is wrong" or "I made a mistake".
_WITHDRAWAL = re.compile(
    rf"""(?: \A (?:[^.\n]|\.\d){{0,80}}? [.,;!\n] [\s$*\\\])]{{0,9}} (?:(?:however|but),?[ ])? {_THAT_IS_WRONG}
           | {_CLAUSE} (?:{_SECOND_THOUGHT}){{1,3}} {_THAT_IS_WRONG}  # further on, "that" may be something else
           | {_CLAUSE} (?:{_SECOND_THOUGHT}){{0,3}}
             (?: i[ ](?:made[ ]an?[ ](?:mistake|error)|was[ ]wrong|miscounted|miscalculated|take[ ](?:that|it)[ ]back)
               | scratch[ ]that | no{_PAUSE}wait | wait{_PAUSE}no(?=[,.!]) ) )\b""",
    re.IGNORECASE | re.VERBOSE,
)
# A sentence that calls its subject wrong: "7 is not correct.", "But $7 is wrong, because...".
_SUBJECT_IS_WRONG = re.compile(
    rf"""(?: [.!;>}}$][ ] | \n | ,[ ](?=but|however) ) [ ]{{0,3}}
    (?:(?:however|but|so|no|wait|actually|sorry|hmm),?[ ]){{0,3}} (?:(?:the[ ]answer|option|choice)[ ])?
    (?P<subject> (?:(?![.!;,>][ ])[^\n]){{1,40}}? ) [ ] {_IS_WRONG} (?:[ ]answer)?
    (?= [ ]?(?:[.,;:!\n]|\Z) | [ ](?:because|since)\b )""",
    re.IGNORECASE | re.VERBOSE,
)
# A second thought with a new value: "No wait, it is 9", "Sorry, I meant B".
_CORRECTION = re.compile(
    rf"""{_CLAUSE} (?: (?:{_SECOND_THOUGHT}){{1,3}} | (?=i[ ]meant?|make[ ]that) ) (?:i[ ]think[ ])?
    (?P<says> (?:it|that)(?:[ ]is|['’]s|[ ](?:should|must)[ ]be)(?:[ ]actually)?[ ] | i[ ]meant?[ ] | make[ ]that[ ] )?
    (?P<value> (?-i: [*(]{{0,2}} (?:[-$\\\d]|(?(says)[A-Z]|[A-J]\b(?![ ][a-z]))) ) [^\n]{{0,40}}? )
    (?= ,[ ]not[ ] | [.!](?:\s|\Z) | \n | \Z )""",
    re.IGNORECASE | re.VERBOSE,
)
# "It is right", which undoes a doubt.
_REAFFIRMED = re.compile(r"\b(?:it|that|this|i)(?: is|['’]s| was) (?:right|correct|fine)\b", re.IGNORECASE)
# A sentence that opens with "Actually" or "Wait".
_RECONSIDERS = re.compile(r"(?<=[.!\n])[ *]{0,3}(?:Actually|Wait|Oops|Correction|On second thoughts?)\b")
_CHECKS = re.compile(r"\b(?:check|verif|confirm)", re.IGNORECASE)


def closing_sentence(reply: str) -> str | None:
    """A reply's last sentence, unless it hedges, only takes a step, or breaks off. Courtesies are passed over.

    >>> closing_sentence("3 + 4 = 7. So the stall sells 7 kites. I hope this helps!")
    'So the stall sells 7 kites.'
    """
    text = _EMPTY_MARKUP.sub("\n", reply[-_MAX_ENDING:])
    text = _DISPLAYED.sub(lambda formula: rf" \({' '.join((formula[1] or formula[2]).split())}\)", text)
    text = re.sub(r"(?<=\\\)) (?=\\\()", "\n", text)  # of several displayed formulas, the last concludes
    sentences = [each.strip() for each in _SENTENCE_BREAK.split(text) if re.search(r"[^\W_]", each)]
    while sentences and _COURTESY.match(sentences[-1]):
        sentences.pop()
    if not sentences or "boxed" in sentences[-1]:  # such a box has been read, and passed over
        return None
    last = sentences[-1]
    if _HEDGE.search(last) or _ASIDE.match(last) or _STEP.match(last) or _BROKEN_OFF.search(last):
        return None
    if len(sentences) > 1 and re.match(r"\W*(?:or|alternatively|otherwise)\b", last, re.IGNORECASE):
        return None
    return last


def after_withdrawal(following: str, is_the_answer: Callable[[str], bool] | None = None) -> str | None:
    """If the text that follows an answer takes it back ("That is wrong"), return what the text goes on to say.

    With `is_the_answer`, a sentence that names the answer ("7 is not correct") takes it back too.
    """
    found = _WITHDRAWAL.search(following)
    if found is None and is_the_answer is not None:
        denials = _SUBJECT_IS_WRONG.finditer(following)
        found = next((denial for denial in denials if is_the_answer(denial["subject"])), None)
    if found is None or _REAFFIRMED.search(following, found.end()):
        return None
    return following[found.end() :]


def correction(following: str) -> str | None:
    """The last value that the text after an answer puts in its place: "No wait, it is 9", "Sorry, I meant B"."""
    values = [found["value"] for found in _CORRECTION.finditer(following)]
    return next((value for value in reversed(values) if len(value.split()) <= 3 and "=" not in value), None)


def reconsideration(following: str) -> str | None:
    """The text from where a model thinks again after its answer, unless it only checks the answer."""
    found = _RECONSIDERS.search(following)
    if found is None or _CHECKS.search(following) or _REAFFIRMED.search(following):
        return None
    return following[found.start() :]


# A model that fails to stop may go on to a question of its own. What follows finds where that begins.

MAX_QUESTIONS = 20  # looked at, which keeps reading linear in the length of the text

# Where another question may start: a new turn of the chat, a heading such as "Question 2:", or an untitled paragraph
# that asks something.
_NEXT_QUESTION = re.compile(
    rf"""(?P<turn> <\|(?:im_start|start_header_id)\|>(?:user|system) | <start_of_turn>user | <[|｜][Uu]ser[|｜]>
                 | ^user\n | \[INST\] | (?:^(?:[#*]+[ ]?)?|(?<=[>.}}$\d])[ ]?) (?:Human|HUMAN|User|USER)\**:
                 | ^You[ ]are[ ]an?[ ][\w ]{{0,30}}(?:assistant|programmer)\b )
      | (?: ^[ ]{{0,3}}(?:[#*>]++[ ]?){{0,2}} | (?<=</answer>)[ ]? | (?<=[\d}}][.。।])[ ]? | (?<=[\d}}])
          | (?<=[\w.][ ])(?=Question:) )
        (?i: (?:(?:new|next|another|follow-up)[ ])? (?:{QUESTION}|(?P<example>example|input)) [ ]?\#?\d{{0,3}} )
        \** (?: [ ]?[:：] | (?<=[\dQ])[.)](?=[ *]) | (?<=\w{{4}})[ ][-–](?=[ ]) | [ \r]*$ )
      | (?:^|(?<=\d)) [\[<] (?i:{QUESTION}) [\]>]
      | (?P<untitled> \n\n
          (?= \w[^\n]{{20,600}}[?？][ ]*\n+(?:A|(?i:{ANSWER}))[ ]?[:：]
            | (?![^\n]{{0,600}}?(?:=|\b(?:I|[Ww]e|[Ww]ait)\b))  # not a model that doubts its answer
              (?: (?=[^\n]{{20,600}}\?) [^\n?]{{10,600}}?\w\.[ ]  # it sets a scene, then asks
                | [^\n]{{0,20}}?(?i:{QUESTION})[ \d.]{{0,8}}: ) ) )
    """,
    re.MULTILINE | re.VERBOSE,
)
# Where a model's end token was dropped, its next text is glued to the answer: `#### 300Add up the numbers`.
_FINAL_NUMBER = r"(?:\#{4}|\b[Aa]nswer(?:[ ]is:?|:)) [ ]? \$?-?\d[\d,]*+ (?:\.\d++)?"
_GLUED = re.compile(
    rf"""{_FINAL_NUMBER} (?= \.? (?:[A-Z][a-z]+|[AI]|def|import) [,:]? (?:[ ]\S+){{2}} | [a-z]{{3,}}:
                           | [\u4e00-\u9fff]{{8}} )""",
    re.VERBOSE,
)
# Text that is glued to a box, or follows `#### 300` after a gap, may also go on with the same problem.
_AFTER_FINAL = re.compile(
    r"""(?: \#{4}[ ]?\$?-?\d[\d,]*+(?:\.\d++)? \s*+ | \\boxed\{[^{}\n]{1,40}\}\$?\.? )
    (?= [^\W\d] (?P<line>[^\n]{10,600}) )""",
    re.VERBOSE,
)
# Signs that a line still works on the same problem.
_GOES_ON = re.compile(r"=|boxed|\b(?:i|we|wait|actually|answer|so|then|therefore|thus)\b", re.IGNORECASE)
# A line that opens an answer: "A:", "Solution:".
_ANSWERED = re.compile(rf"^[#*\[ ]*(?:A|Assistant|Solution|(?i:{ANSWER}))[* ]*[:：\]]", re.MULTILINE)
_NAME_OR_NUMBER = re.compile(r"\d+|(?<=[a-z] )[A-Z][a-z]+")


def before_new_question(text: str, problem: str, has_answer: Callable[[str], bool]) -> str:
    """`text` up to a new turn of the chat, or up to a question that follows an answer or is not about the problem.

    A model may also restate the problem, or lead itself through it by questions. Those are kept.
    """
    text = _before_glued_text(text, problem)
    asks_itself = False
    for mark in islice(_NEXT_QUESTION.finditer(text), MAX_QUESTIONS):
        before, after = text[: mark.start()], text[mark.end() : mark.end() + 2000].strip("* \r\n")
        question = after.split("\n")[0]
        if not re.sub(r"<\w+>", "", before).strip():
            asks_itself = True
            continue
        answered = not asks_itself and not question.startswith("(") and has_answer(before)  # "Q: (3, 4)" is a point
        foreign = problem and not mark["example"] and _is_foreign(question, after, f"{problem} {before}")
        if mark["turn"] or (answered and foreign):
            return before
        if not mark["untitled"] and (answered or foreign):  # under a heading, either sign is enough
            return before
    return text


def _before_glued_text(text: str, problem: str) -> str:
    """`text` up to a final answer that runs straight on into something else."""
    if glued := _GLUED.search(text):
        text = text[: glued.end()]
    for final in islice(_AFTER_FINAL.finditer(text), MAX_QUESTIONS):
        before, line = text[: final.end()], final["line"]
        new_text = problem and _is_foreign(line, text[final.end() :], f"{problem} {before}")
        if new_text and not _GOES_ON.search(text[final.end()] + line):
            return before
    return text


def _is_foreign(question: str, following: str, known: str) -> bool:
    """Whether a line is a sentence, most of whose names and numbers are new."""
    particulars = set(_NAME_OR_NUMBER.findall(question))
    new = particulars - set(re.findall(r"\d+|[A-Za-z]+", known))
    sentence = "?" in question or len(re.findall(r"[^\W\d]+ |[^\x00-\u0dff]", question)) >= 2
    return sentence and 2 * len(new) > len(particulars) and (len(new) > 1 or bool(_ANSWERED.search(following)))
