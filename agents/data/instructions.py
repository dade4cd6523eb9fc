"""What the executor is asked to do. The reply layout is that of d1 (Zhao et al. 2025); the words are ours."""


def with_layout(task: str, answer: str = r"\boxed{...}") -> str:
    """`task`, followed by the reply layout with `answer` shown in the answer's place."""
    return (
        f"{task}\nLay out your reply like this:\n<reasoning>\nYour steps\n</reasoning>\n<answer>\n{answer}\n</answer>"
    )


# One wording for every grader of a boxed value, so that changing among them generates nothing again.
_GENERAL = with_layout(r"Work through the problem below step by step, and put the final answer in \boxed{}.")
# The rules that a puzzle's text leaves out. The planner is told them too.
_TASKS = {
    "countdown": (
        "Find an arithmetic expression that equals the target. It must use each of the given numbers exactly once, "
        "and no operations but +, -, * and /."
    ),
    "sudoku": (
        "Solve the 4x4 Sudoku below. It is written as 16 digits, row by row from the top left, and 0 marks an empty "
        "cell. Keep the given digits, and fill the empty cells so that every row, every column and each of the four "
        "2x2 boxes holds 1, 2, 3 and 4 once each."
    ),
}
_INSTRUCTIONS = {
    "choice": with_layout(
        r"Think through the multiple-choice question below step by step, and put the label of the best option in "
        r"\boxed{}."
    ),
    "code": with_layout(
        "Think through the Python task below step by step, then give the complete function in one code block.",
        "```python\n...\n```",
    ),
    "stdio": with_layout(
        "Think through the programming problem below step by step, then give a complete Python solution in one code "
        "block. If the problem has starter code or names a function, complete that. Otherwise write a program that "
        "reads standard input and prints its answer.",
        "```python\n...\n```",
    ),
    "countdown": with_layout(
        _TASKS["countdown"] + r" Think step by step, then put the expression alone in \boxed{}, with no equals sign "
        r"and no result: for numbers a, b and c, an answer could be \boxed{(a - b) * c}."
    ),
    "sudoku": with_layout(
        _TASKS["sudoku"] + " Think step by step, then give the whole solved grid in the same way: 16 digits, each "
        "from 1 to 4.",
        "[the 16 digits, with nothing between them]",
    ),
}


def instruction_for(grader: str) -> str:
    """The instruction that asks for what this kind of grader reads."""
    return _INSTRUCTIONS.get(grader, _GENERAL)


def task_for(grader: str) -> str:
    """What a planner must be told besides the problem; empty where a problem speaks for itself."""
    return _TASKS.get(grader, "")
