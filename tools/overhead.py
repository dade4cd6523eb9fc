"""Time a whole `eval` process, with its plans stored, beside `model.generate` alone on the same prompts.

    python -m tools.overhead [--limit 32] [--dtype bfloat16] [--cache dual] [--repeats 3]

The executor has random weights in LLaDA-8B's proportions at 1/16 of its width, and the default decoding. The time of
`eval` includes starting Python, its imports, loading the weights, grading and storing. A machine's speed can drift by
more than the difference, so the two run at once on one core (Linux only) and their processor times are compared. That
would miss time spent waiting, so `eval` also runs alone, by the clock.
"""

import argparse
import json
import os
import shutil
import sqlite3
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import torch

from executor import Decoding, load
from tools.random_checkpoint import write_checkpoint
from tools.scale import measure

BATCH_SIZE = 16


def completions_in(db: Path) -> tuple[list[str], int, float]:
    """The prompts, and the FLOPs and seconds that their denoising took."""
    with closing(sqlite3.connect(db)) as connection:
        rows = connection.execute("SELECT id, prompt, details, latency_s FROM generation WHERE role = 'completion'")
        ids, prompts, details, seconds = zip(*rows, strict=True)
        (calls,) = connection.execute("SELECT count(*) FROM generation").fetchone()
    assert calls == 2 * len(prompts) == 2 * min(ids) - 2, "eval did not use the stored plans"
    return list(prompts), sum(json.loads(each)["flops"] for each in details), sum(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--limit", type=int, default=32)
    parser.add_argument("--dtype", default="bfloat16")
    parser.add_argument("--cache", default="dual")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as name:
        folder, planned = Path(name, "model"), Path(name, "planned.db")
        folder.mkdir()
        write_checkpoint(folder, narrower=16)
        model = load(folder, dtype=arguments.dtype)
        assert model.tokenizer is not None
        shared = ["--benchmark", "mini-math", "--planner", "mini-ar", "--template", "mini"]
        shared += ["--limit", str(arguments.limit), "--dtype", arguments.dtype]
        measure("plans", "generate", *shared, "--db", planned)
        command = ["eval", *shared, "--executor", folder, "--cache", arguments.cache, "--batch-size", BATCH_SIZE]
        db = Path(shutil.copy(planned, Path(name, "alone.db")))
        whole, _ = measure(*command, "--db", db)
        texts, flops, denoising = completions_in(db)
        print(f"eval alone: {whole:.1f} s, {whole - denoising:.1f} s of it outside the loop", flush=True)
        prompts = [model.tokenizer.encode(text, add_special_tokens=False) for text in texts]
        total_eval = total_generate = 0.0
        for turn in range(arguments.repeats):
            db = Path(shutil.copy(planned, Path(name, f"{turn}.db")))
            before = os.times()
            with ThreadPoolExecutor(1) as beside:
                evaluating = beside.submit(measure, *command, "--db", db)
                completions = model.generate(prompts, Decoding(cache=arguments.cache), batch_size=BATCH_SIZE)
                evaluating.result()
            user, system, child_user, child_system, _ = (
                now - then for now, then in zip(os.times(), before, strict=True)
            )
            of_eval, of_generate = child_user + child_system, user + system
            work = flops / sum(each.flops for each in completions)
            print(f"eval {of_eval:.1f} s; model.generate {of_generate:.1f} s; FLOPs {work:.3f} to 1", flush=True)
            total_eval, total_generate = total_eval + of_eval, total_generate + of_generate
    lengths = sorted(map(len, prompts))
    print(f"{model.placement.card}; {len(prompts)} prompts of {lengths[0]} to {lengths[-1]} tokens")
    print(f"eval against model.generate: {total_eval / total_generate - 1:+.1%}")


if __name__ == "__main__":
    main()
