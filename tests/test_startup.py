"""What a `solve` on the bundled models leaves unloaded."""

from pathlib import Path

from tests.support.commands import imported_by

PROBLEM = "Mia has 12 apples. She buys 7 more and gives away 4. How many apples does she have now?"
NEVER = {"statsmodels", "pandas", "alembic", "anthropic", "openai"}
ONLY_TO_RUN = {"torch", "numpy", "langgraph", "langsmith", "tokenizers", "transformers", "huggingface_hub"}
ONLY_TO_RUN |= {"scipy", "sympy"}  # transformers imports these


def test_a_stored_solve_loads_no_model_library_and_no_graph():
    solve = ("solve", PROBLEM, "--executor", "mini", "--device", "cpu", "--db", str(Path("runs.db").resolve()))
    first = imported_by(*solve)
    assert "torch" in first and not first & NEVER
    assert not imported_by(*solve) & (NEVER | ONLY_TO_RUN)
