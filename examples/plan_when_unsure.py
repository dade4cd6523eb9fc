"""A graph as an async function: solve with no plan, and plan only if that solution is not confident.

thinkfirst eval --benchmark mini-math-hard --executor mini --limit 20 --graph examples/plan_when_unsure.py:solve
"""

import agents


async def solve(problem: str, tools: agents.Tools) -> agents.Solution:
    bare = await tools.execute()
    if bare.confidence is not None and bare.confidence >= 0.99:
        return bare
    return await tools.execute(await tools.plan())
