"""What the executor is asked to do. The reply layout is that of d1 (Zhao et al. 2025); the words are ours."""


def with_layout(task: str, answer: str = r"\boxed{...}") -> str:
    """`task`, followed by the reply layout with `answer` shown in the answer's place."""
    return (
        f"{task}\nLay out your reply like this:\n<reasoning>\nYour steps\n</reasoning>\n<answer>\n{answer}\n</answer>"
    )


_MATH = with_layout(r"Work through the math problem below step by step, and put the final answer in \boxed{}.")
_GENERAL = with_layout(r"Work through the problem below step by step, and put the final answer in \boxed{}.")
_INSTRUCTIONS = {
    "numeric": _MATH,
    "math": _MATH,
    "choice": with_layout(
        r"Think through the multiple-choice question below step by step, and put the label of the best option in "
        r"\boxed{}."
    ),
    "code": with_layout(
        "Think through the Python task below step by step, then give the complete function in one code block.",
        "```python\n...\n```",
    ),
    "countdown": with_layout(
        "Find an arithmetic expression that equals the target. It must use each of the given numbers exactly once, "
        r"and no operations but +, -, * and /. Think step by step, then put the expression alone in \boxed{}, with "
        r"no equals sign and no result: for numbers a, b and c, an answer could be \boxed{(a - b) * c}."
    ),
    "sudoku": with_layout(
        "Solve the 4x4 Sudoku below. It is written as 16 digits, row by row from the top left, and 0 marks an empty "
        "cell. Keep the given digits, and fill the empty cells so that every row, every column and each of the four "
        "2x2 boxes holds 1, 2, 3 and 4 once each. Think step by step, then give the whole solved grid in the same "
        "way: 16 digits, each from 1 to 4.",
        "[the 16 digits, with nothing between them]",
    ),
}


def instruction_for(grader: str) -> str:
    """The instruction that asks for what this kind of grader reads."""
    return _INSTRUCTIONS.get(grader, _GENERAL)
