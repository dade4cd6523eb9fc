"""Fitting a LoRA adapter with transformers' Trainer, on one device or on each process of ``accelerate launch``."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from random import Random
from typing import Any

import peft
import torch
from accelerate import PartialState
from torch import Tensor
from transformers import PrinterCallback, Trainer, TrainerCallback, TrainingArguments, set_seed

from agents.learning.output import OutputFolder
from agents.learning.students import Student
from agents.models.trained import TrainingSettings
from executor import Placement
from executor.training import Example, TrainingRow, collate, weighted_loss
from store import InputError, RunFailed
from store.keys import derive_seed

_WARMUP_SHARE = 0.1
_VALIDATIONS = 10  # in one training, besides the one before its first step
_MOST_UNSAVED_STEPS = 50


@dataclass(frozen=True, slots=True)
class Progress:
    """Where a training stands after a step."""

    step: int
    loss: float
    validation_loss: float  # the latest


class Rows(torch.utils.data.Dataset[TrainingRow]):
    """Every row of a training, in order: the examples, shuffled for each epoch, each time with new masks.

    A row depends on its index alone. So neither a resume nor the number of devices changes what a step learns from.
    """

    def __init__(self, student: Student, examples: Sequence[Example], count: int, seed: int) -> None:
        self._student, self._examples, self._count, self._seed = student, examples, count, seed
        self._epoch = lru_cache(maxsize=1)(self._shuffled)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> TrainingRow:
        epoch, place = divmod(index, len(self._examples))
        return self._student.row(self._epoch(epoch)[place], Random(derive_seed(self._seed, "masks", str(index))))

    def _shuffled(self, epoch: int) -> list[Example]:
        return Random(derive_seed(self._seed, "epoch", str(epoch))).sample(self._examples, len(self._examples))


class Learner(torch.nn.Module):
    """The adapted network with its loss. A checkpoint of it holds only the adapter's tensors, and is no model."""

    _keys_to_ignore_on_save = None  # Trainer reads this when it loads a checkpoint

    def __init__(self, student: Student, network: Any) -> None:
        super().__init__()
        self.student, self.network = student, network

    def forward(
        self, lengths: Tensor, ids: Tensor, reads: Tensor, targets: Tensor, weights: Tensor
    ) -> dict[str, Tensor]:
        logits = self.student.logits(self.network, ids, lengths.tolist(), reads)
        return {"loss": weighted_loss(logits, targets, weights)}

    def state_dict(self, *_: Any, **__: Any) -> dict[str, Tensor]:  # type: ignore[override]
        return {name: weight.detach() for name, weight in self.named_parameters() if weight.requires_grad}


def with_adapter(student: Student, placement: Placement, settings: TrainingSettings) -> Any:
    """The student's network, with a new LoRA adapter on the matrices of every layer."""
    network, placing = student.load(placement, checkpointing=placement.kind != "cpu")
    set_seed(settings.seed)
    adapted = peft.get_peft_model(network, peft.LoraConfig(r=settings.rank, lora_alpha=2 * settings.rank, **placing))
    source, config = student.model.weights.checkpoint.source, adapted.peft_config["default"]
    config.base_model_name_or_path = source.repo or str(source.folder)
    config.revision = source.folder.name if source.repo else None
    if isinstance(config.target_modules, set):  # whose order would differ from run to run, and the fingerprint with it
        config.target_modules = sorted(config.target_modules)
    return adapted


def rows_in_a_pass(settings: TrainingSettings, processes: int) -> int:
    """The most rows, up to `micro_batch`, that divide a process's share of a step into equal passes."""
    share, left_over = divmod(settings.batch_size, processes)
    if left_over:
        raise InputError(
            f"--batch-size {settings.batch_size} cannot be shared by {processes} processes: give a multiple."
        )
    return max(size for size in range(1, min(share, settings.micro_batch) + 1) if share % size == 0)


def fit(
    learner: Learner,
    rows: Rows,
    validation: Rows,
    settings: TrainingSettings,
    placement: Placement,
    output: OutputFolder,
    key: str,
    on_step: Callable[[Progress], None],
) -> list[tuple[int, float]]:
    """Train from the last whole checkpoint on, if there is one. Gives the validation losses, each with its step."""
    processes, steps = PartialState().num_processes, len(rows) // settings.batch_size
    pass_size, between_validations = rows_in_a_pass(settings, processes), math.ceil(steps / _VALIDATIONS)
    saved = output.steps_saved
    arguments = TrainingArguments(
        output_dir=str(output.checkpoints),
        use_cpu=placement.kind == "cpu",
        bf16=placement.dtype == "bfloat16",
        max_steps=steps,
        train_sampling_strategy="sequential",
        per_device_train_batch_size=pass_size,
        gradient_accumulation_steps=settings.batch_size // processes // pass_size,
        learning_rate=settings.learning_rate,
        warmup_steps=int(_WARMUP_SHARE * steps),
        lr_scheduler_type="linear",
        seed=settings.seed,
        eval_strategy="steps",
        eval_steps=between_validations,
        eval_on_start=not saved,
        per_device_eval_batch_size=1,
        prediction_loss_only=True,
        save_steps=min(between_validations, _MOST_UNSAVED_STEPS),
        save_total_limit=2,  # the older one is whole while the newer one is written
        logging_steps=1,
        logging_nan_inf_filter=False,
        label_names=["targets"],
        remove_unused_columns=False,
        ddp_find_unused_parameters=learner.student.role == "planner",  # which may have a vision tower
        dataloader_pin_memory=False,
        disable_tqdm=True,
        report_to="none",
        log_level="error",
    )
    arguments._n_gpu = min(arguments.n_gpu, 1)  # or one process would copy the model to every GPU that it sees
    trainer = Trainer(learner, arguments, collate, rows, validation, callbacks=[_Watcher(output, key, on_step)])
    trainer.remove_callback(PrinterCallback)
    trainer.train(resume_from_checkpoint=str(output.checkpoint(saved)) if saved else None)
    losses = dict(_validation_losses(trainer.state))
    if steps not in losses:
        losses[steps] = trainer.evaluate()["eval_loss"]
    return list(losses.items())


def _validation_losses(state: Any) -> list[tuple[int, float]]:
    return [(entry["step"], entry["eval_loss"]) for entry in state.log_history if "eval_loss" in entry]


class _Watcher(TrainerCallback):
    """Reports each step, stops a training that has diverged, and marks each checkpoint once it is whole."""

    def __init__(self, output: OutputFolder, key: str, on_step: Callable[[Progress], None]) -> None:
        self._output, self._key, self._on_step = output, key, on_step

    def on_log(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        logs = kwargs["logs"]
        if not all(math.isfinite(logs.get(name, 0)) for name in ("loss", "eval_loss", "grad_norm")):
            raise RunFailed(
                f"The loss stopped being finite at step {state.global_step}, so no adapter was written. Lower "
                "--learning-rate, and give --output a new folder."
            )
        if "loss" in logs:
            _, latest = _validation_losses(state)[-1]
            self._on_step(Progress(state.global_step, logs["loss"], latest))

    def on_save(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        PartialState().wait_for_everyone()  # each process writes a file of its own
        if state.is_world_process_zero:
            self._output.mark_whole(state.global_step, self._key)
