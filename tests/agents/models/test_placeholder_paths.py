"""A path at which any weights can lie does not say which weights a server has."""

import pytest

from agents.models.hosted.model import HostedModel
from tests.support.servers import OpenAIServer

BARE = ("--planner", "none", "--limit", 2)


@pytest.mark.parametrize(
    "listed",
    [
        {"id": "mock", "root": "/model"},
        {"id": "/opt/ml/model/", "root": "/opt/ml/model/", "owned_by": "vllm"},
        {"id": "mock", "root": "."},
        {"id": "mock", "root": "out/checkpoint-500"},
        {"id": "ggml-model-Q4_K_M.gguf", "meta": {"size": 88}},
    ],
)
def test_two_servers_with_their_weights_at_one_placeholder_path_are_each_called(lab, listed):
    with OpenAIServer(lambda body: "\\boxed{0}") as tuned:
        lab.server.served = tuned.served = [listed]
        assert lab.eval(*BARE).json[0]["accuracy"] == 0.5
        assert lab.eval(*BARE, "--executor", f"openai:mock@{tuned.url}").json[0]["accuracy"] == 0


def test_calls_stored_under_a_placeholder_path_are_still_found(lab, monkeypatch):
    lab.server.served = [{"id": "mock", "root": "/model"}]
    with monkeypatch.context() as patch:
        patch.setattr(HostedModel, "_weights_known", True)
        lab.eval(*BARE)
    assert lab.new_calls(*BARE) == (0, 0)
