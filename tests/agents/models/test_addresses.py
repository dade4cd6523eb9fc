"""Two servers that list one name are two models, and an upgrade still finds what each of them answered."""

import sqlite3
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from agents.models.catalog import Catalog
from agents.models.hosted.model import HostedModel
from tests.support.lab import answer
from tests.support.servers import OpenAIServer

BARE = ("--planner", "none", "--limit", 4)


@pytest.fixture
def tuned(lab):
    """A second server of the name `mock`, as the preset `tuned`. It is always wrong."""
    with OpenAIServer(lambda body: "<answer>\\boxed{0}</answer>") as server:
        lab.configure(f"[models.tuned]\nmodel = 'openai:mock@{server.url}'")
        yield server


@contextmanager
def before_the_upgrade(monkeypatch):
    """No identity holds an address."""
    with monkeypatch.context() as patch:
        patch.setattr(HostedModel, "_weights_known", True)
        yield


def test_each_server_of_one_name_is_called(lab, tuned):
    base, other = lab.eval(*BARE, "--executor", "solver,tuned").json
    assert (len(lab.solve_calls), len(tuned.requests)) == (4, 4)
    assert base["accuracy"] > other["accuracy"] == 0
    assert lab.new_calls(*BARE, "--executor", f"openai:mock@{lab.server.url.replace('127.0.0.1', 'localhost')}/v1") == (
        0,
        0,
    )


@pytest.mark.parametrize(
    ("listed", "launch", "same"),
    [
        ({"id": "mock", "root": "/weights/base"}, "", True),
        ({"id": "mock", "root": "mock", "owned_by": "vllm"}, "", True),
        ({"id": "base.gguf", "meta": {"size": 88}}, "", True),
        ({"id": "mock"}, "weights = 'base'", True),
        ({"id": "mock", "root": "mock", "owned_by": "sglang"}, "", False),
        ({"id": "mock", "meta": {"size": 88}}, "", False),
        ({"id": "mock"}, "threshold = 0.9", False),
    ],
)
def test_the_address_is_left_out_only_where_the_weights_are_named(listed, launch, same):
    identities = []
    with OpenAIServer() as first, OpenAIServer() as second:
        for server in (first, second):
            server.served = [listed]
            Path("thinkfirst.toml").write_text(f"[models.x]\nmodel = 'openai:mock@{server.url}'\nlaunch = {{{launch}}}")
            identities.append(Catalog().model("x").identity())
    assert (identities[0] == identities[1]) == same


def test_two_paths_of_one_host_are_two_models_but_a_known_provider_has_no_address():
    for model in ("openai:m", "anthropic:m", "openai:meta-llama/llama-3.1-8b-instruct"):
        base, tuned = (Catalog().model(f"{model}@https://gpus.test/{path}").identity() for path in ("base", "tuned"))
        assert base != tuned
    for name in ("sonnet", "llama", "mercury", "openai:any", "anthropic:any"):
        assert "address" not in Catalog().model(name).identity()


@pytest.mark.parametrize("recorded", [True, False])
def test_an_upgrade_leaves_stored_calls_with_the_server_that_gave_them(lab, tuned, monkeypatch, recorded):
    with before_the_upgrade(monkeypatch):
        (old,) = lab.eval(*BARE).json
        (stale,) = lab.eval(*BARE, "--executor", "tuned").json
    assert stale["accuracy"] == old["accuracy"] and not tuned.requests
    if not recorded:  # as for any server that is not the user's own
        with closing(sqlite3.connect("thinkfirst.db")) as connection, connection:
            connection.execute("UPDATE generation SET details = json_remove(details, '$.address')")
    assert lab.eval(*BARE, "--executor", "tuned").json[0]["accuracy"] == 0
    assert lab.new_calls(*BARE, "--limit", 5) == (0, 1)
    assert lab.eval(*BARE, "--limit", 5).json[0]["id"] == old["id"]


def test_calls_that_two_servers_stored_under_one_name_each_go_to_their_own(lab, tuned, monkeypatch):
    tuned.respond = answer
    with before_the_upgrade(monkeypatch):
        lab.eval(*BARE)
        lab.eval(*BARE, "--executor", "tuned", "--limit", 7)
    assert lab.eval(*BARE, "--limit", 7, "--dry-run").json["new_calls"] == 3
    assert lab.new_calls(*BARE, "--limit", 7) == (0, 3)
    tuned.requests.clear()
    lab.eval(*BARE, "--executor", "tuned", "--limit", 7)
    assert len(tuned.requests) == 4
