"""How often ``optimize`` claims a gain when no prompt is better than another.

Each seed is one search on the loopback models of tests/support/prompt_world.py, whose solver is right on half the
problems under every prompt, independently. Run it from the repository: python -m tools.prompt_search_null SEEDS
"""

import contextlib
import os
import statistics
import sys
import tempfile
from importlib import import_module

TEST_PROBLEMS = range(300, 360)
MAX_CALLS = 100


def main(seeds: int) -> None:
    servers, lab, prompt_world = (import_module(f"tests.support.{name}") for name in ("servers", "lab", "prompt_world"))
    import_module("cli")  # before the folder changes
    results = []
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), servers.Server() as server:
        os.environ.update(ANTHROPIC_BASE_URL=server.url, ANTHROPIC_API_KEY="loopback")
        os.environ.pop("THINKFIRST_CONFIG", None)
        lab.Lab(server)
        world = prompt_world.World(server, TEST_PROBLEMS)
        for seed in range(seeds):
            flags = ("--seed", seed, "--max-calls", MAX_CALLS, "--db", f"{seed}.db")
            results.append(world.with_luck(seed).optimize(*flags).json)
    won = [each for each in results if each["confirmation"]]
    print(f"{seeds} searches. A new prompt won on validation in {len(won)}.")
    if won:
        scores = [[candidate["validation_score"] for candidate in each["candidates"]] for each in won]
        on_validation = statistics.mean(max(each) - each[0] for each in scores)
        on_test = statistics.mean(each["confirmation"]["difference"] for each in won)
        print(f"Its mean gain was {100 * on_validation:+.1f} points on validation and {100 * on_test:+.1f} on test.")
    print(f"Called better: {sum(each['improved'] for each in results)}.")
    print(f"Called worse: {sum(each['confirmation']['verdict'] == 'worse' for each in won)}.")


if __name__ == "__main__":
    main(int(sys.argv[1]))
