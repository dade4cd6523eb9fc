"""HumanEval (Chen et al. 2021, OpenAI; MIT): 164 Python functions to complete."""

from agents.data.benchmark import Benchmark, Download
from agents.data.rows import read_tasks

_TEST = Download(
    "https://raw.githubusercontent.com/openai/human-eval/6d43fb980f9fee3c892a914eda09951f772ad10d"
    "/data/HumanEval.jsonl.gz",
    "b796127e635a67f93fb35c04f4cb03cf06f38c8072ee7cee8833d7bee06979ef",
)

BENCHMARK = Benchmark("humaneval", "code", read_tasks, (_TEST,))
