"""Time `solve` on `mini` as a whole process, beside `python -c "import torch"`.

    python -m tools.startup [--rounds 9]

Each round runs three processes in turn: the bare import, a first `solve` into a new database, and the same command
again, which finds its result stored. A ratio is taken within each round, and the median and the range are given. One
round before them is not counted, as it fills the caches of Python and of the file system.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PROBLEM = "Mia has 12 apples. She buys 7 more and gives away 4. How many apples does she have now?"


def seconds(*arguments: str) -> tuple[float, float]:
    """The seconds that Python takes with these arguments: by the clock, and of processor time."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    started, used = time.perf_counter(), os.times()
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True, cwd=ROOT, env=environment)
    return time.perf_counter() - started, sum(os.times()[2:4]) - sum(used[2:4])


def one_round() -> list[tuple[float, float]]:
    with tempfile.TemporaryDirectory() as folder:
        solve = ("-m", "cli", "solve", PROBLEM, "--executor", "mini", "--db", f"{folder}/runs.db")
        return [seconds("-c", "import torch"), seconds(*solve), seconds(*solve)]


def spread(values: list[float], unit: str) -> str:
    return f"{statistics.median(values):.2f}{unit} ({min(values):.2f} to {max(values):.2f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=9)
    rounds = [one_round() for _ in range(max(1, parser.parse_args().rounds) + 1)][1:]
    print(f"{'':<14}{'clock':<26}{'ratio by the clock':<26}ratio of processor time")
    for index, name in enumerate(("import torch", "first solve", "stored solve")):
        clock = spread([each[index][0] for each in rounds], " s")
        by_clock = spread([each[index][0] / each[0][0] for each in rounds], "x")
        by_processor = spread([each[index][1] / each[0][1] for each in rounds], "x")
        print(f"{name:<14}{clock:<26}{by_clock:<26}{by_processor}")


if __name__ == "__main__":
    main()
