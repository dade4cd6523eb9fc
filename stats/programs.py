"""When two programs are one answer, for a live vote and for one that is replayed from stored runs."""

import ast
import re
import threading
import warnings

_INDENTED = re.compile(r"(?:[ \t]*(?:#.*)?\n)*+[ \t]")  # a function's body, after any blank lines and comments
_PARSING = threading.Lock()  # the filters of warnings are the whole process's


def syntax_tree(program: str) -> str:
    """A program or a function's body, without its comments, docstrings and layout. One that does not parse stays."""
    try:
        with _PARSING, warnings.catch_warnings(action="ignore"):  # about the model's code, such as its escapes
            tree = ast.parse(f"if True:\n{program}" if _INDENTED.match(program) else program)
        for node in ast.walk(tree):
            if isinstance(body := getattr(node, "body", None), list):
                body[:] = [each for each in body if not _is_remark(each)]
        return ast.dump(tree)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return program


def _is_remark(statement: ast.AST) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
