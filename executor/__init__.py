"""Masked diffusion on token ids: checkpoints, one network and one denoising loop.

To follow a prompt, start at `Model.stream` in model.py. It keeps a `Batch` (batch.py) full and steps it. A step
(filling.py) runs the network (forward.py), picks a token for each open position (choice.py), and writes the best of
them to the canvas (slots.py). The settings are in decoding.py, the ways to run less of a prompt are in reuse.py, and
the likelihood of a text is in scoring.py.

Names load on first use, so `Decoding`, `locate` and `inspect` import neither torch nor transformers.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from executor.decoding import SAMPLER_VERSION, Decoding, Order
    from executor.device import Placement, resolve_device
    from executor.errors import InputError, is_out_of_memory
    from executor.loading.checkpoint import Checkpoint, inspect
    from executor.loading.source import Source, locate
    from executor.model import Model, load
    from executor.records import AttentionRecord, AttentionShares, Completion, Job, Score, Step

_MODULES = {
    "loading.checkpoint": ("Checkpoint", "inspect"),
    "decoding": ("SAMPLER_VERSION", "Decoding", "Order"),
    "device": ("Placement", "resolve_device"),
    "errors": ("InputError", "is_out_of_memory"),
    "model": ("Model", "load"),
    "records": ("AttentionRecord", "AttentionShares", "Completion", "Job", "Score", "Step"),
    "loading.source": ("Source", "locate"),
}

__all__ = [
    "SAMPLER_VERSION",
    "AttentionRecord",
    "AttentionShares",
    "Checkpoint",
    "Completion",
    "Decoding",
    "InputError",
    "Job",
    "Model",
    "Order",
    "Placement",
    "Score",
    "Source",
    "Step",
    "inspect",
    "is_out_of_memory",
    "load",
    "locate",
    "resolve_device",
]


def __getattr__(name: str) -> object:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"executor.{module}"), name)
    raise AttributeError(f"module 'executor' has no attribute {name!r}")
