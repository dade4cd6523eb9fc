"""AIME 2024 (problems by the MAA, which publishes no data file and states no licence): 30 problems."""

from agents.data.benchmark import Benchmark, Download
from agents.data.rows import read_questions

_TEST = Download(
    "https://raw.githubusercontent.com/QwenLM/Qwen2.5-Math/a45202bd16f1ec06f433442dc1152d0074773465"
    "/evaluation/data/aime24/test.jsonl",
    "af2b8bd2aa911b6333ad0df32f3ca05c7ae8ed10f1731f4372c8ae26990bf7ac",
)

BENCHMARK = Benchmark("aime24", "numeric", read_questions, (_TEST,))
