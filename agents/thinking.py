"""What a reasoning model says after it has thought. Plans and answers are both read from there."""

import re

_NAME = r"(?:\w+:)?(?:think(?:ing)?|thoughts?|scratchpad)"
_OPENS = (
    rf"<\|?{_NAME}[| ]?>|\[{_NAME}\]|◁{_NAME}▷|<\|(?:begin_of|start)_{_NAME}\|>"
    r"|<\|channel\|?>(?:analysis|thought)"
)
_CLOSES = (
    rf"<\|?/{_NAME}[| ]?>|\[/{_NAME}\]|◁/{_NAME}▷|<\|end(?:_of)?_{_NAME}\|>"
    r"|<channel\|>|<\|channel\|>final<\|message\|>|assistantfinal"  # the last, once special tokens are dropped
    r"|<\|im_start\|>answer|\[begin final response\]|\.\.\.done thinking\."
)
_STARTS = r"(?=[<\[◁]|assistant|\.\.\.d)"  # how every tag above starts, which spares trying each at each character
# A tag in quotes is being talked about, as in code that removes it.
_TAG = re.compile(rf"""{_STARTS}(?:(?P<opens>{_OPENS})|{_CLOSES})(?!["'`]\s?[),\]]|`(?!``))""", re.IGNORECASE)


def after_thinking(text: str) -> str | None:
    """The text after its last thinking, all of it if it has none, or None if the thinking never ends.

    A closing tag needs no opening one, which a chat template may have put in the prompt.

    >>> after_thinking("<think>So it is 14.</think>\\nAdd the counts.")
    'Add the counts.'
    >>> after_thinking("<think>So it is") is None
    True
    """
    start, stop = spoken_span(text)
    if stop < len(text):
        return None
    return text[start:].lstrip("\r\n") if start else text


def plan_in(text: str) -> str | None:
    """The plan in a planner's text, without its thinking. None if the text is all, or mostly, unfinished thinking."""
    start, stop = spoken_span(text)
    plan = text[start:stop]
    if plan != text and (not plan.strip() or len(plan) < len(text) - stop):
        return None
    return plan.strip()


def spoken_span(text: str) -> tuple[int, int]:
    """From the end of a text's last finished thinking, to the start of any that never ends."""
    start = max((tag.end() for tag in _TAG.finditer(text) if not tag["opens"]), default=0)
    opened = (tag.start() for tag in _TAG.finditer(text, start))
    # A tag that follows a word is part of a sentence.
    return start, next((at for at in opened if not re.fullmatch(r"\w ", text[max(at - 2, start) : at])), len(text))


def first_thinking_end(text: str) -> int:
    """Where the thinking that a text opens with ends; 0 if it opens with none."""
    tags = _TAG.finditer(text)
    first = next(tags, None)
    if first is None or (first["opens"] and text[: first.start()].strip()):
        return 0
    return next((tag.end() for tag in (first, *tags) if not tag["opens"]), len(text))
