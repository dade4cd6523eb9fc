"""The `*_generations.json` files of d1 (Zhao et al. 2025, github.com/dllm-reasoning/d1)."""

import re
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from agents.data import BENCHMARKS
from agents.data.tables import cell_text
from agents.data.tables.reading import read_bytes
from agents.grading.answers import spoken_text
from agents.grading.verdict import Submission
from agents.importers.json_files import checked, parse_document
from agents.importers.samples import ForeignRun, ForeignTrace, ImportOptions, find_built_in, named_grader
from store import InputError
from store.keys import problem_key

_WHAT = "a d1 generations file"
_TASKS = {"gsm8k": "gsm8k", "math": "math500", "math500": "math500", "countdown": "countdown", "sudoku": "sudoku"}
_LLADA = "GSAI-ML/LLaDA-8B-Instruct"
# d1 reads no minus sign, and writes null for these two golds of GSM8K's test set (Cobbe et al. 2021, rows 489 and
# 1113). With them the default grader can judge both problems; the d1 grader never matches them, as published.
_NEGATIVE_GOLDS = {"d8a0bc10a5b8a9ec4f508b2f09e0b554": "-10", "24110f13688c2232fc182a6d44c989f5": "-3"}


class _D1Generation(BaseModel):
    question: str
    generations: str
    ground_truth: Any


class _D1File(BaseModel):
    generations: list[_D1Generation]
    model_path: str | None = None
    checkpoint_path: str | None = None
    gen_length: int | None = None
    diffusion_steps: int | None = None
    block_length: int | None = None


def read(path: Path, options: ImportOptions) -> list[ForeignRun]:
    """Read one shard. Its texts stay as they are, special tokens included, since d1's scorer reads those."""
    file = checked(_D1File, parse_document(read_bytes(path), path, _WHAT, options.encoding), str(path), _WHAT)
    if not file.generations:
        raise InputError(f"{path} holds no generations. Leave it out.")
    task = _task(path, file.generations[0])
    asked = find_built_in(options.benchmark)
    if task and asked and asked.name in _TASKS.values() and asked.name != task:
        raise InputError(f"{path} holds {task} problems, not {options.benchmark}. Leave out --benchmark, or the file.")
    benchmark = options.benchmark or task
    grader = named_grader(options) or (BENCHMARKS[task].grader if task else None)
    if benchmark is None or grader is None:
        raise InputError(
            f"Neither the name nor the content of {path} says which task it is. Give a built-in --benchmark, or a "
            "name of your own and a --grader."
        )
    ended = [spoken_text(Submission(item.generations, "", "", {}, ended=False))[1] for item in file.generations]
    samples = []
    for at, (item, has_end) in enumerate(zip(file.generations, ended, strict=True)):
        stop_reason = None
        if any(ended):  # a file with no end token at all was decoded without them, and does not say
            stop_reason = "end" if has_end else "length"
        call = {"stop_reason": stop_reason}
        text = item.question.strip()
        where = f"{path}, generation {at + 1}"
        if not text:
            raise InputError(f"{where} has no question to pair it by. Fill it in, or remove it.")
        samples.append(ForeignTrace(where, text=text, gold=_gold(item), completion=item.generations, call=call))
    executor = _executor(file)
    lengths = {"gen_length": file.gen_length, "steps": file.diffusion_steps, "block_length": file.block_length}
    condition = {"planner": "none", **executor, **lengths, "template": "d1"}
    provenance = {"paper_models": {"executor": "llada-8b-instruct"}} if executor.get("executor") == "llada" else {}
    return [ForeignRun(str(path), benchmark, condition, samples, grader, provenance=provenance)]


def _task(path: Path, first: _D1Generation) -> str | None:
    if isinstance(first.ground_truth, list):
        return "countdown"
    if "Sudoku puzzle" in first.question and re.fullmatch(r"\d{16}", str(first.ground_truth)):
        return "sudoku"
    return _TASKS.get(path.name.lower().partition("_")[0])


def _gold(item: _D1Generation) -> str | None:
    """The gold, written as our own benchmarks write it."""
    match item.ground_truth:
        case [list(), target]:  # Countdown's numbers are in the question
            return cell_text(target)
        case None:
            return _NEGATIVE_GOLDS.get(problem_key(item.question))
    return cell_text(item.ground_truth) or None


def _executor(file: _D1File) -> dict[str, Any]:
    """d1 records a folder, which differs between the machines of one run. Its last part names the model."""
    if not file.model_path:
        return {}
    folder = _last_part(file.model_path)
    name, model = ("llada", _LLADA) if folder.lower() == _last_part(_LLADA).lower() else (folder, file.model_path)
    if file.checkpoint_path:
        name, model = f"{name}+{_last_part(file.checkpoint_path)}", f"{model}+{file.checkpoint_path}"
    return {"executor": name, "executor_model": {"model": model}}


def _last_part(folder: str) -> str:
    return re.split(r"[/\\]", folder.rstrip("/\\"))[-1]
