"""A line of prose, Markdown or LaTeX as the tokens of arithmetic. What is not understood is marked, not guessed."""

import re
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Literal

# "break" and "word" can stand next to a whole calculation; "opaque" (a variable, a function, a subscript) may be part
# of it, so that a calculation which touches one cannot be checked.
Kind = Literal["number", "operator", "open", "close", "equals", "word", "break", "opaque"]


@dataclass(frozen=True, slots=True)
class Token:
    """A piece of a line. Only a number has the fields after `text`."""

    kind: Kind
    text: str
    value: Fraction = Fraction(0)
    percent: bool = False
    units: tuple[str, ...] = ()

    @property
    def decimals(self) -> int:
        """How many digits are written after the point."""
        return len(self.text.partition(".")[2])


_GROUP = r"\{((?:[^{}]|\{[^{}]{0,80}\}){0,80})\}"
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"(?<=\d)(?:,\\!\s?|\{,\}|\\,|[\u2009\u202f])(?=\d{3}(?!\d))", ","),
        (r"\\(?:left|right|displaystyle|[bB]igg?)(?![a-z])|\\[,;:! ]|&|(?<![\d)])\*\*|\*\*(?![\d(])", " "),
        (r"\\(?:times|cdot)(?![a-z])|[×·⋅]", "*"),
        (r"\\div(?![a-z])|÷", " ÷ "),
        (r"[−–]", "-"),
        (r"\\%", "%"),
        (r"\\\$|[€£¥₹]|\$(?=\d)", "¤"),
        (r"\\(?:text|textbf|mathrm|mbox)\s?\{([^{}]{0,80})\}", r" \1 "),
        (rf"\\boxed\s?{_GROUP}", r" \1 "),
        *[(rf"\\[dt]?frac\s?{_GROUP}\s?{_GROUP}", r"{{\1}/{\2}}")] * 2,  # twice, for a fraction in a fraction
        (r"(?<=[\d)]) x (?=[\d(¤.])", " * "),
        (r"(?<=[\d%}]) of (?=[\d¤])", " of* "),
    )
]
_TOKEN = re.compile(
    r"""(?P<opaque> \d+(?::\d+)+ | \d[\d,.]{30,} | \.{2,} | [=!<>]= | \d+(?:\.\d+){2,} )
      | (?P<number> (?P<money>¤)? (?P<digits>(?:[1-9]\d{0,2}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)? | (?<!\w)\.\d+)
                    (?P<percent>[ ]{0,3}(?:%|percent\b))? )
      | (?P<operator> of\* | [-+*/^÷] )
      | (?P<open> [({] ) | (?P<close> [)}] )
      | (?P<break> \\[()\[\]\\] | \\q?quad | \\implies | \\[Rr]ightarrow | => | [:;.$→⇒`] | ,(?!\d) | </?[a-z]+> )
      | (?P<equals> = )
      | (?P<word> (?<![\d\\]) [A-Za-z]{2,} (?:['/-][A-Za-z]+)* )
      | \\?[A-Za-z]+ | \S""",
    re.VERBOSE | re.ASCII,
)
# Words that do arithmetic themselves: "twice 3 + 4", "= 3 and a half", "5 million".
_CALCULATING = re.compile(
    r"plus|minus|times|twice|thrice|double|triple|half|halves|thirds?|fourths?|fifths?|tenths?|over|than|divided"
    r"|multiplied|squared|cubed|root|sqrt|choose|factorial|negative|dozens?|hundreds?|thousands?|[mb]illions?"
    r"|sin|cos|tan|log|ln|exp|gcd|lcm|max|min|abs|floor|ceil|pi|remainder|off",
    re.IGNORECASE,
)
# Words that start a new clause, and so are not the unit of the number before them.
_LINKING = re.compile(
    r"and|or|but|so|then|is|are|was|were|be|to|gives?|gets?|which|that|since|because|as|if|we|with|by|from|at|has|have",
    re.IGNORECASE,
)
_MAX_UNIT_WORDS = 3


def tokenize(line: str) -> list[Token]:
    """The tokens of one line, each number with the words that follow it as its units."""
    for pattern, replacement in _REWRITES:
        line = pattern.sub(replacement, line)
    tokens: list[Token] = []
    for match in _TOKEN.finditer(line):
        token = _token(match)
        last = tokens[-1] if tokens else None
        if last and last.kind == "number" and len(last.units) < _MAX_UNIT_WORDS and _is_unit(token):
            tokens[-1] = replace(last, units=(*last.units, token.text.lower()))
        else:
            tokens.append(token)
    return tokens


def _is_unit(token: Token) -> bool:
    return token.kind == "word" and not _LINKING.fullmatch(token.text)


def _token(match: re.Match[str]) -> Token:
    if match["number"]:
        value = Fraction(match["digits"].replace(",", ""))
        return Token("number", match["digits"], value, bool(match["percent"]), ("dollar",) if match["money"] else ())
    if match["word"] and (_CALCULATING.fullmatch(match[0]) or match.string.startswith("(", match.end())):  # or a call
        return Token("opaque", match[0])
    kinds: tuple[Kind, ...] = ("operator", "open", "close", "equals", "word", "break")
    return Token(next((kind for kind in kinds if match[kind]), "opaque"), match[0])
