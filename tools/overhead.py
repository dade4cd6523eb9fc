"""Time a whole `eval` process, with its plans stored, beside `model.generate` alone on the same prompts.

    python -m tools.overhead [--limit 32] [--dtype bfloat16] [--cache none]

The executor has random weights in LLaDA-8B's proportions at 1/16 of its width, and the default decoding. The time of
`eval` includes starting Python, its imports, loading the weights, grading and storing.
"""

import argparse
import json
import sqlite3
import tempfile
import time
from contextlib import closing
from pathlib import Path

from executor import Decoding, load
from tools.random_checkpoint import write_checkpoint
from tools.scale import measure

BATCH_SIZE = 16


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--limit", type=int, default=32)
    parser.add_argument("--dtype", default="bfloat16")
    parser.add_argument("--cache", default="none")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, db = Path(name, "model"), Path(name, "overhead.db")
        folder.mkdir()
        write_checkpoint(folder, narrower=16)
        plans = ("--benchmark", "mini-math", "--planner", "mini-ar", "--template", "mini")
        shared = (*plans, "--limit", arguments.limit, "--dtype", arguments.dtype, "--db", db)
        measure("plans", "generate", *shared)
        whole, _ = measure(
            "eval", *shared, "--executor", folder, "--cache", arguments.cache, "--batch-size", BATCH_SIZE
        )
        with closing(sqlite3.connect(db)) as connection:
            solved = connection.execute(
                "SELECT prompt, details, generation.id FROM trace JOIN generation ON generation.id = generation_id"
            ).fetchall()
            (calls,) = connection.execute("SELECT count(*) FROM generation").fetchone()
        assert calls == 2 * len(solved) == 2 * min(row[2] for row in solved) - 2, "eval did not use the stored plans"
        model = load(folder, dtype=arguments.dtype)
        prompts = [model.tokenizer.encode(row[0], add_special_tokens=False) for row in solved]
        started = time.perf_counter()
        completions = model.generate(prompts, Decoding(cache=arguments.cache), batch_size=BATCH_SIZE)
        alone = time.perf_counter() - started
    work = sum(json.loads(row[1])["flops"] for row in solved) / sum(each.flops for each in completions)
    print(
        f"{model.placement.card}; {len(prompts)} prompts of {min(map(len, prompts))} to {max(map(len, prompts))} tokens"
    )
    print(f"eval {whole:.1f} s, model.generate {alone:.1f} s: {whole / alone - 1:+.1%}, for {work:.3f} times the FLOPs")


if __name__ == "__main__":
    main()
