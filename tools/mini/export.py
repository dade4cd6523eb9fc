"""Saves a trained network as a stock Llama folder or a LLaDA folder."""

import json
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor

from tools.mini import vocabulary
from tools.mini.network import HEADS, HIDDEN, NORM_EPS, ROPE_THETA, WIDTH, TrainingNetwork

# Tensor names: the embedding, the final norm and the head; then a layer's two norms, q, k, v, out, gate, up and down.
_LLAMA_OUTER = ("model.embed_tokens", "model.norm", "lm_head")
_LLAMA_LAYER = (
    *("input_layernorm", "post_attention_layernorm"),
    *(f"self_attn.{name}_proj" for name in "qkvo"),
    *(f"mlp.{name}_proj" for name in ("gate", "up", "down")),
)
_LLADA_OUTER = ("model.transformer.wte", "model.transformer.ln_f", "model.transformer.ff_out")
_LLADA_LAYER = ("attn_norm", "ff_norm", "q_proj", "k_proj", "v_proj", "attn_out", "ff_proj", "up_proj", "ff_out")


def save_llama(network: TrainingNetwork, tokenizer: Any, folder: Path) -> None:
    """Write a folder that `AutoModelForCausalLM` and `AutoTokenizer` load."""
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "dtype": "float32",
        "hidden_act": "silu",
        "hidden_size": WIDTH,
        "intermediate_size": HIDDEN,
        "max_position_embeddings": vocabulary.CONTEXT,
        "num_attention_heads": HEADS,
        "num_hidden_layers": len(network.layers),
        "num_key_value_heads": HEADS,
        "tie_word_embeddings": False,
    }
    _save(folder, _tensors(network, _LLAMA_OUTER, "model.layers", _LLAMA_LAYER), config, tokenizer)


def save_llada(network: TrainingNetwork, tokenizer: Any, folder: Path) -> None:
    """Write a folder with the config keys and tensor names of LLaDA-8B."""
    absent = ("alibi", "attention_layer_norm", "bias_for_layer_norm", "include_bias", "include_qkv_bias")
    config = {
        "architectures": ["LLaDAModelLM"],
        "model_type": "llada",
        "activation_type": "silu",
        "block_group_size": 1,
        "block_type": "llama",
        "d_model": WIDTH,
        "embedding_size": len(tokenizer),
        "layer_norm_type": "rms",
        "layer_norm_with_affine": True,
        "mask_token_id": tokenizer.convert_tokens_to_ids(vocabulary.MASK),
        "max_sequence_length": vocabulary.CONTEXT,
        "mlp_hidden_size": HIDDEN,
        "n_heads": HEADS,
        "n_kv_heads": HEADS,
        "n_layers": len(network.layers),
        "rope": True,
        "rope_full_precision": True,
        **dict.fromkeys((*absent, "input_emb_norm", "scale_logits", "weight_tying"), False),
    }
    _save(folder, _tensors(network, _LLADA_OUTER, "model.transformer.blocks", _LLADA_LAYER), config, tokenizer)


def _tensors(
    network: TrainingNetwork, outer: tuple[str, ...], prefix: str, inner: tuple[str, ...]
) -> dict[str, Tensor]:
    tensors = dict(zip(outer, (network.embedding(), network.gain, network.head_weight()), strict=True))
    for depth, layer in enumerate(network.layers):
        weights = [*torch.ones(2, WIDTH), *(matrix for stack in layer.parameters() for matrix in stack)]
        tensors |= {f"{prefix}.{depth}.{name}": weight for name, weight in zip(inner, weights, strict=True)}
    return {f"{name}.weight": tensor.detach().clone() for name, tensor in tensors.items()}


def _save(folder: Path, tensors: dict[str, Tensor], config: dict[str, Any], tokenizer: Any) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    tokenizer.save_pretrained(folder)
    ids = {f"{name}_token_id": getattr(tokenizer, f"{name}_token_id") for name in ("bos", "eos", "pad")}
    config |= ids | {"rms_norm_eps": NORM_EPS, "rope_theta": ROPE_THETA, "vocab_size": len(tokenizer)}
    ends = tokenizer.convert_tokens_to_ids([vocabulary.END_OF_TURN, vocabulary.END_OF_TEXT])
    for name, content in (("config", config), ("generation_config", ids | {"eos_token_id": ends})):
        (folder / f"{name}.json").write_text(json.dumps(content, indent=2, sort_keys=True) + "\n")
