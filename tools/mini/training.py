"""The training loop. A step's data depends only on the seed and its number, so a resumed run equals an unbroken one."""

import random
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from agents.data.mini_math import problems
from tools.mini.lessons import Lessons
from tools.mini.network import TrainingNetwork
from tools.mini.rows import TrainingBatch, collate

_ROWS = 12  # in each of a step's two batches
_DRILL_ROWS = 10
_POOL_STEPS = 8  # rows are sorted by length within this many steps, which leaves little padding
_WARMUP_STEPS = 40
_DECAY_SHARE = 0.7
_MUON_RATE, _ADAM_RATE, _MOMENTUM, _WEIGHT_DECAY = 0.008, 0.01, 0.92, 0.02
_POINTER_WEIGHT, _PROBE_WEIGHT = 0.1, 0.6
_REPORT_STEPS = 100


@dataclass(frozen=True, slots=True)
class TrainingRun:
    """The training of one model."""

    name: str
    causal: bool
    steps: int
    seed: int


class Muon:
    """Momentum, orthogonalised (Jordan et al. 2024), on stacks of matrices.

    PyTorch's own does this in bfloat16, which is many times slower than float32 on most CPUs.
    """

    def __init__(self, parameters: list[nn.Parameter]) -> None:
        self._parameters = parameters
        self.momenta = [torch.zeros_like(parameter) for parameter in parameters]

    @torch.no_grad()
    def step(self, rate: float) -> None:
        """Apply the gradients."""
        for parameter, momentum in zip(self._parameters, self.momenta, strict=True):
            assert parameter.grad is not None
            momentum.lerp_(parameter.grad, 1 - _MOMENTUM)
            tall = parameter.shape[1] > parameter.shape[2]
            x = parameter.grad.lerp(momentum, _MOMENTUM)
            x = x.mT if tall else x
            x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-12)
            for _ in range(5):
                gram = x @ x.mT
                x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
            scale = max(1.0, parameter.shape[1] / parameter.shape[2]) ** 0.5
            parameter.mul_(1 - rate * _WEIGHT_DECAY).sub_(x.mT if tall else x, alpha=rate * scale)


def train(
    network: TrainingNetwork, lessons: Lessons, run: TrainingRun, checkpoint: Path, stop_at: int | None = None
) -> None:
    """Train to the end of the run, or to step `stop_at`, from the checkpoint if there is one."""
    muon = Muon(list(network.layers.parameters()))
    others = [parameter for name, parameter in network.named_parameters() if not name.startswith("layers.")]
    adam = torch.optim.Adam(others, betas=(0.9, 0.98), fused=True)
    done = 0
    if checkpoint.exists():
        state = torch.load(checkpoint)
        network.load_state_dict(state["network"])
        adam.load_state_dict(state["adam"])
        done, muon.momenta = state["steps"], state["momenta"]

    last = min(run.steps, run.steps if stop_at is None else stop_at)
    report = _Report()
    for step, batches in zip(range(done + 1, last + 1), _steps(lessons, run, done), strict=False):
        decay = min(1.0, (run.steps + 1 - step) / (run.steps * _DECAY_SHARE))
        total_weight = sum(batch.target_weights.sum() for batch in batches)
        network.zero_grad()
        for batch in batches:
            logits, hints = network(batch)
            loss = functional.cross_entropy(logits, batch.target_ids, reduction="none") @ batch.target_weights
            hinted = sum(
                hint * (_PROBE_WEIGHT if name == "probes" else _POINTER_WEIGHT) for name, hint in hints.items()
            )
            # The hints fade with the rate, which leaves the end of the run to the real task.
            torch.autograd.backward(loss / total_weight + hinted * decay / 2)
            report.add(batch, logits, hints)
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        rate = min(step / _WARMUP_STEPS, decay)
        muon.step(_MUON_RATE * rate)
        adam.param_groups[0]["lr"] = _ADAM_RATE * rate
        adam.step()

        if step % _REPORT_STEPS == 0 or step == last:
            print(f"{run.name} {step}/{run.steps} {report}", flush=True)
            report = _Report()
            state = {"network": network.state_dict(), "adam": adam.state_dict(), "momenta": muon.momenta, "steps": step}
            torch.save(state, checkpoint.with_suffix(".partial"))
            checkpoint.with_suffix(".partial").replace(checkpoint)


def _steps(lessons: Lessons, run: TrainingRun, done: int) -> Iterator[list[TrainingBatch]]:
    """The batches of each step after `done`: one of short rows, one of long rows, and arithmetic drills."""
    build = lessons.autoregressive if run.causal else lessons.diffusion
    for pool in count(done // _POOL_STEPS):
        seed = f"{run.name} {run.seed} {pool}"
        rng = random.Random(seed)
        rows = [build(rng, problem) for problem in islice(problems("train", seed), 2 * _ROWS * _POOL_STEPS)]
        rows.sort(key=lambda row: len(row.ids))
        groups = [rows[start : start + _ROWS] for start in range(0, len(rows), _ROWS)]
        for step, pair in enumerate(rng.sample(range(_POOL_STEPS), _POOL_STEPS), pool * _POOL_STEPS + 1):
            drills = [lessons.drill(rng, causal=run.causal) for _ in range(_DRILL_ROWS)]
            if step > done:
                yield [collate(group, causal=run.causal) for group in (groups[pair], groups[-1 - pair], drills)]


class _Report:
    """The share of rows with every target right, by task, and the hints' losses, on rows not yet trained on."""

    def __init__(self) -> None:
        self._started = time.monotonic()
        self._right: dict[str, list[float]] = defaultdict(list)
        self._hints: dict[str, list[float]] = defaultdict(list)

    def add(self, batch: TrainingBatch, logits: Tensor, hints: dict[str, Tensor]) -> None:
        hits = (logits.argmax(-1) == batch.target_ids).tolist()
        missed = {task for task, hit in zip(batch.tasks, hits, strict=True) if not hit}
        for task in set(batch.tasks):
            self._right[task[1]].append(task not in missed)
        for name, hint in hints.items():
            self._hints[name].append(hint.item())

    def __str__(self) -> str:
        right, hints = (
            ", ".join(f"{name} {sum(values) / len(values):.2f}" for name, values in sorted(table.items()))
            for table in (self._right, self._hints)
        )
        return f"({time.monotonic() - self._started:.0f} s) right: {right}; hint losses: {hints}"
