import shutil

import pytest

from tests.support.checkpoints import FAMILIES, TINY


@pytest.fixture(params=FAMILIES)
def family(request):
    return request.param


@pytest.fixture
def copy_of(tmp_path):
    """A small checkpoint in a folder that the test may damage."""
    return lambda family, name="copy": shutil.copytree(TINY / family, tmp_path / name)
