"""The sizes and tensor names of the three published families, which are all one bidirectional transformer."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from executor.decoding import Decoding
from executor.errors import InputError

FAMILIES = {"llada": "llada", "Dream": "dream", "a2d-qwen3": "qwen3-mdlm"}  # by config.json's model_type
MASKED_LM = "masked-lm"  # the family of stock encoders, which transformers runs
_ROBERTAS = ("roberta", "xlm-roberta", "camembert")  # their positions start after the padding id
MODEL_TYPES = (*FAMILIES, "bert", "distilbert", "modernbert", *_ROBERTAS)

# Values that the network assumes. A key that is absent or null takes the published code's default, which is these.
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
_ASSUMED_QWEN = {"hidden_act": "silu", "use_sliding_window": False, "use_mrope": False, "partial_rotary_factor": 1}

# Their configs keep the autoregressive parent's limit. These are the lengths that their authors trained on.
_TRAINED_CONTEXT = {"dream": 2048, "qwen3-mdlm": 1024}

# Role: (LLaDA's name, Dream's and Qwen3's name)
_OUTER = {
    "embedding": ("model.transformer.wte", "model.embed_tokens"),
    "final_norm": ("model.transformer.ln_f", "model.norm"),
    "head": ("model.transformer.ff_out", "lm_head"),
}
_LAYER_PREFIX = ("model.transformer.blocks", "model.layers")
_IN_LAYER = {
    "attention_norm": ("attn_norm", "input_layernorm"),
    "q": ("q_proj", "self_attn.q_proj"),
    "k": ("k_proj", "self_attn.k_proj"),
    "v": ("v_proj", "self_attn.v_proj"),
    "q_norm": ("q_norm", "self_attn.q_norm"),
    "k_norm": ("k_norm", "self_attn.k_norm"),
    "out": ("attn_out", "self_attn.o_proj"),
    "mlp_norm": ("ff_norm", "post_attention_layernorm"),
    "gate": ("ff_proj", "mlp.gate_proj"),
    "up": ("up_proj", "mlp.up_proj"),
    "down": ("ff_out", "mlp.down_proj"),
}


@dataclass(frozen=True, slots=True)
class Architecture:
    """Everything that tells one checkpoint's network from another's."""

    family: str
    width: int
    layers: int
    heads: int
    kv_heads: int
    head_width: int
    mlp_width: int
    vocab_rows: int
    context: int
    norm_eps: float = 1e-5
    rope_theta: float = 500_000.0
    rope_in_float32: bool = True
    qkv_bias: bool = False
    qk_norm: bool = False
    gated_mlp: bool = True
    tied_head: bool = False
    logit_shift: bool = False  # output row i - 1 predicts position i

    def flops(self, tokens: int, keys: int, reads: int) -> int:
        """The matrix work of running `tokens` positions that attend to `keys`, with logits at `reads` of them."""
        inner = self.heads * self.head_width
        keys_and_values = 2 * self.width * self.kv_heads * self.head_width
        stock = self.family == MASKED_LM  # transformers runs the last layer in full, and the head has a dense layer
        mlp = (3 if self.gated_mlp else 2) * self.width * self.mlp_width
        rest = 2 * inner * (self.width + keys) + mlp
        finished = (self.layers - 1) * tokens + (tokens if stock else reads)
        head = self.width * (self.vocab_rows + (self.width if stock else 0))
        return 2 * (self.layers * tokens * keys_and_values + finished * rest + reads * head)

    def tensor_name(self, role: str, layer: int | None = None, part: str = "weight") -> str:
        """What the published files call a tensor."""
        column = 0 if self.family == "llada" else 1
        if layer is None:
            return f"{_OUTER[role][column]}.{part}"
        return f"{_LAYER_PREFIX[column]}.{layer}.{_IN_LAYER[role][column]}.{part}"


class Config:
    """Typed reads of a config.json, each failing with the checkpoint's name and the key."""

    def __init__(self, name: str, values: Mapping[str, Any]) -> None:
        self.name = name
        self.values = {key: value for key, value in values.items() if value is not None}

    def size(self, key: str, default: int | None = None) -> int:
        """A positive whole number."""
        value = self.values.get(key, default)
        if type(value) is not int or value < 1:
            raise InputError(f"{self.name}: config.json needs a positive whole number for {key}, not {value!r}.")
        return value

    def number(self, key: str, default: float | None = None) -> float:
        """A positive number."""
        value: Any = self.values.get(key, default)
        if type(value) not in (int, float) or not 0 < value < math.inf:
            raise InputError(f"{self.name}: config.json needs a positive number for {key}, not {value!r}.")
        return float(value)

    def require(self, assumed: Mapping[str, Any]) -> None:
        """Refuse a setting that would run without an error and give wrong text."""
        for key, value in assumed.items():
            if self.values.get(key, value) != value:
                raise InputError(
                    f"{self.name} cannot be run correctly: its config.json has {key}={self.values[key]!r}, "
                    f"and only {value!r} is supported."
                )


def parse_architecture(config: Config) -> Architecture:
    """The network that a config of one of `MODEL_TYPES` describes."""
    family = FAMILIES.get(config.values["model_type"])
    if family is None:
        return _masked_lm(config)
    found = _llada(config) if family == "llada" else _qwen(config, family)
    if found.heads % found.kv_heads or found.head_width % 2 or not found.head_width:
        raise InputError(
            f"{config.name}: config.json describes no valid attention "
            f"({found.heads} heads of width {found.head_width} over {found.kv_heads} key heads)."
        )
    return found


def _llada(config: Config) -> Architecture:
    config.require(_ASSUMED_LLADA)
    width, heads = config.size("d_model"), config.size("n_heads")
    return Architecture(
        family="llada",
        width=width,
        layers=config.size("n_layers"),
        heads=heads,
        kv_heads=config.size("n_kv_heads", heads),
        head_width=width // heads,
        mlp_width=config.size("mlp_hidden_size", int(config.number("mlp_ratio", 4) * width)),
        vocab_rows=config.size("embedding_size", config.values.get("vocab_size")),
        context=config.size("max_sequence_length"),
        norm_eps=config.number("rms_norm_eps", 1e-5),
        rope_theta=config.number("rope_theta"),
        rope_in_float32=bool(config.values.get("rope_full_precision", True)),
        tied_head=bool(config.values.get("weight_tying", True)),
    )


def _qwen(config: Config, family: str) -> Architecture:
    config.require(_ASSUMED_QWEN)
    # transformers 5 moves rope_theta under rope_parameters when it saves a model.
    nested = config.values.get("rope_parameters") or config.values.get("rope_scaling") or {}
    rope = Config(config.name, nested if isinstance(nested, dict) else {"rope_type": nested})
    rope.require({"rope_type": "default", "type": "default", "partial_rotary_factor": 1})
    width, heads = config.size("hidden_size"), config.size("num_attention_heads")
    layers = config.size("num_hidden_layers")
    config.require({"layer_types": ["full_attention"] * layers})
    if family == "qwen3-mdlm":
        config.require({"attention_bias": False})
    trained = min(config.size("max_position_embeddings"), _TRAINED_CONTEXT[family])
    return Architecture(
        family=family,
        width=width,
        layers=layers,
        heads=heads,
        kv_heads=config.size("num_key_value_heads", heads),
        head_width=config.size("head_dim", width // heads),
        mlp_width=config.size("intermediate_size"),
        vocab_rows=config.size("vocab_size"),
        context=config.size("max_sequence_length", trained),
        norm_eps=config.number("rms_norm_eps", 1e-6),
        rope_theta=rope.number("rope_theta", config.values.get("rope_theta")),
        rope_in_float32=False,
        qkv_bias=family == "dream",  # no config key says so
        qk_norm=family == "qwen3-mdlm",
        tied_head=bool(config.values.get("tie_word_embeddings", False)),
        logit_shift=family == "dream",
    )


def _masked_lm(config: Config) -> Architecture:
    config.require({"is_decoder": False})
    model_type = config.values["model_type"]
    keys = ("hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size")
    width, layers, heads, mlp_width = map(
        config.size, ("dim", "n_layers", "n_heads", "hidden_dim") if model_type == "distilbert" else keys
    )
    reserved = config.values.get("pad_token_id", 1) + 1 if model_type in _ROBERTAS else 0
    return Architecture(
        family=MASKED_LM,
        width=width,
        layers=layers,
        heads=heads,
        kv_heads=heads,
        head_width=width // heads,
        mlp_width=mlp_width,
        vocab_rows=config.size("vocab_size"),
        context=config.size("max_position_embeddings") - reserved,
        gated_mlp=model_type == "modernbert",
    )


def check_fits(name: str, architecture: Architecture, prompt_length: int, decoding: Decoding) -> None:
    """Raise `InputError` unless this network can complete a prompt of this length with these settings."""
    if architecture.family == MASKED_LM and decoding.cache != "none":
        raise InputError(f"cache={decoding.cache!r} is not available for {name}, a stock masked LM: use cache none.")
    if prompt_length + decoding.gen_length > architecture.context:
        raise InputError(
            f"The prompt's {prompt_length} tokens and gen_length={decoding.gen_length} do not fit the context of "
            f"{name}, which is {architecture.context} tokens: shorten the prompt or lower gen_length."
        )
