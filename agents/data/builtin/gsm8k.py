"""GSM8K (Cobbe et al. 2021, OpenAI; MIT): 1,319 grade-school word problems."""

from agents.data.benchmark import Benchmark, Download
from agents.data.rows import read_questions

_TEST = Download(
    "https://raw.githubusercontent.com/openai/grade-school-math/3101c7d5072418e28b9008a6636bde82a006892c"
    "/grade_school_math/data/test.jsonl",
    "3730d312f6e3440559ace48831e51066acaca737f6eabec99bccb9e4b3c39d14",
)

BENCHMARK = Benchmark("gsm8k", "numeric", read_questions, (_TEST,))
