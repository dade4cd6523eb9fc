"""Time the commands on a very large database, and eval at growing sizes.

    python -m tools.scale [--traces 1000000] [--folder DIR]

The database is one real run of 1,319 made-up problems, copied under other conditions, and takes 5.5 GB at the default
size. Each time is the best of three, of the whole process. Ratios are of the median processor time in five
rounds. Linux and macOS only.
"""

import argparse
import json
import math
import os
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import termios
import time
from contextlib import closing, suppress
from pathlib import Path

from store import tables
from store.database import Database

CLI = Path(__file__).resolve().parent.parent / "cli.py"
PROBLEMS = 1319
EVAL = ("eval", "--executor", "mini", "--gen-length", "16", "--steps", "2", "--batch-size", "32")


def measure(*arguments: object, repeats: int = 1) -> tuple[float, float]:
    """The least seconds, and the peak megabytes, of a command."""
    times, peak = [], 0.0
    for _ in range(repeats):
        started = time.perf_counter()
        with tempfile.TemporaryFile() as errors:
            command = [sys.executable, str(CLI), *map(str, arguments)]
            process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=errors)
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
            errors.seek(0)
            if process.returncode:
                sys.exit(f"{' '.join(command)} failed: {errors.read().decode()}")
        times.append(time.perf_counter() - started)
        peak = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return min(times), peak


def report(what: str, *arguments: object, repeats: int = 3) -> None:
    seconds, megabytes = measure(*arguments, repeats=repeats)
    print(f"{what:<50}{seconds:8.2f} s{megabytes:8.0f} MB", flush=True)


def processor_seconds(*arguments: object) -> float:
    """The processor time of a command in a terminal of 80 by 24. ``browse`` is left once it has drawn its list."""
    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    command = [sys.executable, str(CLI), *map(str, arguments)]
    process = subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=os.environ | {"TERM": "xterm"})
    os.close(theirs)
    shown, left = b"", False
    sign_of_list = b"against" if "--run" in arguments else b"accuracy"
    with os.fdopen(ours, "r+b", buffering=0) as terminal, suppress(OSError):  # on Linux, its end is an error
        while written := terminal.read(65536):
            shown += written
            if not left and arguments[0] == "browse" and sign_of_list in shown:
                terminal.write(b"q")
                left = True
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"{' '.join(command)} failed: {shown[-2000:].decode(errors='replace')}")
    return usage.ru_utime + usage.ru_stime


def report_ratios(database: Path, run: str, rounds: int = 5) -> None:
    """The commands that open a store, in turns, against a page of ``traces``."""
    commands = [("traces", "--run", run), ("traces",), ("runs",), ("browse",), ("browse", "--run", run)]
    turns = [[processor_seconds(*command, "--db", database) for command in commands] for _ in range(rounds)]
    medians = [statistics.median(times) for times in zip(*turns, strict=True)]
    for command, seconds in zip(commands, medians, strict=True):
        print(f"{' '.join(command):<50}{seconds:8.2f} s of processor time{seconds / medians[0]:6.2f}x", flush=True)


def write_problems(path: Path, count: int) -> Path:
    rows = (
        {"question": f"Mia has {n % 50} apples and {n // 50} pens. How many apples?", "answer": n % 50}
        for n in range(count)
    )
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def multiply(database: Path, copies: int) -> None:
    """Copy run 1, with generations of its own and texts of a real length, as if other planners had made it."""

    def copy(table: str, where: str, **changes: str) -> None:
        columns = [column.name for column in tables.metadata.tables[table].c]
        values = ", ".join(changes.get(column, f'{table}."{column}"') for column in columns)
        connection.execute(f"INSERT INTO {table} SELECT {values} FROM copies, {table} WHERE {where} ORDER BY n")

    with closing(sqlite3.connect(database)) as connection:
        connection.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; CREATE TEMP TABLE copies (n)")
        connection.executemany("INSERT INTO copies VALUES (?)", [(n,) for n in range(1, copies)])
        shift, plan = f"+ n * {PROBLEMS}", "printf('%.400c', 'p')"
        texts = {"text": "printf('%.700c', 't')", "prompt": "printf('%.900c', 'q')"}
        copy("generation", "true", id=f"id {shift}", key="n || '-' || key", **texts)
        planner = "json_set(condition, '$.planner', 'planner' || n)"
        copy("run", "id = 1", id="n + 1", key="n || '-' || key", name="'run' || n", condition=planner)
        copy("selection", "run_id = 1", run_id="n + 1")
        moved = {"id": f"id {shift}", "generation_id": f"generation_id {shift}"}
        copy("trace", "run_id = 1", run_id="n + 1", plan=plan, plan_shown=plan, **moved)
        copy("call", "true", trace_id=f"trace_id {shift}", generation_id=f"generation_id {shift}")
        right = "(trace_id * 7 + n * n) % 3 > 0"
        copy("verdict", f"trace_id <= {PROBLEMS}", trace_id=f"trace_id {shift}", correct=right, score=right)
        connection.commit()
    Database.open(database, write=True).close()  # as any writer does, this leaves WAL on and the totals counted


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--traces", type=int, default=1_000_000)
    parser.add_argument("--folder", type=Path, help="where the database is written")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.folder) as name:
        folder = Path(name)
        report("--help", "--help")
        for count in (PROBLEMS, 2 * PROBLEMS, 4 * PROBLEMS):
            data = write_problems(folder / "problems.jsonl", count)
            report(
                f"eval, {count:,} problems",
                *EVAL,
                "--planner",
                "none",
                "--data",
                data,
                "--db",
                folder / f"{count}.db",
                repeats=1,
            )
        db = ("--db", folder / f"{PROBLEMS}.db")
        report(f"runs, {PROBLEMS:,} traces", "runs", *db)
        report(f"export, {PROBLEMS:,} traces", "export", "--output", os.devnull, *db, repeats=1)
        copies = math.ceil(arguments.traces / PROBLEMS)
        multiply(db[1], copies)
        print(f"{copies * PROBLEMS:,} traces in {copies} runs, {db[1].stat().st_size / 1e9:.1f} GB:")
        report("traces --run R", "traces", "--run", f"planner{copies // 2}", *db)
        report("traces", "traces", *db)
        report("stats --compare A B", "stats", "--compare", f"planner{copies - 1}", "none", *db)
        report("runs", "runs", *db)
        report_ratios(db[1], f"planner{copies // 2}")
        report("export", "export", "--output", os.devnull, *db, repeats=1)


if __name__ == "__main__":
    main()
