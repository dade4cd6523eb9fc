"""Where a model that was not stopped goes on to a question of its own making."""

import re
from collections.abc import Callable
from itertools import islice

from agents.grading.languages import ANSWER, QUESTION

MAX_QUESTIONS = 20  # looked at, which keeps reading linear in the length of the text

_NEXT = re.compile(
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
_GOES_ON = re.compile(r"=|boxed|\b(?:i|we|wait|actually|answer|so|then|therefore|thus)\b", re.IGNORECASE)
_ANSWERED = re.compile(rf"^[#*\[ ]*(?:A|Assistant|Solution|(?i:{ANSWER}))[* ]*[:：\]]", re.MULTILINE)
_PARTICULAR = re.compile(r"\d+|(?<=[a-z] )[A-Z][a-z]+")  # a number or a name


def before_new_question(text: str, problem: str, has_answer: Callable[[str], bool]) -> str:
    """`text` up to a new turn of the chat, or up to a question that follows an answer or is not about the problem.

    A model may also restate the problem, or lead itself through it by questions. Those are kept.
    """
    text = _before_glued_text(text, problem)
    asks_itself = False
    for mark in islice(_NEXT.finditer(text), MAX_QUESTIONS):
        before, after = text[: mark.start()], text[mark.end() : mark.end() + 2000].strip("* \r\n")
        question = after.split("\n")[0]
        if not re.sub(r"<\w+>", "", before).strip():
            asks_itself = True
            continue
        answered = not asks_itself and not question.startswith("(") and has_answer(before)  # "Q: (3, 4)" is a point
        foreign = problem and not mark["example"] and _is_foreign(question, after, f"{problem} {before}")
        if mark["turn"] or ((answered and foreign) if mark["untitled"] else (answered or foreign)):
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
    particulars = set(_PARTICULAR.findall(question))
    new = particulars - set(re.findall(r"\d+|[A-Za-z]+", known))
    sentence = "?" in question or len(re.findall(r"[^\W\d]+ |[^\x00-\u0dff]", question)) >= 2
    return sentence and 2 * len(new) > len(particulars) and (len(new) > 1 or bool(_ANSWERED.search(following)))
