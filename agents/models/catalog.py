"""The catalog, which turns a model's name into an object that can be called."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from agents.models.hosted.endpoints import endpoint_of
from agents.models.machine import Machine
from agents.models.naming import PLANNER_WORDS, parse_target
from agents.models.presets import Defaults, Preset, Presets
from agents.models.protocol import TextModel
from executor.device import QUANTIZATIONS
from store import InputError
from store.errors import unknown

if TYPE_CHECKING:
    from agents.models.local.engine import Engine
    from agents.models.local.weights import Weights

__all__ = ["Catalog", "Defaults", "Machine"]


class Catalog:
    """The models of one command. Looking one up loads nothing and asks no server."""

    def __init__(self, machine: Machine | None = None) -> None:
        self.machine = machine or Machine()
        self._presets = Presets()
        self._models: dict[str, TextModel] = {}
        self._weights: dict[TextModel, Weights] = {}
        self._engine: Engine | None = None

    def model(self, name: str, quantize: str | None = None) -> TextModel:
        """The one object for this model, whichever of its names is used. It keeps the name first asked for.

        Quantised weights are a model of their own. Only a local diffusion model has them; any other is given as it is.
        """
        preset = self.preset(name)
        self._presets.check_trusted(preset)
        if quantize and quantize not in QUANTIZATIONS:
            raise unknown("quantisation", quantize, ["none", *QUANTIZATIONS])
        if quantize and preset.denoises and preset.target.kind != "diffusion":
            raise InputError(f"{name} would ignore --quantize. Only checkpoints in thinkfirst's own loop take it.")
        quantize = quantize if preset.target.kind == "diffusion" else None
        key = repr((preset.target, preset.service, quantize))
        if key not in self._models:
            self._models[key] = self._build(self.canonical(name), preset, quantize)
        return self._models[key]

    def prefer_commit(self, model: TextModel, used: Callable[[str], Sequence[str]]) -> None:
        """Pin a hub model to a commit that was used before, if that commit holds the same model."""
        if model in self._weights:
            self._weights[model].prefer_commit(used)

    def defaults(self, name: str) -> Defaults:
        """The settings that this model has unless the user gives others."""
        return self.preset(name).defaults

    def canonical(self, name: str) -> str:
        """The preset that an alias stands for; any other name as it is."""
        return self._presets.aliases.get(name, name)

    def aliases_of(self, names: Collection[str]) -> dict[str, str]:
        """The aliases of these presets, each with the preset that it stands for."""
        return {alias: name for alias, name in self._presets.aliases.items() if name in names}

    def preset(self, name: str) -> Preset:
        """All that the presets say of a model, however it is named."""
        known = self._presets.by_name.get(self.canonical(name))
        if known is not None:
            return known
        if not name.strip():
            raise InputError(f"A model's name is empty. Choose from {', '.join(self.preset_names())}.")
        if name in PLANNER_WORDS or name.startswith("file:"):
            raise InputError(f"{name!r} can only be a planner. Name a model here, such as llada or mini.")
        target = parse_target(name, Path.cwd())
        if target is None:
            raise unknown("model", name, [*self._presets.by_name, *self._presets.aliases])
        preset = self._presets.for_target(target)
        if target.in_folder and not os.path.isdir(target.model):  # noqa: PTH112 - pathlib's raises on a long name
            raise InputError(f"{target.model} is not a folder. Name the folder that holds the model's config.json.")
        return preset

    def is_bundled(self, name: str) -> bool:
        """Whether a preset that we ship describes this model, under whichever name."""
        return bool(self._presets.bundled_facts(self.preset(name).target))

    def preset_names(self) -> list[str]:
        return list(self._presets.by_name)

    def awaiting_trust(self) -> dict[str, list[str]]:
        """The presets that are refused until `thinkfirst trust` is run, each with what it would do."""
        return self._presets.awaiting_trust

    def key_variables(self) -> dict[str, list[str]]:
        """Each environment variable that presets take a key from, with those presets' names."""
        users: dict[str, list[str]] = {}
        for name, preset in self._presets.by_name.items():
            variable = endpoint_of(preset, self._presets).key_variable if preset.target.hosted else None
            if variable:
                users.setdefault(variable, []).append(name)
        return users

    async def aclose(self) -> None:
        """End every model's work, threads and connections. Weights in this process stay loaded for the next command."""
        if self._engine is not None:
            await self._engine.aclose()
        for model in self._models.values():
            await model.aclose()

    def _build(self, name: str, preset: Preset, quantize: str | None) -> TextModel:
        return self._build_hosted(name, preset) if preset.target.hosted else self._build_local(name, preset, quantize)

    def _build_hosted(self, name: str, preset: Preset) -> TextModel:
        from agents.models.hosted.anthropic_api import AnthropicModel
        from agents.models.hosted.openai_api import OpenAIModel

        adapter = AnthropicModel if preset.target.kind == "anthropic" else OpenAIModel
        return adapter(name, preset.target.model, preset.service, endpoint_of(preset, self._presets))

    def _build_local(self, name: str, preset: Preset, quantize: str | None) -> TextModel:
        from agents.models.local.model import AutoregressiveModel, DiffusionGemmaModel, DiffusionModel
        from agents.models.local.weights import Weights

        if self._engine is None:
            self._engine = _new_engine(self.machine)
        weights = Weights(preset.target, self.machine, quantize)
        model: TextModel
        if preset.target.kind == "diffusion":
            model = DiffusionModel(name, weights, self._engine)
        elif preset.target.kind == "diffusion-gemma":
            model = DiffusionGemmaModel(name, weights, self._engine)
        else:
            model = AutoregressiveModel(name, weights, self._engine)
        self._weights[model] = weights
        return model


def _new_engine(machine: Machine) -> Engine:
    if machine.uses_ray:
        from agents.models.local.cluster import Cluster

        return Cluster(machine)
    from agents.models.local.engine import InProcess

    return InProcess(machine)
