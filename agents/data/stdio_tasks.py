"""Reading a user's programming problems whose tests are pairs of an input and its output."""

import json
from collections.abc import Iterator
from typing import Any

from agents.data.problems import Columns
from agents.data.rows import problem_column, problem_text, rows_with_ids
from agents.data.tables import DataTable, Row, cell_text, find_column
from agents.data.tables.table import Names, cell_value, describe_columns
from store import InputError
from store.records import Problem

_TESTS_NAMES: Names = (("tests", "test", "test_cases", "input_output"),)
_INPUT_NAMES = ("input", "stdin")
_OUTPUT_NAMES = ("output", "expected_output", "stdout", "expected")
_LAYOUT = 'a list such as [{"input": "1 2", "output": "3"}]'


def with_starter_code(statement: str, starter_code: str) -> str:
    """A problem's text, followed by the code that its solution must start from, if there is any."""
    return f"{statement}\n\nStarter code:\n```python\n{starter_code}\n```" if starter_code else statement


def read_stdio_tasks(table: DataTable, columns: Columns) -> list[Problem]:
    """Read problems, with their tests in the field `test`.

    A row has either a list of tests, or one test in two columns. Rows with the same problem then add to its tests.
    """
    text_column = problem_column(table, columns)
    starter = find_column(table, ("starter_code",))
    entry_point = find_column(table, ("entry_point", "function_name"))
    tests = find_column(table, _TESTS_NAMES)
    inputs = find_column(table, (_INPUT_NAMES,))
    outputs = find_column(table, (_OUTPUT_NAMES,), columns.gold, flag="--gold-column")
    if tests is None and (inputs in (None, text_column) or outputs is None):
        raise InputError(
            f"{table.path} has no tests for the stdio grader. {describe_columns(table)} Beside the problems, give "
            f"the columns 'input' and 'output', or a column 'tests' with {_LAYOUT}."
        )
    used = (tests,) if tests else (inputs, outputs)
    problems: dict[str, Problem] = {}
    repeats = []
    for row, label, fields in rows_with_ids(table, columns, text_column, starter, entry_point, *used):
        text = with_starter_code(problem_text(table, row, text_column), row.text(starter))
        if function := row.text(entry_point):
            fields["entry_point"] = function
        pairs = _listed_pairs(table, row, tests) if tests else [(row.get(inputs), row.get(outputs))]
        fields["test"] = [_test(*pair, is_call=bool(function), where=table.where(row)) for pair in pairs]
        problem = Problem(label, text, None, fields, table.where(row))
        first = problems.setdefault(problem.key, problem)
        if first is problem:
            continue
        if tests:
            repeats.append(problem)  # for the check that every dataset gets
        else:
            first.fields["test"].extend(fields["test"])
    return [*problems.values(), *repeats]


def _listed_pairs(table: DataTable, row: Row, column: str) -> Iterator[tuple[Any, Any]]:
    tests = cell_value(row.get(column))
    fault = InputError(f"{table.where(row)}: {column!r} must hold {_LAYOUT}.")
    if not isinstance(tests, list) or not tests:
        raise fault
    for test in tests:
        inputs = [test[name] for name in _INPUT_NAMES if isinstance(test, dict) and name in test]
        outputs = [test[name] for name in _OUTPUT_NAMES if isinstance(test, dict) and name in test]
        if len(inputs) != 1 or len(outputs) != 1:
            raise fault
        yield inputs[0], outputs[0]


def _test(given: object, expected: object, *, is_call: bool, where: str) -> dict[str, str]:
    """One test as the grader takes it. For a call, the input has a JSON argument on each line."""
    if not is_call:
        if isinstance(given, list | dict) or isinstance(expected, list | dict):
            raise InputError(f"{where}: a test's input or output is a list or an object. Write each as one text.")
        if expected is None:
            raise InputError(f"{where} has no expected output. Fill it in, or remove the row.")
        text = given.replace("\r\n", "\n") if isinstance(given, str) else cell_text(given)
        # Cells lose their last line end, and a program that cuts one off would lose a character instead.
        return {"input": text if text.endswith("\n") else f"{text}\n", "output": cell_text(expected)}
    arguments = "\n".join(map(json.dumps, given)) if isinstance(given, list) else cell_text(given)
    result = expected if isinstance(expected, str) else json.dumps(expected)
    for value in [*filter(str.strip, arguments.split("\n")), result]:
        try:
            json.loads(value)
        except (ValueError, RecursionError):
            raise InputError(
                f"{where}: {value!r:.40} is not JSON. A function's arguments, one on each line, and its result must "
                "be, so put text in double quotes."
            ) from None
    return {"input": arguments, "output": result}
