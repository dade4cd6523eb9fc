"""ARC-Challenge (Clark et al. 2018, AI2; CC BY-SA 4.0): 1,172 science questions with three to five options."""

from agents.data.benchmark import Benchmark, Download
from agents.data.choices import read_choices

_TEST = Download(
    "https://huggingface.co/datasets/allenai/ai2_arc/resolve/210d026faf9955653af8916fad021475a3f00453"
    "/ARC-Challenge/test-00000-of-00001.parquet",
    "62f03257e737aed263f55c6abf87c7bb0028a44a6bdd2a26eb1279eb42c1d1e9",
    fallback=Download(  # a third party's copy of the same rows, in AI2's older layout
        "https://raw.githubusercontent.com/felixbinder/introspection_self_prediction"
        "/421fa65667aeb7954efea66d032e6ca94beefb37/other_evals/counterfactuals/datasets/arc_challenge"
        "/ARC-Challenge-Test.jsonl",
        "9fa8ffb3e3a1f88cb302d53dd95aae81e39209ad9bcf974376b319d8fd35717c",
    ),
)

BENCHMARK = Benchmark("arc-challenge", "choice", read_choices, (_TEST,))
