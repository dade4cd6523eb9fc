"""Rewriting mathematics as LaTeX that math-verify can read: typed formulas, and inequalities as intervals."""

import re

_TYPED_SIGNS = {"<=": r"\le ", ">=": r"\ge ", "≤": r"\le ", "≥": r"\ge ", "≠": r"\ne ", "∪": r"\cup ", "∈": r"\in "}
# Not inside a word, and not already a LaTeX command.
_NAME_START = r"(?<![A-Za-z\\])"
_CONSTANT = re.compile(rf"{_NAME_START}(?:pi|Pi|PI|theta|alpha|beta)(?![A-Za-z])")
_INFINITY = re.compile(rf"{_NAME_START}(?:[Ii]nfinity|infty|inf|oo)(?![A-Za-z])")
# "log" and "sec" are also words, so a function needs an argument.
_FUNCTION = re.compile(
    rf"{_NAME_START}(?:ln|log|exp|(?:arc)?(?:sin|cos|tan)h?|sec|csc|cot)(?=[(^_\d]| [\d\\]| [b-z]\b| \([^ ]*\))"
)
# "sqrt 2", "√x".
_ROOT_OF_ONE_TERM = re.compile(rf"(?:{_NAME_START}sqrt|√) ?(\d+(?:\.\d+)?|[a-z]\b)")
# "sqrt(", "abs(", "^(": LaTeX needs other brackets for these.
_TAKES_BRACKETS = re.compile(rf"({_NAME_START}(?:sqrt|cbrt|abs)|\\sqrt|√|\^) ?\(")
_WITH_ARGUMENT = {"cbrt": r"\sqrt[3]{{{}}}", "abs": "|{}|", "^": "^{{{}}}"}

# What stands between two conditions: "or", "and", "\cup", a comma.
_JOINER = re.compile(r",? (?:or|and) |\\(?:lor|vee|cup|land|wedge)(?![a-z])|[,;]")
_RELATION = re.compile(r"(<|>|=|\\(?:[lg]eq?(?:slant)?|[lg]t|neq?)(?![a-z]))")
_MEMBER = r"[a-z] ?\\in ?[(\[][^,]+,[^,]+?[)\]]"  # x \in (1, 2)
# "\{x \mid x < 1\}".
_SET_BUILDER = re.compile(r"\\\{ ?[a-z] ?(?:\\in ?\S+ ?)?(?:[|:]|\\mid)(.+)\\\}")


def as_latex(text: str) -> str:
    r"""`text` with what a keyboard spells in its own way as LaTeX. LaTeX stays as it is.

    >>> as_latex("2*sqrt(x**2 + 1) + pi/3")
    '2*\\sqrt{x^{2} + 1} + \\pi/3'
    """
    text = re.sub(r"\b(?:math|np|numpy|sympy)\.(?=[a-z])", "", text)
    text = re.sub(r"(?<=[\w)])(?:\*\*| \*\* )(?=-?[\d(]|[a-z]\b)", "^", text)
    text = re.sub(r"\^(-?\d+(?:\.\d+)?)", r"^{\1}", text)
    text = re.sub(r"(?<=[)\]]) ?[Uu] ?(?=[(\[][^()\[\]]*,)", r" \\cup ", text)
    text = re.sub(rf"{_NAME_START}log(2|10)(?=\()", r"log_{\1}", text)
    text = re.sub(rf"{_NAME_START}sqrt(?=\{{)", r"\\sqrt", text)
    for sign, latex in _TYPED_SIGNS.items():
        text = text.replace(sign, latex)
    text = _FUNCTION.sub(r"\\\g<0>", _ROOT_OF_ONE_TERM.sub(r"\\sqrt{\1}", text))
    text = _CONSTANT.sub(lambda name: f"\\{name[0].lower()}", _INFINITY.sub(r"\\infty", text))
    for opener in reversed(list(_TAKES_BRACKETS.finditer(text))):  # the innermost first
        if close := _closing_bracket(text, opener.end()):
            latex = _WITH_ARGUMENT.get(opener[1], r"\sqrt{{{}}}").format(text[opener.end() : close])
            text = text[: opener.start()] + latex + text[close + 1 :]
    return text


def as_intervals(text: str) -> str | None:
    r"""Several conditions on one variable as the set that they describe; None for anything else.

    >>> as_intervals(r"x < 1 or 4 \le x < 6")
    '(-\\infty,1) \\cup [4,6)'
    """
    if built := _SET_BUILDER.fullmatch(text):
        text = built[1]
    if re.fullmatch(rf"{_MEMBER}(?:,? or {_MEMBER})+", text):
        return re.sub(r",? or ", r" \\cup ", re.sub(r"[a-z] ?\\in(?![a-z]) ?", "", text))
    conditions = [[part.strip() for part in _RELATION.split(each)] for each in _JOINER.split(text)]
    variables = {
        part for parts in conditions for part in parts if re.fullmatch(r"[a-df-z]|\\(?:theta|alpha|lambda)", part)
    }
    relations = [relation for parts in conditions for relation in parts[1::2]]
    if len(variables) != 1 or set(relations) <= {"="}:
        return None
    if len(conditions) == 1 and not built and not relations[0].startswith(r"\ne"):
        return None  # math-verify reads one inequality by itself
    sets = [_solutions(parts, *variables) for parts in conditions]
    if not all(sets):
        return None
    if len(sets) == 1 or not re.search(r" and |\\land|\\wedge|\\ne", text):
        return r" \cup ".join(sets)
    lower = [each.removesuffix(r",\infty)") for each in sets if not each.startswith(r"(-\infty")]
    upper = [each.removeprefix(r"(-\infty,") for each in sets if not each.endswith(r"\infty)")]
    return f"{lower[0]},{upper[0]}" if (len(sets), len(lower), len(upper)) == (2, 1, 1) else None  # both must hold


def _solutions(parts: list[str], variable: str) -> str:
    """The set where one condition holds, from its terms and relations in turn. Empty if it is no plain bound."""
    terms, relations = parts[::2], parts[1::2]
    if variable not in terms or not relations or not all(terms):
        return ""
    at = terms.index(variable)
    if at > 1 or len(terms) - at > 2:
        return ""
    lower, upper = r"(-\infty", r"\infty)"
    for index, relation in enumerate(relations):
        variable_first = index == at
        bound = terms[index + 1] if variable_first else terms[index]
        if relation == "=":
            return rf"\{{{bound}\}}" if len(relations) == 1 else ""
        if relation.startswith(r"\ne"):
            return rf"(-\infty,{bound}) \cup ({bound},\infty)" if len(relations) == 1 else ""
        closed = relation.startswith((r"\le", r"\ge"))
        if relation.startswith(("<", r"\l")) == variable_first:
            upper = bound + ("]" if closed else ")")
        else:
            lower = ("[" if closed else "(") + bound
    return f"{lower},{upper}"


def _closing_bracket(text: str, start: int) -> int | None:
    """The position of the bracket that closes the one just before `start`."""
    depth = 1
    for at in range(start, len(text)):
        depth += {"(": 1, ")": -1}.get(text[at], 0)
        if depth == 0:
            return at
    return None
