"""A PEFT LoRA adapter, as changes to its base's weights."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping

import torch
from torch import Tensor

from executor.errors import InputError
from executor.loading.files import StoredTensor, read_headers, read_json, read_tensor
from executor.loading.source import ADAPTER_CONFIG, ADAPTER_FILE, Source
from executor.network.products import Weight

_LORA_PART = re.compile(r"(.+)\.lora_(A|B|embedding_A|embedding_B|magnitude_vector)(\.weight)?")


class Adapter:
    """Every tensor in the adapter's file is applied, or the adapter is refused."""

    def __init__(self, source: Source) -> None:
        folder = source.fetch_weights()
        self._name = source.name
        self._settings = read_json(folder / ADAPTER_CONFIG)
        self._parts: dict[str, dict[str, StoredTensor]] = defaultdict(dict)  # by the base tensor's name
        for key, stored in read_headers([folder / ADAPTER_FILE]).items():
            name = key.removeprefix("base_model.model.")
            if lora := _LORA_PART.fullmatch(name):
                self._parts[f"{lora[1]}.weight"][lora[2]] = stored
            else:  # modules_to_save, trained biases and resized embeddings are stored whole
                self._parts[name.replace(".base_layer.", ".")]["whole"] = stored

    def changes(self, name: str) -> bool:
        """Whether the adapter touches this tensor of the base."""
        return name in self._parts

    def vocab_rows(self, *names: str) -> int | None:
        """The rows of the embedding or head, by these names, if it is held whole. Training may have resized it."""
        wholes = (self._parts[name].get("whole") for name in names if name in self._parts)
        return next((whole.shape[0] for whole in wholes if whole and whole.shape), None)

    def check(self, base: Mapping[str, Weight]) -> None:
        """Raise `InputError` unless each of the adapter's tensors fits one of the base's."""
        if not self._parts:
            raise self._misfit("it holds no tensors")
        for name, parts in self._parts.items():
            if name not in base:
                raise self._misfit(f"the base has no {name}")
            shapes, shape = {part: stored.shape for part, stored in parts.items()}, tuple(base[name].shape)
            rank = (shapes.get("A") or shapes.get("embedding_A") or (0,))[0]
            expected = {"whole": shape} if "whole" in parts else {}
            if "embedding_A" in parts:
                expected |= {"embedding_A": (rank, shape[0]), "embedding_B": (shape[-1], rank)}
            elif parts.keys() != {"whole"}:
                expected |= {"A": (rank, shape[-1]), "B": (shape[0], rank)}
                if self._settings.get("use_dora"):
                    expected["magnitude_vector"] = shape[:1]
            if shapes != expected:
                raise self._misfit(f"for {name} it has {shapes}, where {expected} would fit")

    def merge(self, name: str, weight: Tensor) -> Tensor:
        """The base's tensor with the adapter applied, in float32 on the host."""
        parts = {part: read_tensor(stored).float() for part, stored in self._parts[name].items()}
        weight = parts.get("whole", weight).cpu().float()
        if "embedding_A" in parts:
            down, up = parts["embedding_A"], parts["embedding_B"]
            return weight.addmm(down.t(), up.t(), alpha=self._scale(name, len(down)))
        if "A" in parts:
            weight = weight.addmm(parts["B"], parts["A"], alpha=self._scale(name, len(parts["A"])))
        if "magnitude_vector" in parts:  # DoRA keeps the direction of each row, and learns its length
            weight = weight * (parts["magnitude_vector"] / weight.square().sum(dim=1).sqrt()).unsqueeze(1)
        return weight

    def _scale(self, name: str, rank: int) -> float:
        module = name.removesuffix(".weight")
        patterns = self._settings.get("alpha_pattern") or {}
        matches = (alpha for pattern, alpha in patterns.items() if re.fullmatch(rf"(.*\.)?({pattern})", module))
        alpha = next(matches, self._settings.get("lora_alpha"))
        if not isinstance(alpha, int | float):
            raise self._misfit(f"its lora_alpha is {alpha!r}")
        return alpha / (math.sqrt(rank) if self._settings.get("use_rslora") else rank)

    def _misfit(self, cause: str) -> InputError:
        return InputError(
            f"The adapter {self._name} does not fit its base ({cause}): check base_model_name_or_path in its "
            f"{ADAPTER_CONFIG}, or merge it with peft and name the merged folder."
        )


def with_rows(weight: Tensor, rows: int) -> Tensor:
    """An embedding or head, resized. A new row is the mean of the others, so its logit is never the highest."""
    if rows <= len(weight):
        return weight[:rows]
    return torch.cat([weight, weight.mean(0, keepdim=True).expand(rows - len(weight), *weight.shape[1:])])
