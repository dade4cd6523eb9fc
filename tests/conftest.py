import gc
import os
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
CLEARED = (
    "ANTHROPIC_",
    "OPENAI_",
    "OPENROUTER_",
    "TOGETHER_",
    "INCEPTION_",
    "LANGSMITH_",
    "LANGCHAIN_",
    "THINKFIRST_",
    "RAY_",
)

os.environ.setdefault("OMP_NUM_THREADS", "1")
for name in [name for name in os.environ if name.startswith(CLEARED)]:
    del os.environ[name]

# Much of the suite's time would go to collecting garbage among the libraries' objects.
gc.set_threshold(200_000)


@pytest.fixture(scope="module", autouse=True)
def _imports_are_not_garbage():
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def _isolated(monkeypatch, tmp_path):
    """Each test has a folder and a data cache of its own, so no user's database or settings are in reach."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("THINKFIRST_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    if worker := sys.modules.get("agents.models.local.worker"):
        worker.release()  # or what an earlier test left loaded would be used


@pytest.fixture(scope="session")
def shared():
    folder = ROOT.parent / "shared"
    if not (folder / "data").is_dir():
        pytest.skip("needs other people's files in ../shared, which are not part of this repository")
    return folder


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")


@pytest.fixture
def lab(monkeypatch):
    from tests.support.lab import Lab
    from tests.support.servers import Server

    with Server() as server:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-test-key")
        yield Lab(server)
