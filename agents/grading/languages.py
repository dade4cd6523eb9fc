"""The words that graders look for, in MGSM's eleven languages (Shi et al. 2022, arXiv:2210.03057).

Each is a pattern, to be matched in any letter case.
"""

from typing import NamedTuple


class _Language(NamedTuple):
    answer: str  # the noun, before a colon
    answer_is: str  # what may follow the noun in place of a colon
    question: str
    either: str
    both: str


_LANGUAGES = (
    _Language("answer", r"is\b|[-–—](?=[ ])", "question|problem|exercise|instruction|task|q", "or", "and"),
    _Language("respuesta(?:[ ](?:final|correcta))?", r"(?:es|sería)\b", "pregunta|problema", "o|u", "y"),
    _Language("réponse(?:[ ](?:finale|correcte))?", r"est\b(?:[ ]donc)?", "problème", "ou", "et"),
    _Language("(?:end)?antwort|endergebnis", r"(?:ist|lautet)\b(?:[ ]also)?", "frage|aufgabe", "oder", "und"),
    _Language("ответ", r"[-–—](?=[ ])|—|равен\b|будет\b", "вопрос|задача", "или|либо", "и"),
    _Language("jibu(?:[ ]la[ ]mwisho|[ ]sahihi)?", r"ni\b", "swali", "au|ama", "na"),
)
# In these scripts, spaces or `\b` do not show where a word ends.
_UNSPACED = (
    _Language("答案|答", "就?是|[为為]", "问题|問題|题目|问", "或者?|还是", "和|与"),
    _Language("答え|[回解]答|正解", "は、?", "質問|問", "または|もしくは|あるいは|か", "と"),
    _Language("(?:คำ)?ตอบ(?:สุดท้าย)?", r"คือ|(?=\d)", "คำถาม|โจทย์", "หรือ", "และ"),
    _Language("উত্তর(?:টি)?", r"হলো?|হচ্ছে|হবে|(?=\d)", "প্রশ্ন", "অথবা|কিংবা|বা", "এবং"),
    _Language("సమాధానం|సమాధానము|జవాబు", r"(?=-?\d)", "ప్రశ్న", "లేదా", "మరియు"),
)


def _any_of(field: str) -> str:
    spaced, unspaced = ("|".join(getattr(each, field) for each in group) for group in (_LANGUAGES, _UNSPACED))
    return rf"(?:(?<![^\W_])(?:{spaced})(?![^\W\d_])|{unspaced})"


ANSWER = _any_of("answer")
QUESTION = _any_of("question")
OR = _any_of("either")
AND = _any_of("both")
ANSWER_IS = "|".join(
    rf"""{boundary}(?:{each.answer})[*_"]*[ ]?(?:{each.answer_is})"""
    for boundary, group in ((r"(?<![^\W_])", _LANGUAGES), ("", _UNSPACED))
    for each in group
)

# The words that multiply the number before them. Those for a thousand also begin the names of metric units.
SCALES = {
    10: "十",
    10**2: r"hundred\b|百(?!分)",
    10**3: r"(?:thousand|tausend|mille|mil|тыс\w*)\b|千(?![克米瓦卡焦帕升])|พัน|হাজার|వేలు?",
    10**4: "[万萬]|หมื่น",
    10**5: r"lakhs?\b|แสน|লাখ|লক্ষ|లక్ష(?:లు?)?",
    10**6: r"(?:million(?:s|en)?|mill[oó]n(?:es)?|mio|milioni|млн|миллион\w*)\b|ล้าน|మిలియన్(?:లు)?|মিলিয়ন",
    10**7: r"crores?\b|কোটি|కోటి|కోట్లు?",
    10**8: "[亿億]",
    10**9: r"(?:billions?|bn|milliard(?:s|en?)?|млрд|миллиард\w*)\b",
    10**12: r"trillions?\b",
}
