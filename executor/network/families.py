"""The families of checkpoints that our network runs, as data, and the look-alikes that it does not."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

MASKED_LM = "masked-lm"  # the family of stock encoders, which transformers runs

Pattern = Literal["full", "block-causal", "causal"]
"""What a token before the current block sees: everything, all up to its own block's end, or all up to itself."""

# Tensor names by role. Those after "layers" follow a layer's number.
_QWEN_NAMES = {
    "embedding": "model.embed_tokens",
    "final_norm": "model.norm",
    "head": "lm_head",
    "layers": "model.layers",
    "attention_norm": "input_layernorm",
    **{role: f"self_attn.{role}_proj" for role in "qkv"},
    "q_norm": "self_attn.q_norm",
    "k_norm": "self_attn.k_norm",
    "out": "self_attn.o_proj",
    "mlp_norm": "post_attention_layernorm",
    **{role: f"mlp.{role}_proj" for role in ("gate", "up", "down")},
}
_LLADA_NAMES = {
    "embedding": "model.transformer.wte",
    "final_norm": "model.transformer.ln_f",
    "head": "model.transformer.ff_out",
    "layers": "model.transformer.blocks",
    "attention_norm": "attn_norm",
    **{role: f"{role}_proj" for role in "qkv"},
    "out": "attn_out",
    "mlp_norm": "ff_norm",
    "gate": "ff_proj",
    "up": "up_proj",
    "down": "ff_out",
}
_LLADA2_NAMES = {
    **_QWEN_NAMES,
    "embedding": "model.word_embeddings",
    "qkv": "attention.query_key_value",
    "q_norm": "attention.query_layernorm",
    "k_norm": "attention.key_layernorm",
    "out": "attention.dense",
    "router": "mlp.gate",
    **{f"shared_{role}": f"mlp.shared_experts.{role}_proj" for role in ("gate", "up", "down")},
    **{f"expert_{role}": f"mlp.experts.{{}}.{role}_proj" for role in ("gate", "up", "down")},
}
_NEMOTRON_NAMES = {
    **_QWEN_NAMES,
    "embedding": "encoder.embed_tokens",
    "final_norm": "encoder.norm",
    "head": "diffusion_head",
    "layers": "encoder.layers",
}

_ASSUMED_LLADA = {
    "block_type": "llama",
    "activation_type": "silu",
    "layer_norm_type": "rms",
    "block_group_size": 1,
    "rope": True,
    "layer_norm_with_affine": True,
    "alibi": False,
    "attention_layer_norm": False,
    "include_bias": False,
    "include_qkv_bias": False,
    "bias_for_layer_norm": False,
    "input_emb_norm": False,
    "scale_logits": False,
    "multi_query_attention": False,
    "clip_qkv": None,
    "rope_scaling": None,
}
_ASSUMED_QWEN2 = {"hidden_act": "silu", "use_sliding_window": False, "use_mrope": False, "partial_rotary_factor": 1}
_ASSUMED_QWEN3 = {**_ASSUMED_QWEN2, "attention_bias": False}
_ASSUMED_LLADA2 = {
    "hidden_act": "silu",
    "use_sliding_window": False,
    "use_bias": False,
    "use_qkv_bias": False,
    "use_qk_norm": True,
    "score_function": "sigmoid",
    "norm_topk_prob": True,
    "moe_router_enable_expert_bias": True,
    "router_dtype": "fp32",
    "norm_head": False,
}
_ASSUMED_NEMOTRON = {**_ASSUMED_QWEN3, "mlp_bias": False, "sliding_window": None, "dlm_paradigm": "bidirectional"}


@dataclass(frozen=True, slots=True)
class FamilyTraits:
    """What must be known of a family of checkpoints, beyond what their config.json says.

    Attributes:
        model_type: In config.json.
        names: What the published files call each tensor.
        assumed: Config values that the network takes for granted. A key that is absent or null has these.
        trained_context: The length that it was trained on, where the config keeps its autoregressive parent's limit.
        rotated_share: The share of a head that rotates, unless the config says.
        allows_yarn: Whether its config may ask for YaRN.
        template_kwargs: The arguments that its authors render the chat template with.
        end_tokens: The tokens that its sampler stops at, whichever one the tokenizer names as its end.
        samplers: The samplers that it was trained for, the default first. A bidirectional family has none.
        block_length: The block length that it was trained with, unless the config has a `block_size`.
    """

    model_type: str
    names: Mapping[str, str]
    assumed: Mapping[str, Any]
    qkv_bias: bool = False
    qk_norm: bool = False
    logit_shift: bool = False
    trained_context: int | None = None
    rotated_share: float = 1
    allows_yarn: bool = False
    template_kwargs: Mapping[str, Any] = field(default_factory=dict)
    end_tokens: tuple[str, ...] = ()
    pattern: Pattern = "full"
    samplers: tuple[str, ...] = ()
    block_length: int = 32


_NO_THINKING = {"enable_thinking": False}
_END_OF_TEXT = ("<|endoftext|>",)
FAMILIES: Mapping[str, FamilyTraits] = {
    "llada": FamilyTraits("llada", _LLADA_NAMES, _ASSUMED_LLADA),
    "dream": FamilyTraits("Dream", _QWEN_NAMES, _ASSUMED_QWEN2, qkv_bias=True, logit_shift=True, trained_context=2048),
    "qwen3-mdlm": FamilyTraits(
        "a2d-qwen3", _QWEN_NAMES, _ASSUMED_QWEN3, qk_norm=True, trained_context=1024, template_kwargs=_NO_THINKING
    ),
    # No key tells 2.1 from 2.0, and editing can harm a model that was not trained for it. So it is not the default.
    "llada2": FamilyTraits(
        "llada2_moe",
        _LLADA2_NAMES,
        _ASSUMED_LLADA2,
        qk_norm=True,
        rotated_share=0.5,
        end_tokens=_END_OF_TEXT,
        pattern="block-causal",
        samplers=("llada2.0", "llada2.1"),
    ),
    "llada2.2": FamilyTraits(
        "llada2_moe",
        _LLADA2_NAMES,
        _ASSUMED_LLADA2,
        qk_norm=True,
        rotated_share=0.5,
        end_tokens=_END_OF_TEXT,
        pattern="block-causal",
        samplers=("llada2.2",),
    ),
    "sdar": FamilyTraits(
        "sdar",
        _QWEN_NAMES,
        _ASSUMED_QWEN3,
        qk_norm=True,
        end_tokens=_END_OF_TEXT,
        pattern="block-causal",
        samplers=("sdar",),
        block_length=4,
    ),
    "nemotron": FamilyTraits(
        "nemotron_labs_diffusion",
        _NEMOTRON_NAMES,
        _ASSUMED_NEMOTRON,
        template_kwargs=_NO_THINKING,
        allows_yarn=True,
        pattern="causal",
        samplers=("nemotron",),
    ),
    MASKED_LM: FamilyTraits("", {}, {"is_decoder": False}),
}

ROBERTAS = ("roberta", "xlm-roberta", "camembert")  # their positions start after the padding id
OWN_TYPES = tuple(dict.fromkeys(family.model_type for family in FAMILIES.values() if family.model_type))
MODEL_TYPES = (*OWN_TYPES, "bert", "distilbert", "modernbert", *ROBERTAS)

# Elsewhere in a name, "b32" is as likely to be the size of a training batch.
_NAMED_BLOCK = re.compile(r"(?:chat|instruct|sdar(?:-[\d.]+b)?)[-_]b(4|8|16|32|64|128)(?![a-z\d])", re.IGNORECASE)
_SERVE = "serve it behind OpenAI's chat route, and name the server in a preset (docs/models.md#served-diffusion-models)"
_BD3LM = f"Qwen3-BD3LM, a block-diffusion model whose block-causal grid ends at the prompt's end: {_SERVE}"
_OTHERS = {  # by model_type, in lower case
    "bd3lm": f"BD3LM, a block-diffusion model with a network of its own: {_SERVE}",
    "diffusion_gemma": "DiffusionGemma, which transformers runs: name it as diffusion-gemma:ID",
    "fast_dllm_qwen": f"Fast-dLLM v2, a block-diffusion model with shifted logits: {_SERVE}",
    "illada": f"iLLaDA, whose files name no mask token: {_SERVE}",
    "llada2_moe_veomni": "a training copy of LLaDA2, with stacked experts: convert it back with dFactory",
    "sdar_moe": f"SDAR with experts (SDAR-30B-A3B), which routes by softmax: {_SERVE}",
}


def family_of(config: Mapping[str, Any]) -> str:
    """The family of a config of one of `MODEL_TYPES`."""
    if config["model_type"] == "llada2_moe" and config.get("expert_capacity") is not None:
        return "llada2.2"  # it has the type and the tensors of 2.1, and routes differently
    return next((name for name, each in FAMILIES.items() if each.model_type == config["model_type"]), MASKED_LM)


def block_length_in(names: list[str]) -> int | None:
    """The block length that an SDAR checkpoint states only in its name, as SDAR-8B-Chat-b32 does."""
    for name in names:
        if found := _NAMED_BLOCK.findall(name):
            return int(found[-1])
    return None


def look_alike(config: Mapping[str, Any], names: list[str]) -> str | None:
    """What a diffusion checkpoint is, and the way round, if it is a known one that our network does not run."""
    model_type = str(config.get("model_type"))
    if model_type == "llada" and "num_experts" in config:
        return f"LLaDA-MoE, which routes by softmax: {_SERVE}"
    # The block-diffusion Qwen3 has the same config as the MDLM one, so only its name gives it away.
    if model_type == "a2d-qwen3" and any(name.lower().rfind("bd3lm") > name.lower().rfind("mdlm") for name in names):
        return _BD3LM
    return _OTHERS.get(model_type.lower())
