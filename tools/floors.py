"""Install the lowest version of every dependency that pyproject.toml allows, and run the tests on them.

    python -m tools.floors VENV [PYTEST ARGUMENTS]

VENV is made if it is not there, and otherwise reused. Use Python 3.11, since old releases have no wheels for new
Pythons. What the dependencies themselves bring is not lowered. On Linux, PyTorch is a download of about 4 GB.
"""

import argparse
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).resolve().parents[1]
TEST_TOOLS = ("build", "gguf", "hypothesis", "peft", "pytest", "pytest-xdist", "setuptools>=77")


def lowest_allowed() -> list[str]:
    """A pin at its floor for each dependency, those of the extras included."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [line for extra, lines in project["optional-dependencies"].items() if extra != "dev" for line in lines]
    return [
        f"{requirement.name}=={bound.version}"
        for requirement in map(Requirement, [*project["dependencies"], *extras])
        for bound in requirement.specifier
        if bound.operator == ">="
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("venv", type=Path)
    parser.add_argument("pytest_arguments", nargs=argparse.REMAINDER)
    arguments = parser.parse_args()
    folder = arguments.venv.resolve()
    if folder == Path(sys.prefix).resolve():
        parser.error(f"{folder} is the environment that runs this script: name another, or it would be downgraded.")
    python = str(folder / "bin" / "python")
    if not Path(python).exists():
        venv.create(folder, with_pip=True)
    pins = lowest_allowed()
    print("Testing on", " ".join(pins), flush=True)
    install = [python, "-m", "pip", "install", "--quiet", "--no-compile", "--editable", str(ROOT), *pins, *TEST_TOOLS]
    if status := subprocess.call(install):
        return status
    return subprocess.call([python, "-m", "pytest", *arguments.pytest_arguments], cwd=ROOT)


if __name__ == "__main__":
    sys.exit(main())
