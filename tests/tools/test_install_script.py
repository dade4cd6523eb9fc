"""`make install`, with the programs that it starts replaced."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from executor.device import Card
from tests.support.commands import ROOT
from tools import install


@pytest.mark.parametrize("version", [(3, 10, 12), (3, 15, 0)])
def test_a_python_that_the_lock_does_not_fit_gets_one_line_and_no_venv(monkeypatch, version):
    monkeypatch.setattr(sys, "version_info", version)
    with pytest.raises(SystemExit, match=rf"^[^\n]+ is Python 3.{version[1]}, [^\n]+ PYTHON=python3.12$"):
        install.make_environment()
    assert not Path(".venv").exists()


def test_a_broken_venv_is_made_anew_and_another_folder_is_left_alone(monkeypatch):
    Path(".venv/bin").mkdir(parents=True)
    Path(".venv/bin/python").symlink_to("/no/such/python3.10")
    with pytest.raises(SystemExit, match="left as it is"):
        install.make_environment()
    Path(".venv/pyvenv.cfg").touch()
    run = subprocess.run
    monkeypatch.setattr(subprocess, "run", lambda command, **options: run([*command, "--without-pip"], **options))
    install.make_environment()
    assert Path(".venv/bin/python").exists()


@pytest.mark.parametrize(
    ("card", "build", "trouble"),
    [
        (None, None, ""),
        (Card("H100", 580, (9, 0)), None, ""),
        (Card("A100", 535, (8, 0)), "cu126", ""),
        (Card("V100", 580, (7, 0)), "cu126", ""),
        (
            Card("B200", 570, (10, 0)),
            None,
            'Driver 570 is too old. Install a build that fits: pip install "torch<2.12"',
        ),
    ],
)
def test_an_older_driver_gets_a_pytorch_that_fits_or_one_line(monkeypatch, capsys, card, build, trouble):
    commands = []

    def run(command, **_):
        commands.append(command)
        return subprocess.CompletedProcess(command, 0, stdout=trouble)

    shutil.copy(ROOT / "requirements.lock", ".")
    monkeypatch.setattr(subprocess, "run", run)
    monkeypatch.setattr("executor.device.reported_card", lambda: card)
    assert install.install([]) == 0
    indexes = [command[-1].rpartition("/")[2] for command in commands if "--index-url" in command]
    assert indexes == ([build] if build else [])
    assert ".[dev]" in commands[len(indexes)]
    assert capsys.readouterr().err.strip() == trouble.replace("pip ", ".venv/bin/pip ")
