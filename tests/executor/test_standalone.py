"""The executor, its tests and `make gpu-test` run on a machine that has only PyTorch's usual companions."""

import ast
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
ALLOWED = {"torch", "transformers", "safetensors", "numpy", "huggingface_hub", "pytest", *sys.stdlib_module_names}
ALLOWED |= {"jinja2", "tokenizers"}  # torch and transformers require them
OWN = ("executor", "tests", "tools")


def imports_of(path):
    tree = ast.parse(path.read_bytes())
    for node in tree.body if path == ROOT / "tests" / "conftest.py" else ast.walk(tree):  # its fixtures serve others
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))


def test_nothing_else_is_imported():
    waiting = [
        *(ROOT / "executor").rglob("*.py"),
        *(ROOT / "tests" / "executor").rglob("*.py"),
        ROOT / "tests/conftest.py",
    ]
    seen, others = set(waiting), set()
    while waiting:
        path = waiting.pop()
        for name in imports_of(path):
            package, file = name.partition(".")[0], ROOT / f"{name.replace('.', '/')}.py"
            if package not in (*ALLOWED, *OWN):
                others.add((path.relative_to(ROOT).as_posix(), package))
            elif package in OWN and file.is_file() and file not in seen:
                seen.add(file)
                waiting.append(file)
    assert others == {("executor/device.py", "psutil")}  # for memory, where there is no /proc
