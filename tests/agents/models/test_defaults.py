"""The models that `solve` picks, with a loopback stand-in for the hub."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from agents.models import defaults
from agents.models.catalog import Catalog, Machine
from agents.models.defaults import choose_executor, choose_planner
from agents.models.protocol import UnavailableError

REVISION = "a" * 40


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.paths.append(self.path)
        status = self.server.status(self.path)
        if status is None:
            self.server.closing.wait()
            return
        listing = json.dumps({"id": "any", "sha": REVISION, "siblings": [{"rfilename": "model.safetensors"}]}).encode()
        self.send_response(status)
        if status == 302:
            self.send_header("location", f"http://localhost:{self.server.server_port}/storage")
            self.send_header("x-linked-size", "1500000000")
        self.send_header("content-length", str(1_500_000_000 if self.command == "HEAD" else len(listing)))
        self.send_header("x-repo-commit", REVISION)
        self.send_header("etag", '"weights"')
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(listing)

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path):
    from huggingface_hub import constants

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.paths, server.status, server.closing = [], lambda path: 200, threading.Event()
        url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}")
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        yield server
        server.closing.set()
        server.shutdown()


def choose(monkeypatch, gpu_gb=None):
    if gpu_gb is not None:
        card = SimpleNamespace(device="cuda:0", kind="cuda", dtype="bfloat16", card="The card", free_bytes=gpu_gb * 1e9)
        monkeypatch.setattr(defaults, "resolve_device", lambda device, dtype: card)
    return choose_executor(Catalog(Machine(device="cpu")))


@pytest.mark.parametrize(("gpu_gb", "name"), [(None, "small"), (16, "small"), (24, "llada")])
def test_the_largest_model_that_fits_is_chosen_and_its_download_is_announced(hub, monkeypatch, gpu_gb, name):
    choice = choose(monkeypatch, gpu_gb)
    assert choice.name == name
    assert "download of 1.5 GB" in choice.reason


def test_small_stands_in_when_only_llada_is_refused(hub, monkeypatch):
    hub.status = lambda path: 403 if "LLaDA" in path else 200
    assert choose(monkeypatch, 80).name == "small"


@pytest.mark.parametrize("refused", ["/api/", "model.safetensors"])
def test_a_refusal_gives_mini_with_its_limits(hub, monkeypatch, refused):
    hub.status = lambda path: 403 if refused in path else 200
    choice = choose(monkeypatch)
    assert choice.name == "mini"
    assert "could not be downloaded" in choice.reason and "nothing else" in choice.reason


@pytest.mark.parametrize(("storage", "name"), [(206, "small"), (403, "mini")])
def test_the_storage_that_the_hub_points_to_must_answer_too(hub, monkeypatch, storage, name):
    hub.status = lambda path: storage if path == "/storage" else 302 if "safetensors" in path else 200
    assert choose(monkeypatch).name == name
    assert "/storage" in hub.paths


def test_a_silent_hub_is_waited_for_once(hub, monkeypatch):
    monkeypatch.setattr(defaults, "HUB_PATIENCE_S", 0.3)
    hub.status = lambda path: None
    choice = choose(monkeypatch, 80)
    assert (choice.name, "did not answer" in choice.reason) == ("mini", True)
    assert not any("Qwen" in path for path in hub.paths)


def test_cached_weights_need_no_hub_but_half_a_download_does(hub, monkeypatch, tmp_path):
    hub.status = lambda path: 403
    cached = tmp_path / "hub" / ("models--" + Catalog().preset("small").target.model.replace("/", "--"))
    snapshot = cached / "snapshots" / REVISION
    snapshot.mkdir(parents=True)
    (cached / "refs").mkdir()
    (cached / "refs" / "main").write_text(REVISION)
    (snapshot / "config.json").write_text("{}")
    assert choose(monkeypatch).name == "mini"
    (snapshot / "model.safetensors").touch()
    hub.paths.clear()
    assert (choose(monkeypatch).name, hub.paths) == ("small", [])


@pytest.mark.parametrize("name", ["llada", "hf:owner/model"])
def test_a_named_model_that_the_hub_refuses_is_unavailable(hub, name):
    hub.status = lambda path: 403
    with pytest.raises(UnavailableError, match="hub"):
        Catalog(Machine(device="cpu")).model(name).check()


def test_the_planner_follows_the_executor_and_the_key(monkeypatch):
    catalog = Catalog()
    assert [choose_planner(catalog, name).name for name in ("llada", "mini")] == ["self", "mini-ar"]
    monkeypatch.setenv("ANTHROPIC_API_KEY", "any")
    assert [choose_planner(catalog, name).name for name in ("llada", "mini")] == ["sonnet", "mini-ar"]
