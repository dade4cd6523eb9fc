"""The words that graders look for, in MGSM's eleven languages (Shi et al. 2022, arXiv:2210.03057).

Each is a pattern, to be matched in any letter case.
"""

from typing import NamedTuple


class _Language(NamedTuple):
    answer: str  # the noun, before a colon
    result: str  # a noun that a step's value may have too
    answer_is: str  # what may follow either noun in place of a colon
    question: str
    either: str
    both: str
    negation: str


_LANGUAGES = (
    _Language(
        r"(?:final(?=a))?answer(?:[ ]to[ ](?:the|this|your)[ ](?:question|problem)|[ ]\(final\))?|(?-i:Ans|ANS)\b",
        "result|solution",
        r"(?:,?[ ]?(?:then|therefore),?[ ])?(?:is|equals|comes[ ](?:out[ ])?to)\b|[-–—](?=[ ])|(?<=ans)\.",
        "question|problem|exercise|instruction|task|q",
        r"or|vs\.?|versus",
        "and",
        "not",
    ),
    _Language(
        "respuesta(?:[ ](?:final|correcta|a[ ]la[ ]pregunta))?",
        "(?:resultado|solución)(?:[ ]final)?",
        r"(?:es|sería)\b",
        "pregunta|problema|ejercicio",
        "o|u",
        "y",
        "no[ ]es",
    ),
    _Language(
        "r[ée]ponse(?:[ ](?:finale|correcte|à[ ]la[ ]question))?",
        "r[ée]sultat(?:[ ]final)?|solution",
        r"est\b(?:[ ]donc)?",
        "problème|exercice",
        "ou",
        "et",
        "pas",
    ),
    _Language(
        "(?:end)?antwort(?:[ ]auf[ ]die[ ]frage)?|endergebnis",
        "ergebnis|resultat|lösung",
        r"(?:ist|lautet|beträgt)\b(?:[ ]also)?",
        "frage|aufgabe",
        r"oder|bzw\.?",
        "und",
        "nicht",
    ),
    _Language(
        "ответ(?:ом)?",
        "результат|итого?|решение",
        r"[-–—](?=[ ])|—|(?:равен|будет|является|составляет)\b|(?=\d)",
        "вопрос|задача|задание",
        "или|либо",
        "и",
        "не",
    ),
    _Language("(?:jibu|jawabu)(?:[ ]la[ ]mwisho|[ ]sahihi)?", "matokeo", r"ni\b", "swali", "au|ama", "na", "siy?o"),
)
# In these scripts, spaces or `\b` do not show where a word ends.
_UNSPACED = (
    _Language(
        "答案|答",
        "[结結]果|故(?=[选選])",
        "(?:就|应该?|應該?)?(?:[是为為选選]|等[于於])",
        "问题|問題|题目|问",
        "或者?|还是",
        "和|与",
        "不是",
    ),
    _Language(
        "答え|こたえ|[回解]答|正解",
        "結果",
        r"は、?|(?<=[ ])(?=\d)",
        "質問|問",
        "または|もしくは|あるいは|か",
        "と",
        "ではな",
    ),
    _Language("(?:คำ)?ตอบ(?:สุดท้าย)?", "ผลลัพธ์", r"(?:ก็|จึง)?(?:คือ|เป็น)|เท่ากับ|(?=\d)", "คำถาม|โจทย์", "หรือ", "และ", "ไม่ใช่"),
    _Language("উত্তর(?:টি)?", "ফলাফল", r"হলো?|হচ্ছে|হবে|ঃ|(?=\d)", "প্রশ্ন", "অথবা|কিংবা|বা", "এবং", "নয়"),
    _Language("సమాధానం|సమాధానము|జవాబు", "ఫలితం", r"(?=-?\d)", "ప్రశ్న", "లేదా", "మరియు", "కాదు"),
)


def _any_of(field: str) -> str:
    spaced, unspaced = ("|".join(getattr(each, field) for each in group) for group in (_LANGUAGES, _UNSPACED))
    return rf"(?:(?<![^\W_])(?:{spaced})(?![^\W\d_])|{unspaced})"


def _with_verb(noun: str) -> str:
    return "|".join(
        rf"""{boundary}(?:{getattr(each, noun)})[*_"]*[ ]?(?:{each.answer_is})"""
        for boundary, group in ((r"(?<![^\W_])", _LANGUAGES), ("", _UNSPACED))
        for each in group
    )


ANSWER, ANSWER_IS = _any_of("answer"), _with_verb("answer")
RESULT, RESULT_IS = _any_of("result"), _with_verb("result")
QUESTION = _any_of("question")
OR = _any_of("either")
AND = _any_of("both")
NOT = _any_of("negation")
MINUS = r"(?:\b(?:negative|minus|menos|moins|минус|hasi) |[负負]|マイナス|(?:ติด)?ลบ)"

# The words that multiply the number before them. Those for a thousand also begin the names of metric units.
SCALES = {
    10: "十",
    12: r"dozens?\b",
    10**2: r"hundred\b|百(?!分)",
    10**3: r"(?:thousand|tausend|tsd|mille|mil|elfu|тыс\w*)\b|千(?![克米瓦卡焦帕升])|พัน|হাজার|వేలు?",
    10**4: "[万萬]|หมื่น",
    10**5: r"lakhs?\b|แสน|লাখ|লক্ষ|లక్ష(?:లు?)?",
    10**6: r"(?:million(?:s|en)?|mill[oó]n(?:es)?|mio|milioni|млн|миллион\w*)\b|ล้าน|మిలియన్(?:లు)?|মিলিয়ন",
    10**7: r"crores?\b|কোটি|కోటి|కోట్లు?",
    10**8: "[亿億]",
    10**9: r"(?:billions?|bn|milliard(?:s|en?)?|mrd|млрд|миллиард\w*)\b",
    10**12: r"trillions?\b",
}
