"""From a teacher run to an adapter's folder: choose the examples, check the memory, fit, and write the result."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass

from accelerate import PartialState

import executor
from agents.learning.output import OutputFolder
from agents.learning.students import PlannerStudent, Student
from agents.learning.teacher import FEWEST_EXAMPLES, Teacher
from agents.learning.trainer import Learner, Progress, Rows, fit, rows_in_a_pass, with_adapter
from agents.models.trained import RECORD_FILE, TrainingRecord, TrainingSettings
from executor import Placement
from executor.device import DTYPE_BYTES
from executor.loading.vocabulary import quiet_transformers
from executor.training import Example
from store import InputError
from store.keys import derive_seed, digest

_HELD_OUT_SHARE = 0.05
_MOST_HELD_OUT = 200


@dataclass(frozen=True, slots=True)
class Training:
    """A training that has been checked, and has yet to load a weight."""

    teacher: Teacher
    student: Student
    settings: TrainingSettings
    placement: Placement
    examples: dict[str, Example]  # by problem key
    held_out: list[Example]  # for the validation loss

    @property
    def steps(self) -> int:
        return math.ceil(self.settings.epochs * len(self.examples) / self.settings.batch_size)

    @property
    def processes(self) -> int:
        return int(PartialState().num_processes)

    @property
    def unusable(self) -> int:
        """The teacher's right answers that gave no example."""
        return len(self.teacher.traces) - len(self.examples) - len(self.held_out)

    @property
    def needed_bytes(self) -> int:
        """An estimate of one device's peak memory."""
        examples = [*self.examples.values(), *self.held_out]
        rows = rows_in_a_pass(self.settings, self.processes)
        tokens = rows * max(len(each.prompt_ids) + len(each.answer_ids) for each in examples)
        answer_tokens = rows * max(len(each.answer_ids) for each in examples)
        logit_rows = tokens if isinstance(self.student, PlannerStudent) else answer_tokens
        weight_bytes = self.student.model.weights.needed_bytes(self.placement.dtype)
        return weight_bytes + working_bytes(self.student.sizes, self.placement, self.settings.rank, tokens, logit_rows)


def working_bytes(
    sizes: tuple[int, int, int, int], placement: Placement, rank: int, tokens: int, logit_rows: int
) -> int:
    """The memory that training needs beside the weights, for a pass of this many tokens."""
    layers, width, mlp_width, vocabulary = sizes
    itemsize = DTYPE_BYTES[placement.dtype]
    adapter = layers * rank * (11 * width + 3 * mlp_width) * 16  # a weight, its gradient and Adam's two, in float32
    one_layer = tokens * (12 * width + 5 * mlp_width) * itemsize
    # With gradient checkpointing only each layer's input is kept. The layer at work also holds its gradients.
    kept = layers * (one_layer if placement.kind == "cpu" else tokens * width * itemsize)
    logits = logit_rows * vocabulary * (itemsize + 12)  # and in float32 their copy, softmax and gradient
    return adapter + kept + 2 * one_layer + logits


def own_placement(device: str, dtype: str) -> Placement:
    """This process's device. Under ``accelerate launch`` it also joins the other processes."""
    if device not in ("auto", "cpu"):
        raise InputError(f"--device must be auto or cpu, not {device!r}. Choose GPUs with CUDA_VISIBLE_DEVICES.")
    state = PartialState(cpu=executor.resolve_device(device).kind == "cpu")
    placement = executor.resolve_device(str(state.device) if state.device.type == "cuda" else state.device.type, dtype)
    if placement.dtype == "float16":
        raise InputError("Training does not run in float16. Use --dtype bfloat16 or float32.")
    return placement


def is_first_process() -> bool:
    """Whether this is the process that prints and writes. Call `own_placement` first."""
    return bool(PartialState().is_main_process)


def prepare_training(teacher: Teacher, student: Student, settings: TrainingSettings, placement: Placement) -> Training:
    """Make the examples, and hold some out. The same problems are held out whatever the seed."""
    traces = sorted(teacher.traces, key=lambda trace: derive_seed(0, "held out", trace.problem.key))
    usable = [(trace.problem.key, example) for trace in traces if (example := student.example(trace))]
    if len(usable) < FEWEST_EXAMPLES:
        raise InputError(
            f"Only {len(usable)} of the {len(traces)} right answers of {teacher.run.name} give an example, and "
            f"training needs at least {FEWEST_EXAMPLES}. The others have no text or are too long for "
            f"{student.model.name}."
        )
    held = min(math.ceil(_HELD_OUT_SHARE * len(usable)), _MOST_HELD_OUT)
    return Training(teacher, student, settings, placement, dict(usable[held:]), [each for _, each in usable[:held]])


def check_memory(training: Training) -> None:
    """Raise `InputError` if the estimate is more than the device has free."""
    needed, placement = training.needed_bytes, training.placement
    if needed > (free := placement.free_bytes):
        ways = ["lower --micro-batch"] if training.settings.micro_batch > 1 else []
        if placement.dtype == "float32":
            ways.append("use --dtype bfloat16")
        raise InputError(
            f"Training {training.student.model.name} needs about {needed / 1e9:.1f} GB, and {placement.device} has "
            f"{free / 1e9:.1f} GB free: {', '.join([*ways, 'free some memory'])}, or choose a smaller model."
        )


def train(training: Training, output: OutputFolder, on_step: Callable[[Progress], None]) -> TrainingRecord:
    """Fit the adapter and write its folder, going on from any checkpoint that the same training left."""
    student, settings = training.student, training.settings
    record = TrainingRecord(
        role=student.role,
        preset=student.preset,
        base=student.model.weights.checkpoint.identity,
        run=training.teacher.run.name,
        benchmark=training.teacher.run.benchmark,
        settings=settings.model_dump(),
        steps=training.steps,
        problems=sorted(training.examples),
    )
    examples = list(training.examples.values())
    # A resume may change the micro-batch, which changes the memory and not the result.
    key = digest([record.base, settings.model_dump(exclude={"micro_batch"}), *map(repr, examples)])
    rows = Rows(student, examples, training.steps * settings.batch_size, settings.seed)
    validation = Rows(student, training.held_out, len(training.held_out), seed=0)
    with output.claimed(key) if is_first_process() else nullcontext(), quiet_transformers():
        PartialState().wait_for_everyone()
        network = with_adapter(student, training.placement, settings)
        learner = Learner(student, network)
        record.validation_losses = fit(learner, rows, validation, settings, training.placement, output, key, on_step)
        PartialState().wait_for_everyone()
        if is_first_process():
            with output.writing() as folder:
                # peft writes its config last, so even the draft does not load before it is whole.
                (folder / RECORD_FILE).write_text(record.model_dump_json(indent=1), encoding="utf-8")
                network.save_pretrained(folder, save_embedding_layers=False)
                (folder / "README.md").unlink(missing_ok=True)  # an empty form of a model card
    PartialState().destroy_process_group()
    return record
