import json
import shutil
import site
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.commands import ROOT

PACKAGES = ("agents", "executor", "stats", "store")


def run(*command):
    ran = subprocess.run(command, capture_output=True, text=True, check=False)
    assert ran.returncode == 0, ran.stderr
    return ran.stdout


def test_every_dependency_has_a_floor_and_is_locked_at_a_version_that_it_allows():
    pins = (line.split("==") for line in (ROOT / "requirements.lock").read_text().splitlines() if "==" in line)
    locked = {canonicalize_name(name): version for name, version in pins}
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [line for extra, lines in project["optional-dependencies"].items() if extra != "dev" for line in lines]
    for requirement in map(Requirement, [*project["dependencies"], *extras]):
        assert ">=" in {bound.operator for bound in requirement.specifier}, requirement
        assert locked[canonicalize_name(requirement.name)] in requirement.specifier, requirement


@pytest.mark.slow
def test_a_built_wheel_holds_every_file_and_runs_outside_the_checkout():
    for package in PACKAGES:
        shutil.copytree(ROOT / package, Path("source", package), ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("cli.py", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / file, "source")
    files = {
        path.relative_to("source").as_posix()
        for name in PACKAGES
        for path in Path("source", name).rglob("*")
        if path.is_file()
    }
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", "dist", "source")
    shutil.rmtree("source")
    (wheel,) = Path("dist").glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == {*files, "cli.py"}

    # A new environment that borrows the dependencies. A plain path in a .pth file does not bring the editable install.
    run(sys.executable, "-m", "venv", "--without-pip", "env")
    run(sys.executable, "-m", "pip", "--python", "env/bin/python", "install", "--no-deps", "--no-index", wheel)
    (next(Path("env/lib").glob("*/site-packages")) / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    assert Path(run("env/bin/python", "-c", "import store; print(store.__file__)").strip()).is_relative_to(Path.cwd())
    problem = "Mia has 12 apples. She buys 7 more and gives away 4. How many apples does she have now?"
    assert json.loads(run("env/bin/thinkfirst", "solve", problem, "--executor", "mini", "--json"))["answer"] == "15"
    swaps = ("--executor", "mini", "--planner", "mini-ar", "--benchmark", "mini-math", "--limit", "2")
    assert [each["n"] for each in json.loads(run("env/bin/thinkfirst", "eval", "table10", *swaps, "--json"))] == [2] * 4
