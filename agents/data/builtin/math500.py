"""MATH500 (Hendrycks et al. 2021, split by Lightman et al. 2023; MIT): 500 competition problems."""

from agents.data.benchmark import Benchmark, Download
from agents.data.rows import read_questions

_SHA256 = "35dc41080a3680858b27fa7e0533d2d547825316fc5dafe5d316f4ccc5a06132"
_TEST = Download(
    # The file is in Git LFS, for which the usual `raw.` host returns only a pointer.
    "https://media.githubusercontent.com/media/openai/prm800k/7ecc794703b2877f63226f2477a49b34f9b25163"
    "/prm800k/math_splits/test.jsonl",
    _SHA256,
    fallback=Download(
        "https://huggingface.co/datasets/HuggingFaceH4/MATH-500/resolve/6e4ed1a2a79af7d8630a6b768ec859cb5af4d3be"
        "/test.jsonl",
        _SHA256,
    ),
)

BENCHMARK = Benchmark("math500", "math", read_questions, (_TEST,))
