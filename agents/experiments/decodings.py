"""A diffusion model's settings, from its defaults and those that the user gave."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from agents.experiments.spec import sized
from agents.models.local.diffusion_gemma import Renoising
from agents.models.protocol import Sampling
from executor import Decoding
from executor.decoding import FAST, OWN_SETTINGS
from store import InputError
from store.settings import SETTINGS


def solving_decoding(defaults: Mapping[str, Any], given: Mapping[str, Any]) -> Decoding:
    """Unless they are given, steps keep their ratio to the length, or to the block in a block family."""
    usual = Decoding(**defaults)
    length = sized(given.get("gen_length"), usual.gen_length)
    if usual.sampler is None and "sampler" not in given:
        block_length = given.get("block_length") or (length if usual.blocks == 1 else usual.block_length)
        steps_per_block = max(1, round(block_length * usual.total_steps / usual.gen_length))
        steps = sized(given.get("steps"), steps_per_block * max(1, length // max(1, block_length)))
        return replace(usual, **{**given, "gen_length": length, "block_length": block_length, "steps": steps})
    # A preset's settings for its own sampler give way to another sampler, and its steps to any that are given.
    dropped = (
        "steps",
        *(OWN_SETTINGS if given.get("sampler", usual.sampler) != usual.sampler else ["steps_per_block"]),
    )
    settings = {**{key: value for key, value in defaults.items() if key not in dropped}, **given, "gen_length": length}
    share = (usual.own("steps_per_block") or usual.block_length) / usual.block_length  # steps for each token
    if "steps" in given:
        settings["steps"] = sized(given["steps"], max(1, round(length * share)))
    elif share != 1 and "steps_per_block" not in given and given.get("sampler", usual.sampler) == usual.sampler:
        settings["steps_per_block"] = max(1, round(share * settings.get("block_length", usual.block_length)))
    return Decoding(**settings)


def planning_decoding(solving: Decoding, budget: int, temperature: float) -> Decoding:
    """The same way of decoding, on a canvas of the budget rounded up to whole blocks."""
    blocks = -(-budget // solving.block_length)
    settings: dict[str, Any] = {"gen_length": blocks * solving.block_length, "temperature": temperature}
    if solving.sampler is None:
        settings["steps"] = blocks * max(1, solving.total_steps // solving.blocks)
    elif solving.steps is not None:
        settings["steps"] = blocks * solving.own("steps_per_block")
    return replace(solving, **settings)


def outside_our_loop(name: str, sampling: Sampling, given: Mapping[str, Any]) -> Sampling:
    """The settings of a served diffusion model or DiffusionGemma. One that it would ignore is refused."""
    for setting, value in given.items():
        if setting == "steps_per_block" and isinstance(sampling, Renoising):
            sampling = replace(sampling, steps_per_block=value)
        elif setting in ("temperature", "planner_temperature") and value == sampling.temperature:
            continue
        elif setting != "gen_length" and value is not None:
            instead = (
                "It takes --gen-length and --steps-per-block, and the rest from its generation_config.json"
                if isinstance(sampling, Renoising)
                else "Its server decides that when it starts: record such settings as launch in its preset"
            )
            flag = "--fast" if FAST.items() <= given.items() else SETTINGS[setting].flag
            raise InputError(f"{name} would ignore {flag}. {instead}.")
    return sampling
