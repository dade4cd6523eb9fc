"""Ray workers. Ray itself is only ever started inside a network namespace that has nothing but loopback."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pytest

from agents.models.catalog import Catalog, Machine
from agents.models.local.cluster import ray_session
from agents.models.protocol import UnavailableError
from store import InputError
from tests.support.tiny_causal import LLADA

ROOT = Path(__file__).resolve().parents[3]
MARKER = "ray_bootstrap_config.yaml"  # in HOME, it stops Ray asking the cloud metadata addresses
# The process namespace ends every one of Ray's processes with the test.
ISOLATED = ["unshare", "-rn", "--pid", "--fork", "--kill-child", "--mount-proc"]


@pytest.mark.slow
def test_a_dead_workers_requests_are_redone_and_nothing_leaves_the_machine(tmp_path):
    if find_spec("ray") is None:
        pytest.skip("needs the ray extra")
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"], capture_output=True).returncode:
        pytest.skip("needs a network namespace (unshare -rn), since Ray contacts outside addresses by default")
    (tmp_path / MARKER).write_text("{}")
    with tempfile.TemporaryDirectory() as short:  # Ray's socket paths are limited to 107 characters
        environment = os.environ | {"HOME": str(tmp_path), "RAY_TMPDIR": short, "HF_HUB_OFFLINE": "1"}
        environment |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        command = [*ISOLATED, sys.executable, "-m", "tests.support.ray_scenario"]
        done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    assert done.stderr.count("A Ray worker died") == 1
    assert found["spread"] == found["alone"] and len({tuple(ids) for ids in found["spread"]}) == 24
    assert found["attended"] == found["alone"][0] and "no step 99" in found["refusal"]
    assert found["pinned"][0] == found["pinned"][1] != found["alone"][0]
    assert found["scored"][0] == pytest.approx(found["scored"][1])
    assert found["own_order"] == list(range(15, -1, -1))
    assert found["same_identity"] and found["left_as_found"] and not found["started_early"]
    assert found["homes"] == [str(tmp_path)] * 2
    assert found["unroutable_attempts"] == 0


def test_a_local_cluster_starts_with_every_outside_contact_switched_off(monkeypatch):
    seen = {}

    def init(**options):
        seen.update(options, environment=dict(os.environ), marker=Path.home().joinpath(MARKER).read_text())

    stand_in = SimpleNamespace(init=init, is_initialized=lambda: False, shutdown=lambda: seen.update(shut=True))
    monkeypatch.setitem(sys.modules, "ray", stand_in)
    monkeypatch.setattr("agents.models.local.cluster.find_spec", lambda name: stand_in)
    monkeypatch.setenv("RAY_ADDRESS", "auto")
    before = dict(os.environ)
    with ray_session(None, workers=2, gpus=0):
        assert dict(os.environ) == before
    assert (seen["address"], seen["include_dashboard"], seen["resources"]) == ("local", False, {"TPU": 0})
    environment = seen["environment"]
    assert environment["RAY_USAGE_STATS_ENABLED"] == environment["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == "0"
    assert "RAY_ADDRESS" not in environment and seen["marker"].strip() == "{}"
    assert seen["shut"] and environment["HOME"] != before.get("HOME")
    with ray_session(None, workers=2, gpus=0):  # a second cluster must find the token that Ray made for the first
        assert seen["environment"]["HOME"] == environment["HOME"]


def test_workers_without_ray_say_what_to_install(monkeypatch):
    monkeypatch.setattr("agents.models.local.cluster.find_spec", lambda name: None)
    with pytest.raises(UnavailableError, match=r"\[ray\]"):
        Catalog(Machine(device="cpu", workers=2)).model(str(LLADA)).check()


def test_one_named_device_cannot_have_several_workers():
    with pytest.raises(InputError, match="CUDA_VISIBLE_DEVICES"):
        Catalog(Machine(device="cuda:1", workers=2)).model("llada")
