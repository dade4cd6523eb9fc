import shutil
from functools import partialmethod

import pytest

from executor.network.transformer import Network
from tests.support.checkpoints import FAMILIES, TINY


@pytest.fixture(params=FAMILIES)
def family(request):
    return request.param


@pytest.fixture
def copy_of(tmp_path):
    """A small checkpoint in a folder that the test may damage."""
    return lambda family, name="copy": shutil.copytree(TINY / family, tmp_path / name)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    """Every test of a GPU also runs on the CPU, so that it cannot drift from the code on machines that have none."""
    if request.param == "cpu":  # there, the real compiler would take a minute to build its C++
        monkeypatch.setattr(Network, "compile", partialmethod(Network.compile, "eager"))
    return request.param
