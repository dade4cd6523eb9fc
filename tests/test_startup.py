"""What a `solve` on the bundled models leaves unloaded, and that the lighter path gives the same texts."""

import asyncio
import shutil
from pathlib import Path

import pytest

from agents.benchmarks.mini_math import test_problems as mini_problems
from agents.models.catalog import Catalog, Machine
from agents.models.protocol import Prompt, Request, Sampling, Segment
from tests.support.commands import ROOT, imported_by

PROBLEM = "Mia has 12 apples. She buys 7 more and gives away 4. How many apples does she have now?"
NEVER = {"transformers", "huggingface_hub", "scipy", "sympy", "statsmodels", "pandas", "alembic", "anthropic", "openai"}
ONLY_TO_RUN = {"torch", "numpy", "langgraph", "langsmith", "tokenizers"}


def test_a_first_solve_needs_no_transformers_and_a_stored_one_no_torch_or_graph():
    solve = ("solve", PROBLEM, "--executor", "mini", "--device", "cpu", "--db", str(Path("runs.db").resolve()))
    first = imported_by(*solve)
    assert "torch" in first and not first & NEVER
    assert not imported_by(*solve) & (NEVER | ONLY_TO_RUN)


@pytest.mark.parametrize("temperature", [0.0, 1.5])
def test_the_bundled_planner_writes_what_transformers_writes_with_its_weights(temperature):
    copy = Path(shutil.copytree(ROOT / "agents/models/bundled/mini-ar", "copy")).resolve()
    prompts = [Prompt((Segment("", f"Solve: {each.text}\n\nHybrid plan:"),)) for each in mini_problems(12)]
    requests = [Request(prompt, Sampling(32, temperature), seed) for seed, prompt in enumerate(prompts)]

    async def written(name):
        catalog = Catalog(Machine(device="cpu", batch_size=5))
        try:
            replies = await asyncio.gather(*map(catalog.model(name).generate, requests))
        finally:
            await catalog.aclose()
        return [(each.prompt, each.text, each.output_tokens, each.details["flops"]) for each in replies]

    ours = asyncio.run(written("mini-ar"))
    assert ours == asyncio.run(written(f"hf:{copy}")) and len({text for _, text, _, _ in ours}) == 12
