"""What each server of diffusion models does with a request. Block length, steps and thresholds are set at launch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True, slots=True)
class ServerRules:
    """The defaults are those of an autoregressive model's server."""

    # "greedy" decodes greedily whatever it is sent. "own" samples by its own schedule, and is sent no temperature.
    sampling: Literal["as asked", "greedy", "own"] = "as asked"
    refused: tuple[str, ...] = ()  # fields that it refuses or ignores
    body: Mapping[str, Any] = field(default_factory=dict)  # sent unless the preset's extra_body says otherwise


_VLLM_REFUSES = ("seed", "min_p", "min_tokens", "logit_bias", "bad_words", "allowed_token_ids")
_VLLM_IGNORES = ("frequency_penalty", "presence_penalty", "repetition_penalty")
DIFFUSION_SERVERS = {
    "sglang": ServerRules("greedy"),
    "vllm": ServerRules("own", (*_VLLM_REFUSES, *_VLLM_IGNORES)),
    "lmdeploy": ServerRules(),
    # Mercury would reason before it answers, which is a plan of its own. Its range of temperatures is undocumented.
    "inception": ServerRules("own", body={"reasoning_effort": "instant"}),
}


def server_rules(diffusion: str | bool, model: str, launch: Mapping[str, Any]) -> ServerRules:
    """The rules for a preset's ``diffusion``. A server that it does not name is sent as little as can be."""
    if not diffusion:
        return ServerRules()
    renoises = "gemma" in f"{model} {list(launch.values())}".lower()  # DiffusionGemma has no greedy mode
    if diffusion is True or (diffusion == "sglang" and renoises):
        return ServerRules("own")
    return DIFFUSION_SERVERS[diffusion]
