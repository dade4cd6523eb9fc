"""``train planner`` and ``train executor``: learn a LoRA adapter from a stored run."""

import shlex
from dataclasses import asdict, dataclass
from importlib.util import find_spec
from typing import TYPE_CHECKING, Annotated, Any

import typer

from agents.commands.flags import value_flag, with_groups
from agents.commands.progress import Meter, interruptible, prints_to_stderr, this_command
from store import InputError
from store.commands.output import Db, Json, console, notice, plain, print_json

if TYPE_CHECKING:
    from agents.learning.output import OutputFolder
    from agents.learning.teacher import Teacher
    from agents.learning.training import Training
    from agents.models.trained import Role, TrainingRecord

app = typer.Typer(help="Train a planner or an executor on a run's right answers.", no_args_is_help=True)


RunFlag = Annotated[str, value_flag("RUN", "The teacher: a run's name or id.")]
OutputFlag = Annotated[str, value_flag("FOLDER", "A new folder for the adapter.")]


@dataclass(frozen=True, slots=True)
class TrainingFlags:
    """The keys of a preset's ``training`` table, which come between these and the defaults."""

    epochs: Annotated[float | None, value_flag("N", "Passes over the examples. Default: 3, or the preset's.")] = None
    batch_size: Annotated[int | None, value_flag("N", "Examples in a step, over all devices. Default: 16.")] = None
    micro_batch: Annotated[
        int | None, value_flag("N", "Examples on a device at once. Default: 1, or the preset's.")
    ] = None
    learning_rate: Annotated[float | None, value_flag("RATE", "At its peak. Default: 0.0001, or the preset's.")] = None
    rank: Annotated[int | None, value_flag("N", "Of the LoRA adapter. Default: 16.")] = None
    seed: Annotated[int | None, value_flag("N", "Of the first weights, the order and the masks. Default: 0.")] = None


@dataclass(frozen=True, slots=True)
class RunningFlags:
    device: Annotated[str, value_flag("NAME", "auto (default) or cpu. CUDA_VISIBLE_DEVICES chooses among GPUs.")] = (
        "auto"
    )
    dtype: Annotated[str, value_flag("NAME", "auto (bfloat16 on an accelerator, else float32), or one of those.")] = (
        "auto"
    )
    trust_remote_code: Annotated[
        bool, typer.Option("--trust-remote-code", help="Let an hf: model run its own code.")
    ] = False
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Count the examples and estimate the memory, and stop.")
    ] = False
    db: Db = None
    as_json: Json = False


@app.command("planner")
@with_groups
def planner(
    context: typer.Context,
    *,
    run: RunFlag,
    model: Annotated[str, value_flag("MODEL", "The model to train: hf:ID, hf:FOLDER or mini-ar.")],
    output: OutputFlag,
    settings: TrainingFlags,
    running: RunningFlags,
) -> None:
    """Teach a small model to write the run's plans. Repeat the command to resume."""
    _train(context, "planner", run, model, output, settings, running)


@app.command("executor")
@with_groups
def executor(
    context: typer.Context,
    *,
    run: RunFlag,
    output: OutputFlag,
    model: Annotated[str | None, value_flag("MODEL", "The model to train. Default: the run's executor.")] = None,
    keep_plan: Annotated[
        bool, typer.Option("--keep-plan", help="Learn to follow the plans, in place of doing without them.")
    ] = False,
    settings: TrainingFlags,
    running: RunningFlags,
) -> None:
    """Teach a diffusion model the run's solutions, without their plans. Repeat the command to resume."""
    _train(context, "executor", run, model, output, settings, running, keep_plan)


def _train(
    context: typer.Context,
    role: "Role",
    run: str,
    model: str | None,
    output: str,
    settings: TrainingFlags,
    running: RunningFlags,
    keep_plan: bool = False,
) -> None:
    if not (find_spec("peft") and find_spec("accelerate")):
        raise InputError('train needs its extra. Run pip install accelerate peft, or in a clone pip install ".[train]"')
    from agents.learning.output import OutputFolder
    from agents.learning.teacher import read_teacher
    from store.database import Database

    folder = OutputFolder(output)
    with Database.open(running.db, as_it_is=True) as database:
        teacher = read_teacher(database, run)
    with prints_to_stderr():
        training = _prepare(role, teacher, model or str(teacher.run.executor), settings, running, keep_plan)
        from agents.learning.training import check_memory, is_first_process

        speaks = is_first_process()
        if speaks:
            notice(_describe(training))
        check_memory(training)
        record = None if running.dry_run else _fit(context, training, folder, speaks)
    if speaks and running.as_json:
        print_json(_summary(training, folder, record))
    elif speaks and record:
        (_, before), (_, after) = record.validation_losses[0], record.validation_losses[-1]
        named = shlex.quote(output if output.startswith(("/", "./", "../", "~")) else f"./{output}")
        said = f"The validation loss went from {before:.4f} to {after:.4f}. Use the adapter as --{role} {named}"
        console().print(plain(said), soft_wrap=True)


def _prepare(
    role: "Role", teacher: "Teacher", name: str, flags: TrainingFlags, running: RunningFlags, keep_plan: bool
) -> "Training":
    from agents.models.catalog import Catalog, Machine
    from agents.models.trained import TrainingSettings

    catalog = Catalog(Machine(trust_remote_code=running.trust_remote_code))
    given = {key: value for key, value in asdict(flags).items() if value is not None}
    settings = TrainingSettings.checked({**catalog.defaults(name).training, **given}, "the training")

    from agents.learning.students import ExecutorStudent, PlannerStudent, Student

    student: Student
    if role == "planner":
        student = PlannerStudent(catalog, name, teacher.run, teacher.traces)
    else:
        student = ExecutorStudent(catalog, name, teacher.run, keep_plan)

    from agents.learning.training import own_placement, prepare_training  # Trainer takes seconds to import

    return prepare_training(teacher, student, settings, own_placement(running.device, running.dtype))


def _describe(training: "Training") -> str:
    teacher, placement = training.teacher, training.placement
    left_out = {
        "not right": teacher.problems - teacher.leaked - len(teacher.traces),
        "with a leaked plan": teacher.leaked,
        "too long or empty": training.unusable,
        "held out": len(training.held_out),
    }
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in left_out.items() if count)
    return (
        f"{len(training.examples):,} examples from the {teacher.problems:,} problems of {teacher.run.name} "
        f"({reasons}). {training.steps:,} steps of {training.settings.batch_size} on {training.student.model.name}, "
        f"in about {training.needed_bytes / 1e9:.1f} GB on {placement.device} in {placement.dtype}."
    )


def _fit(context: typer.Context, training: "Training", folder: "OutputFolder", speaks: bool) -> "TrainingRecord":
    from agents.learning.trainer import Progress
    from agents.learning.training import train

    if not speaks:
        return train(training, folder, on_step=lambda _: None)
    done = folder.steps_saved
    if done:
        notice(f"Going on from step {done:,}, which {folder.work.name} holds.")
    try:
        with interruptible(), Meter(training.steps, done) as meter:

            def show(progress: Progress) -> None:
                status = f"loss {progress.loss:.4f}, validation loss {progress.validation_loss:.4f}"
                meter.update(progress.step, progress.step - done, status)

            return train(training, folder, show)
    except KeyboardInterrupt:
        notice(f"Interrupted. To go on from step {folder.steps_saved:,}: {this_command(context)}", "yellow")
        raise


def _summary(training: "Training", folder: "OutputFolder", record: "TrainingRecord | None") -> dict[str, Any]:
    return {
        "output": str(folder.path) if record else None,
        "model": training.student.model.name,
        "run": training.teacher.run.name,
        "examples": len(training.examples),
        "held_out": len(training.held_out),
        "leaked": training.teacher.leaked,
        "unusable": training.unusable,
        "steps": training.steps,
        "processes": training.processes,
        "settings": training.settings.model_dump(),
        "estimated_bytes": training.needed_bytes,
        "validation_losses": record.validation_losses if record else [],
    }
