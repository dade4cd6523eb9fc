"""The sizes of a checkpoint's network, read from its config. Every family is one transformer with a few options."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from executor.decoding import Decoding
from executor.errors import InputError
from executor.network.families import FAMILIES, ROBERTAS, Pattern, family_of
from executor.network.families import MASKED_LM as MASKED_LM


@dataclass(frozen=True, slots=True)
class ExpertRouting:
    """The sizes of a mixture of experts, and how a token's experts are chosen.

    A token chooses within its best `groups_kept` of the `groups`. With a `capacity`, each `run` of neighbouring
    positions first keeps that many experts, and its tokens choose among those.
    """

    experts: int
    per_token: int
    width: int  # of one expert
    shared_width: int  # of the expert that every token goes through
    dense_layers: int  # the first layers, which have no experts
    scale: float
    groups: int = 1
    groups_kept: int = 1
    run: int = 1
    capacity: int | None = None  # the experts that a run keeps; None routes by groups


@dataclass(frozen=True, slots=True)
class Yarn:
    """Rotary positions stretched to `factor` times the `length` of the first training."""

    factor: float
    length: int
    beta_fast: float
    beta_slow: float
    query_scale: float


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
    rotated_width: int | None = None  # the entries of a head that turn, if not all
    yarn: Yarn | None = None
    routing: ExpertRouting | None = None
    block_length: int = 32  # the one that it was trained with

    @property
    def pattern(self) -> Pattern:
        """What a token before the current block sees."""
        return FAMILIES[self.family].pattern

    @property
    def own_decoding(self) -> dict[str, Any]:
        """A block family's default sampler and block length. Empty for a bidirectional family."""
        samplers = FAMILIES[self.family].samplers
        return {"sampler": samplers[0], "block_length": self.block_length} if samplers else {}

    def stride(self, block_length: int) -> int:
        """How many tokens before the current block see one another."""
        return block_length if self.pattern == "block-causal" else 1

    def routing_in(self, layer: int) -> ExpertRouting | None:
        """The layer's experts, if it has any."""
        return self.routing if self.routing and layer >= self.routing.dense_layers else None

    def flops(self, tokens: int, keys: int, reads: int, pairs: int | None = None) -> int:
        """The matrix work of running `tokens` positions that attend to `keys`, with logits at `reads` of them.

        `pairs` counts each token's keys, where some see fewer than all.
        """
        inner, early_layers = self.heads * self.head_width, self.layers - 1
        # For a masked LM, transformers runs the last layer in full, and the head has a dense layer.
        is_masked_lm = self.family == MASKED_LM
        last_layer_tokens = tokens if is_masked_lm else reads
        keys_and_values = self.layers * tokens * 2 * self.width * self.kv_heads * self.head_width
        pairs = tokens * keys if pairs is None else pairs
        attention = 2 * inner * (early_layers * pairs + last_layer_tokens * keys)
        dense = (3 if self.gated_mlp else 2) * self.mlp_width
        rows = (early_layers * tokens + last_layer_tokens) * (2 * inner + dense)  # each of `width` weights
        if (routing := self.routing_in(early_layers)) is not None:
            routed = routing.experts + 3 * (routing.per_token * routing.width + routing.shared_width)
            rows += ((early_layers - routing.dense_layers) * tokens + last_layer_tokens) * (routed - dense)
        head = reads * (self.vocab_rows + (self.width if is_masked_lm else 0))
        return 2 * (keys_and_values + attention + self.width * (rows + head))

    def stores(self, role: str) -> bool:
        """Whether the published files have a tensor for this role."""
        return role in FAMILIES[self.family].names

    def tensor_name(self, role: str, layer: int | None = None, part: str = "weight") -> str:
        """What the published files call a tensor. An expert's has `{}` for its number."""
        names = FAMILIES[self.family].names
        return f"{names[role]}.{part}" if layer is None else f"{names['layers']}.{layer}.{names[role]}.{part}"


class ConfigReader:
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


def parse_architecture(config: ConfigReader) -> Architecture:
    """The network that a config of one of `MODEL_TYPES` describes."""
    family = family_of(config.values)
    config.require(FAMILIES[family].assumed)
    if family == MASKED_LM:
        return _masked_lm(config)
    found = _llada(config) if family == "llada" else _decoder(config, family)
    rotated = found.head_width if found.rotated_width is None else found.rotated_width
    if found.heads % found.kv_heads or rotated % 2 or not 0 < rotated <= found.head_width:
        raise InputError(
            f"{config.name}: config.json describes no valid attention "
            f"({found.heads} heads of width {found.head_width} over {found.kv_heads} key heads)."
        )
    return found


def _llada(config: ConfigReader) -> Architecture:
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


def _decoder(config: ConfigReader, name: str) -> Architecture:
    """A config in the usual keys of transformers."""
    family = FAMILIES[name]
    # transformers 5 moves rope_theta under rope_parameters when it saves a model.
    nested = config.values.get("rope_parameters") or config.values.get("rope_scaling") or {}
    rope = ConfigReader(config.name, nested if isinstance(nested, dict) else {"rope_type": nested})
    uses_yarn = family.allows_yarn and rope.values.get("rope_type") == "yarn"
    kind = "yarn" if uses_yarn else "default"
    rotated_share = config.number(
        "partial_rotary_factor", rope.values.get("partial_rotary_factor", family.rotated_share)
    )
    rope.require(
        {
            "rope_type": kind,
            "type": kind,
            "partial_rotary_factor": family.assumed.get("partial_rotary_factor", rotated_share),
        }
    )
    width, heads = config.size("hidden_size"), config.size("num_attention_heads")
    layers, head_width = config.size("num_hidden_layers"), config.size("head_dim", width // heads)
    config.require({"layer_types": ["full_attention"] * layers, "rotary_dim": int(head_width * rotated_share)})
    limit = config.size("max_position_embeddings")
    return Architecture(
        family=name,
        width=width,
        layers=layers,
        heads=heads,
        kv_heads=config.size("num_key_value_heads", heads),
        head_width=head_width,
        mlp_width=config.size("intermediate_size"),
        vocab_rows=config.size("vocab_size"),
        context=config.size("max_sequence_length", min(limit, family.trained_context or limit)),
        norm_eps=config.number("rms_norm_eps", 1e-6),
        rope_theta=rope.number("rope_theta", config.values.get("rope_theta")),
        rope_in_float32=False,
        qkv_bias=family.qkv_bias,
        qk_norm=family.qk_norm,
        tied_head=bool(config.values.get("tie_word_embeddings", False)),
        logit_shift=family.logit_shift,
        rotated_width=None if rotated_share == 1 else int(head_width * rotated_share),
        yarn=_yarn(rope) if uses_yarn else None,
        routing=_routing(config) if "router" in family.names else None,
        block_length=config.size("block_size", family.block_length) if family.samplers else family.block_length,
    )


def _yarn(rope: ConfigReader) -> Yarn:
    # Any other values would rescale the rotation, or leave the ends of its blend unrounded.
    rope.require({"mscale": rope.number("mscale_all_dim"), "attention_factor": 1, "truncate": True})
    rope.number("mscale")
    return Yarn(
        factor=rope.number("factor"),
        length=rope.size("original_max_position_embeddings"),
        beta_fast=rope.number("beta_fast", 32),
        beta_slow=rope.number("beta_slow", 1),
        query_scale=rope.number("llama_4_scaling_beta") if rope.values.get("llama_4_scaling_beta") else 0,
    )


def _routing(config: ConfigReader) -> ExpertRouting:
    width = config.size("moe_intermediate_size")
    routing = ExpertRouting(
        experts=config.size("num_experts"),
        per_token=config.size("num_experts_per_tok"),
        width=width,
        shared_width=width * config.size("num_shared_experts"),
        dense_layers=config.size("first_k_dense_replace") if config.values.get("first_k_dense_replace") else 0,
        scale=config.number("routed_scaling_factor"),
    )
    if "expert_capacity" in config.values:  # the groups are then still in the config, and unused
        kept = config.size("expert_capacity")
        routing = replace(routing, run=config.size("block_size"), capacity=kept)
    else:
        routing = replace(routing, groups=config.size("n_group"), groups_kept=config.size("topk_group"))
        kept = routing.groups_kept * routing.experts // routing.groups
    if (
        routing.experts % routing.groups
        or routing.experts < 2 * routing.groups
        or not routing.per_token <= kept <= routing.experts
    ):
        raise InputError(
            f"{config.name}: config.json describes no valid routing ({routing.per_token} experts a token, "
            f"among {kept} kept of {routing.experts} in {routing.groups} groups)."
        )
    return routing


def _masked_lm(config: ConfigReader) -> Architecture:
    model_type = config.values["model_type"]
    if model_type == "distilbert":
        keys = ("dim", "n_layers", "n_heads", "hidden_dim")
    else:
        keys = ("hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size")
    width, layers, heads, mlp_width = map(config.size, keys)
    reserved = config.values.get("pad_token_id", 1) + 1 if model_type in ROBERTAS else 0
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


def settle(name: str, architecture: Architecture, decoding: Decoding) -> Decoding:
    """The settings with a block family's sampler filled in. Raises `InputError` for any that it cannot honour."""
    samplers = FAMILIES[architecture.family].samplers
    if not samplers:
        if decoding.sampler is not None or decoding.own_settings:
            key = "sampler" if decoding.sampler is not None else decoding.own_settings[0]
            raise InputError(
                f"{key}={getattr(decoding, key)!r} is for block-diffusion models, and {name} is bidirectional: "
                "leave it out."
            )
        decoding.check_steps()
        return decoding
    block_length = decoding.block_length if decoding.states_block else architecture.block_length
    decoding = replace(decoding, sampler=decoding.sampler or samplers[0], block_length=block_length)
    if decoding.sampler not in samplers:
        raise InputError(f"{name} was not trained for sampler={decoding.sampler!r}: use {' or '.join(samplers)}.")
    if architecture.routing and decoding.block_length % (run := architecture.routing.run):
        raise InputError(
            f"{name} routes its experts by runs of {run} tokens, so block_length={decoding.block_length} must be a "
            f"multiple of {run}."
        )
    return decoding


def check_fits(name: str, architecture: Architecture, prompt_length: int, decoding: Decoding) -> None:
    """Raise `InputError` unless this network can complete a prompt of this length with these settings."""
    if architecture.family == MASKED_LM and decoding.is_fast:
        raise InputError(f"--fast needs a cache, which {name}, a stock masked LM, does not have: leave it out.")
    if architecture.family == MASKED_LM and decoding.cache != "none":
        raise InputError(f"cache={decoding.cache!r} is not available for {name}, a stock masked LM: use cache none.")
    if architecture.family == MASKED_LM and decoding.window is not None:
        raise InputError(f"window={decoding.window} is not available for {name}, a stock masked LM: leave it out.")
    decoding = settle(name, architecture, decoding)
    origin, blocks = decoding.grid(prompt_length)
    if origin + blocks * decoding.block_length > architecture.context:
        raise InputError(
            f"The prompt's {prompt_length} tokens and gen_length={decoding.gen_length} do not fit the context of "
            f"{name}, which is {architecture.context} tokens: shorten the prompt or lower gen_length."
        )


def check_scorable(name: str, architecture: Architecture, prompt_length: int, text_length: int) -> None:
    """Raise `InputError` unless this network can score a text of this length after a prompt of this length."""
    if architecture.pattern != "full":
        raise InputError(
            f"{name} cannot score a text: it is of the {architecture.family} family, which was trained block by block "
            "and not on this bound. Use a bidirectional model, such as LLaDA or Dream."
        )
    if text_length == 0:
        raise InputError("An empty text has no likelihood to measure: give at least one token.")
    if prompt_length + text_length > architecture.context:
        raise InputError(
            f"The prompt's {prompt_length} tokens and the text's {text_length} do not fit the context of {name}, "
            f"which is {architecture.context} tokens: shorten either."
        )
