"""Make .venv and install thinkfirst in it, with a PyTorch that fits this machine's card. `make install` runs this.

    python3 -m tools.install [PIP FLAGS]

It uses only the standard library, and no syntax that would keep an old Python from saying that it is too old.
"""

from __future__ import annotations

import re
import subprocess
import sys
from pathlib import Path

OLDEST, NEWEST = (3, 11), (3, 14)  # the Pythons for which every package in requirements.lock has a wheel
PYTHON = ".venv/bin/python"
_USABLE = f"import pip, sys; sys.exit(not {OLDEST} <= sys.version_info[:2] <= {NEWEST})"
_TROUBLE = "from executor.device import card_trouble; print(card_trouble() or '')"


def _works(*command: str) -> bool:
    try:
        return subprocess.run(command, capture_output=True, check=False).returncode == 0
    except OSError:
        return False


def _dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)))


def make_environment() -> None:
    """Keep a .venv that can hold thinkfirst, and replace one that cannot."""
    if _works(PYTHON, "-c", _USABLE):
        return
    version = (sys.version_info[0], sys.version_info[1])
    if not OLDEST <= version <= NEWEST:
        sys.exit(
            f"{sys.executable} is Python {_dotted(version)}, and the locked versions need {_dotted(OLDEST)} to "
            f"{_dotted(NEWEST)}. Install one of those and name it, as in: make install PYTHON=python3.12"
        )
    if Path(".venv").exists() and not Path(".venv/pyvenv.cfg").is_file():
        sys.exit(".venv is not a virtual environment, and was left as it is. Move it away, then repeat the command.")
    if not _works(sys.executable, "-m", "venv", "--clear", ".venv"):
        sys.exit(
            f"{sys.executable} cannot make a virtual environment in .venv. On Debian or Ubuntu, run "
            f"`apt install python{_dotted(version)}-venv`, then repeat the command."
        )


def install(pip_flags: list[str]) -> int:
    """If the locked PyTorch cannot be had for the card, all is still installed, and one line says what to do."""
    from executor.device import reported_card

    pip = [PYTHON, "-m", "pip", "install", "--quiet", *pip_flags]
    card = reported_card()
    build = card.fitting_build() if card else None
    if build:
        limit, *index = build
        (pin,) = re.findall(r"^torch==.*$", Path("requirements.lock").read_text(), re.MULTILINE)
        if _numbers(pin) < _numbers(limit):
            subprocess.run([*pip, pin, *index], check=False)
    status = subprocess.run([*pip, "--constraint", "requirements.lock", "--editable", ".[dev]"], check=False).returncode
    if card and not status:
        trouble = subprocess.run([PYTHON, "-c", _TROUBLE], capture_output=True, text=True, check=False).stdout.strip()
        if trouble:
            print(trouble.replace("pip ", ".venv/bin/pip "), file=sys.stderr)
    return status


if __name__ == "__main__":
    make_environment()
    if Path(sys.prefix).resolve() != Path(".venv").resolve():  # the Python that started this may be any
        sys.exit(subprocess.call([PYTHON, "-m", "tools.install", *sys.argv[1:]]))
    sys.exit(install(sys.argv[1:]))
