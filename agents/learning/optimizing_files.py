"""What ``optimize`` reads and writes: three splits that share no problem, and a template file."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from agents.data import BENCHMARKS
from agents.data.benchmark import file_beside
from agents.experiments.files import read_toml
from agents.experiments.pending import Selection, load_selection
from agents.experiments.spec import Data
from agents.grading import needs_gold
from agents.graph.templates import escaped, load_template
from store import InputError
from store.location import user_path
from store.splits import Split


@dataclass(frozen=True, slots=True)
class Splits:
    train: Selection
    validation: Selection
    test: Selection


def load_splits(benchmark: str | None, data: Data, test_file: str | None, validation_limit: int) -> Splits:
    """Load the three splits. A problem that is in two of them stays only in the later one."""
    if data.split:
        raise InputError("optimize uses all three splits. Leave out --split.")
    if benchmark and not BENCHMARKS[benchmark].has_train_split:
        raise InputError(f"{benchmark} has only a test split, and optimize needs train problems to search on.")
    test_data = _test_data(benchmark, data, test_file)
    try:
        test = _select(benchmark, test_data, set())
    except InputError as error:
        if benchmark and data.data and test_data.data == data.data:
            raise InputError(f"{error} Give the test problems with --test-data.") from None
        raise
    held_out = {problem.key for problem in test.dataset.problems}
    limit = min(data.limit or validation_limit, validation_limit)
    validation = _select(benchmark, data.updated(Data(split="validation", limit=limit)), held_out)
    held_out |= {problem.key for problem in validation.dataset.problems}
    train = _select(benchmark, data.updated(Data(split="train")), held_out)
    return Splits(train, validation, test)


def _test_data(benchmark: str | None, data: Data, test_file: str | None) -> Data:
    """The test problems are in their own file, in the publisher's file beside a local copy, or in the data itself."""
    if test_file is None and benchmark and isinstance(data.data, str):
        published = [file_beside(user_path(data.data), each) for each in BENCHMARKS[benchmark].downloads]
        if len(published) == 1 and published[0]:
            test_file = str(published[0])
    split: Split | None = None if test_file else "test"
    return data.updated(Data(data=test_file, split=split))


def _select(benchmark: str | None, data: Data, held_out: set[str]) -> Selection:
    selection = load_selection(benchmark, data)
    dataset = selection.dataset
    if needs_gold(dataset.grader) and any(problem.gold is None for problem in dataset.problems):
        raise InputError(f"{dataset.source} has no golds, so no prompt can be scored on it. Give --gold-column.")
    problems = [problem for problem in selection.problems if problem.key not in held_out]
    if not problems:
        raise InputError(
            f"Every {data.split} problem of {dataset.source} is also a test problem. Give --data the train problems "
            "and --test-data the test problems, or mark them in a column 'split'."
        )
    return replace(selection, problems=problems)


def template_keys(name: str | None, encoding: str | None) -> dict[str, Any]:
    """The keys that ``--template`` sets. The output repeats them, as it takes that template's place."""
    if name is None:
        return {}
    if name.endswith(".toml"):
        return read_toml(Path(name), encoding)
    return {key: value for key, value in asdict(load_template(name)).items() if key != "name"}


def template_file(keys: dict[str, Any], plan_system: str) -> bytes:
    """A template that sets these keys, and gives the planner exactly this text."""
    texts = {**keys, "plan_system": escaped(plan_system)}
    formats = texts.pop("formats", {})
    lines = [f"{key} = {_toml_text(text)}" for key, text in texts.items()]
    if formats:
        lines += ["", "[formats]", *(f'"{_toml_line(name)}" = {_toml_text(text)}' for name, text in formats.items())]
    return "\n".join([*lines, ""]).encode()


def _toml_text(text: str) -> str:
    """A multi-line string, which keeps a prompt readable."""
    return '"""\n' + "\n".join(map(_toml_line, text.split("\n"))) + '"""'


def _toml_line(line: str) -> str:
    """TOML takes JSON's escapes, and needs one more."""
    return json.dumps(line, ensure_ascii=False)[1:-1].replace("\x7f", "\\u007f")
