"""The table of settings, with one row for each choice that can change a run's text.

Flags, experiment-file keys, the Python API's arguments, filters, run names, labels and CSV columns all come from it.

To add a setting:

1. Add a `Setting` to `_ROWS`. Its default must be what thinkfirst did before the setting existed. Leave
   `always_stored` off: the default then stays out of keys, and stored runs are still found.
2. Use its value. For a decoding setting, add a field with the same name and default to `executor.Decoding`.
   A setting of another group is read where a condition is resolved, in ``agents/experiments/resolve.py``.

Neither the schema nor `store.condition` has to change.
"""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

DEFAULT_EXECUTOR = "llada"
DEFAULT_TEMPLATE = "paper"
SINGLE = "single"  # the default graph: at most one plan, then one solution
OFF = "none"  # how a flag, a file and a filter spell a setting that is off

Group = Literal["plan", "executor", "decoding", "graph"]
Kind = Literal[
    "name",  # any text
    "code",  # a name, FILE.py:NAME or a function
    "whole",  # a whole number from 0
    "count",  # a whole number from 1
    "size",  # a count, or a multiple of the default, such as 1.5x
    "amount",  # a number from 0
    "chance",  # above 0 and at most 1
    "share",  # from 0 to 1
    "switch",  # true or false
]

Record = Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Setting:
    """One row of the table.

    Attributes:
        name: The setting's field in a stored condition, a filter and a CSV file.
        group: What it controls. A "plan" setting is used only with a planner, and a "decoding" one only with a
            diffusion executor.
        kind: The values that it accepts.
        default: Its value where neither the user nor a preset gives one.
        metavar: What ``--help`` calls the value.
        help: The flag's help text. A row without one is recorded, but has no flag.
        key: Its spelling as a flag, a file's key and an argument, where that is not `name`.
        can_be_off: Whether "none" turns it off, even where a preset turns it on. It is then stored as None.
        applies: A further test of whether a stored condition uses it, beyond the test for its group.
        always_stored: Stored even at its default. Never set this on a new row, or no stored run would match its key.
        phrase: How a report words it, with "{}" for the value. If it is just "{}", run names show the value alone too.
        brings: Stored fields that change whenever this setting does. They are not reported as further differences.
    """

    name: str
    group: Group
    kind: Kind
    default: Any
    metavar: str = ""
    help: str = ""
    _: KW_ONLY
    key: str = ""
    can_be_off: bool = False
    applies: Callable[[Record], object] = lambda _: True
    always_stored: bool = False
    phrase: str = ""
    brings: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "key", self.key or self.name)

    @property
    def flag(self) -> str:
        return f"--{self.key.replace('_', '-')}"

    def used_by(self, record: Record) -> bool:
        """Whether the setting matters to a stored condition. One that is turned off still matters."""
        if self.group == "plan" and record.get("planner") in (None, OFF):
            return False
        if self.group == "decoding" and not _has_diffusion_executor(record):
            return False
        return bool(self.applies(record))

    def in_name(self, value: Any) -> str:
        """The setting as part of a run's name, such as "budget-50"."""
        label = self.key.replace("_", "-")
        if value is True:
            return label
        if value and self.phrase == "{}":
            return base_name(value)
        return f"{label}-{base_name(value)}"

    def in_words(self, value: Any) -> str:
        """The setting as part of a label in a report, such as "64 steps"."""
        words = self.name.replace("_", " ")
        if value is True:
            return words
        if value is not None and self.phrase:
            return self.phrase.format(show(value))
        return f"{words} {show(value)}"


def show(value: object) -> str:
    """A value as a filter spells it."""
    return OFF if value is None else str(value)


def base_name(value: object) -> str:
    """A value without its folder, organisation or address: "hf:org/model@url" becomes "model"."""
    path = show(value).partition("@")[0]
    last_part = path.rstrip("/").rpartition("/")[2]
    return last_part.removeprefix("hf:") or show(value)


def _has_diffusion_executor(record: Record) -> bool:
    return record.get("block_length") is not None


def _has_shots(record: Record) -> bool:
    return bool(record.get("shots"))


_PROMPTS = ("plan_prompt", "corruption_prompt")
_PLAN_DECODING = ("planner_model.decoding", "corruption_model.decoding")  # of a diffusion model that writes plans

# A grid varies its last axis fastest, and a name lists its settings in this order.
# fmt: off
_ROWS = (
    Setting("executor", "executor", "name", None, "MODEL",
            "llada, dream, small, mini, a folder, a hub id, or an AR model.",
            always_stored=True, brings=("executor_model", "sampler")),
    Setting("planner", "plan", "code", None, "MODEL",
            "sonnet, haiku, llama, mini-ar, self, none, file:PLANS.jsonl, FILE.py:NAME, or any model.",
            always_stored=True, brings=("planner_model",)),
    Setting("graph", "graph", "code", SINGLE, "NAME", "single (default), cascade, vote, repair or FILE.py:NAME.",
            phrase="{}", brings=("accept", "signal", "samples", "remask_below", "graph_settings")),
    Setting("accept", "graph", "share", None, "P", "The confidence at which a cascade stops. Default: 0.95."),
    Setting("signal", "graph", "name", None, "NAME", "What stops a cascade: confidence (default) or agreement."),
    Setting("samples", "graph", "count", None, "N", "The solutions that vote. Default: 5."),
    Setting("remask_below", "graph", "share", None, "P",
            "A repair starts at the first token less confident than this. Default: 0.9."),
    Setting("format", "plan", "name", "hybrid", "NAME",
            "The plan's: strategy, outline, constraints or hybrid (default).",
            always_stored=True, phrase="{}", brings=_PROMPTS),
    Setting("budget", "plan", "size", 100, "TOKENS", "The longest plan. Default: 100, or the planner's preset.",
            always_stored=True, brings=_PLAN_DECODING),
    Setting("planner_temperature", "plan", "amount", 0.3, "T", "Default: 0.3.",
            always_stored=True, brings=_PLAN_DECODING),
    Setting("plan_seed", "plan", "whole", 0, "N", "Another draw of the plans. Default: 0.", always_stored=True),
    Setting("corruption", "plan", "code", None, "NAME",
            "shuffled, random-tokens, mismatched, perturbed-numbers, wrong-strategy, redact-answer, empty, "
            "FILE.py:NAME or none.",
            key="corrupt", can_be_off=True, always_stored=True, phrase="{}",
            brings=("corruption_writer", "corruption_model", "corruption_prompt")),
    Setting("corruption_writer", "plan", "name", None, "MODEL",
            "Who writes wrong-strategy plans. Default: the planner.",
            key="writer", always_stored=True, brings=("corruption_model",)),
    Setting("placement", "plan", "name", "message", "WHERE",
            "message (default); canvas pins the plan's steps along the canvas; markers pins only their numbers."),
    Setting("template", "executor", "name", DEFAULT_TEMPLATE, "FILE",
            "A TOML file of prompt texts, or a bundled template's name.",
            always_stored=True, brings=("prompt", "shot_prompt.reply", "plan_template", *_PROMPTS)),
    Setting("instruction", "executor", "name", None, "FILE",
            "What the executor is told before each problem, or none for the benchmark's own.",
            can_be_off=True, brings=("prompt.instruction",)),
    Setting("quantize", "executor", "name", None, "KIND",
            "int8 halves a diffusion executor's memory. Approximate. Default: none.",
            can_be_off=True, applies=_has_diffusion_executor, phrase="{}",
            brings=("executor_model.quantize", "planner_model.quantize", "corruption_model.quantize")),
    Setting("gen_length", "decoding", "size", 256, "TOKENS",
            "The canvas (256), or an AR executor's token limit (1024).", always_stored=True, phrase="length {}"),
    Setting("steps", "decoding", "size", 128, "N",
            "Denoising steps. Default: half the length, or the preset's ratio.",
            always_stored=True, phrase="{} steps"),
    Setting("block_length", "decoding", "count", 32, "TOKENS", "Default: 32.", always_stored=True),
    Setting("temperature", "decoding", "amount", 0.0, "T", "The executor's. Default: 0.", always_stored=True),
    Setting("cfg_scale", "decoding", "amount", 0.0, "W", "Classifier-free guidance. Default: 0.", always_stored=True),
    Setting("guide", "executor", "name", "prompt", "PART", "What --cfg-scale masks: prompt (default) or plan.",
            applies=lambda record: record.get("cfg_scale")),
    Setting("order", "decoding", "code", "low-confidence", "NAME",
            "low-confidence (default), random, entropy, topk-margin, maskgit-plus, origin, sequential or FILE.py:NAME.",
            always_stored=True, phrase="{}"),
    Setting("schedule", "decoding", "name", "llada", "NAME", "llada (default) or dream.", always_stored=True),
    Setting("top_k", "decoding", "count", None, "K", "Draw among the K likeliest tokens.",
            can_be_off=True, always_stored=True),
    Setting("top_p", "decoding", "chance", None, "P", "Draw among the likeliest tokens, up to this total.",
            can_be_off=True, always_stored=True),
    Setting("ban_eos", "decoding", "switch", False, "", "Never write the end-of-text token.", always_stored=True),
    Setting("defer_end_tokens", "decoding", "switch", False, "", "Write end tokens last in a block.",
            always_stored=True),
    Setting("cache", "decoding", "name", "none", "KIND", "none (default), prefix or dual. Faster, and approximate.",
            always_stored=True),
    Setting("threshold", "decoding", "chance", None, "P", "Write every token this probable at once. Approximate.",
            can_be_off=True, always_stored=True),
    Setting("commit", "decoding", "name", None, "RULE",
            "frechet writes as many tokens as are likely to be right together. Approximate.",
            can_be_off=True, phrase="{}"),
    Setting("window", "decoding", "whole", None, "N", "Keep only N masks beyond the block, and the last. Approximate.",
            can_be_off=True),
    Setting("focus", "decoding", "count", None, "N",
            "With --cache dual, run only the newest tokens and N open positions. Approximate.", can_be_off=True),
    Setting("refresh", "decoding", "share", None, "SHARE",
            "With --cache dual, run only this share of the prompt again at each block. Approximate.", can_be_off=True),
    Setting("sampler", "decoding", "name", None, "NAME",
            "A block model's: llada2.0, llada2.1, llada2.2, sdar or nemotron. Default: its own.",
            brings=("editing_threshold", "max_post_steps", "num_to_transfer")),
    Setting("steps_per_block", "decoding", "count", None, "N", "A block model's steps. Default: one for each token.",
            phrase="{} steps a block"),
    Setting("editing_threshold", "decoding", "share", None, "P",
            "LLaDA2.1 and 2.2 replace a token by one more probable than this."),
    Setting("max_post_steps", "decoding", "whole", None, "N", "The most passes that edit a full block. Default: 16."),
    Setting("num_to_transfer", "decoding", "count", None, "N", "The fewest tokens that a pass of LLaDA2.1 writes."),
    Setting("early_stop", "decoding", "switch", True, always_stored=True),
    # The paper gives no limit for its AR control; this one leaves room for a worked MATH500 solution.
    Setting("max_tokens", "executor", "count", 1024, always_stored=True, phrase="length {}"),
    Setting("seed", "executor", "whole", 42, "N", "Of the corruption and of the executor's draws. Default: 42.",
            always_stored=True),
    Setting("shots", "executor", "whole", 0, "N", "Worked examples from the train split, before each problem.",
            phrase="{} shots", brings=("shot_prompt", "shots_as", "shots_from")),
    Setting("shots_as", "executor", "name", "turns", "FORM", "turns (default), or text in the one message.",
            applies=_has_shots),
    Setting("shots_from", "executor", "name", None, "FILE", "Take the shots from the start of this file.",
            can_be_off=True, applies=_has_shots, brings=("shot_prompt",)),
    Setting("no_chat_template", "executor", "switch", False, "",
            "Give the executor plain text, as base models need, and cut a run-on.", brings=("shots_as",)),
    # The name of a template that changes only the planner's prompts. `template` then names the executor's own.
    Setting("plan_template", "plan", "name", None, key="template", can_be_off=True, brings=_PROMPTS),
)
# fmt: on

SETTINGS: Mapping[str, Setting] = {row.name: row for row in _ROWS}
FLAGS: Mapping[str, Setting] = {row.key: row for row in _ROWS if row.help}
"""The rows that users set, by their key."""
DEFAULTS: Mapping[str, Any] = {row.name: row.default for row in _ROWS}
SEEDS = ("seed", "plan_seed")


def names_in(group: Group) -> tuple[str, ...]:
    """The names of a group's settings, in the table's order."""
    return tuple(row.name for row in _ROWS if row.group == group)


def row_for(spelling: str) -> Setting | None:
    """The row that a user means by a name or a key, with hyphens or underscores."""
    name = spelling.strip().replace("-", "_")
    return SETTINGS.get(name) or FLAGS.get(name)
