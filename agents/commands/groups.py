"""Flags that several commands share. A command takes a whole group as one argument."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import asdict, dataclass, is_dataclass
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

if TYPE_CHECKING:
    from agents.experiments.settings import Data, Grid
    from agents.models.catalog import Machine

T = TypeVar("T")


def _flag(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, show_default=False)


def _switch(name: str, text: str) -> Any:
    return typer.Option(name, help=text, show_default=False)


@dataclass(frozen=True, slots=True)
class PlanFlags:
    planner: Annotated[
        str | None, _flag("MODEL", "sonnet, haiku, llama, mini-ar, self, none, file:PLANS.jsonl, or any model.")
    ] = None
    format: Annotated[str | None, _flag("NAME", "The plan's: strategy, outline, constraints or hybrid (default).")] = (
        None
    )
    budget: Annotated[str | None, _flag("TOKENS", "The longest plan. Default: 100, or the planner's preset.")] = None
    planner_temperature: Annotated[str | None, _flag("T", "Default: 0.3.")] = None
    plan_seed: Annotated[str | None, _flag("N", "Another draw of the plans. Default: 0.")] = None
    corrupt: Annotated[
        str | None,
        _flag("NAME", "shuffled, random-tokens, mismatched, perturbed-numbers, wrong-strategy, redact-answer or none."),
    ] = None
    writer: Annotated[str | None, _flag("MODEL", "Who writes wrong-strategy plans. Default: the planner.")] = None
    template: Annotated[str | None, _flag("FILE", "A TOML file of prompt texts, or a bundled template's name.")] = None
    seed: Annotated[str | None, _flag("N", "Of the corruption and of the executor's draws. Default: 42.")] = None


@dataclass(frozen=True, slots=True)
class ExecutorFlags:
    executor: Annotated[
        str | None, _flag("MODEL", "llada, dream, small, mini, a folder, a hub id, or an AR model.")
    ] = None
    gen_length: Annotated[str | None, _flag("TOKENS", "The canvas (256), or an AR executor's token limit (1024).")] = (
        None
    )
    steps: Annotated[str | None, _flag("N", "Denoising steps. Default: half the length, or the preset's ratio.")] = None
    block_length: Annotated[str | None, _flag("TOKENS", "Default: 32.")] = None
    temperature: Annotated[str | None, _flag("T", "The executor's. Default: 0.")] = None
    cache: Annotated[str | None, _flag("KIND", "none (default), prefix or dual. Faster, and approximate.")] = None
    threshold: Annotated[str | None, _flag("P", "Write every token this probable at once. Approximate.")] = None
    cfg_scale: Annotated[str | None, _flag("W", "Classifier-free guidance. Default: 0.")] = None
    order: Annotated[
        str | None, _flag("NAME", "low-confidence (default), random, entropy, topk-margin, maskgit-plus, origin.")
    ] = None
    schedule: Annotated[str | None, _flag("NAME", "llada (default) or dream.")] = None
    top_k: Annotated[str | None, _flag("K", "Draw among the K likeliest tokens.")] = None
    top_p: Annotated[str | None, _flag("P", "Draw among the likeliest tokens, up to this total.")] = None
    ban_eos: Annotated[bool | None, _switch("--ban-eos", "Never write the end-of-text token.")] = None
    defer_end_tokens: Annotated[bool | None, _switch("--defer-end-tokens", "Write end tokens last in a block.")] = None


@dataclass(frozen=True, slots=True)
class DataFlags:
    benchmark: Annotated[
        str | None,
        _flag("NAME", "gsm8k, math500, humaneval, countdown, sudoku, dart5, arc-challenge, aime24, mini-math."),
    ] = None
    data: Annotated[str | None, _flag("FILE", "A local copy of the benchmark or, alone, your own problems.")] = None
    limit: Annotated[int | None, _flag("N", "A seeded sample. A larger one contains a smaller.")] = None
    instruction: Annotated[str | None, _flag("FILE", "What the executor is told before each problem.")] = None
    grader: Annotated[str | None, _flag("KIND", "numeric, math, choice, exact, code or file.py:function.")] = None
    problem_column: Annotated[str | None, _flag("NAME", "The column of --data with the problems.")] = None
    gold_column: Annotated[str | None, _flag("NAME", "The column with the right answers.")] = None
    id_column: Annotated[str | None, _flag("NAME", "The column with the ids.")] = None

    def settings(self) -> "Data":
        from agents.experiments.settings import data_of

        return data_of({key: value for key, value in asdict(self).items() if key != "benchmark"}, "")


@dataclass(frozen=True, slots=True)
class MachineFlags:
    device: Annotated[str, _flag("NAME", "auto (default), cpu, cuda, cuda:N or mps.")] = "auto"
    dtype: Annotated[str, _flag("NAME", "auto (bfloat16 on an accelerator, else float32), or one of those.")] = "auto"
    batch_size: Annotated[int | None, _flag("N", "Default: what free memory allows.")] = None
    deterministic: Annotated[
        bool, _switch("--deterministic", "No text depends on a batch's other members, even in bf16.")
    ] = False
    compile: Annotated[bool, _switch("--compile", "Compile the network with torch.compile.")] = False
    workers: Annotated[int | None, _flag("N", "One executor on each of N GPUs, through Ray.")] = None
    ray_address: Annotated[str | None, _flag("ADDRESS", "Use this Ray cluster's GPUs.")] = None
    trust_remote_code: Annotated[bool, _switch("--trust-remote-code", "Let an hf: model run its own code.")] = False

    def machine(self) -> "Machine":
        from agents.models.catalog import Machine

        return Machine(**asdict(self))


@dataclass(frozen=True, slots=True)
class SpendingFlags:
    dry_run: Annotated[
        bool, _switch("--dry-run", "Show the work and its cost. Nothing is loaded, called or stored.")
    ] = False
    max_cost: Annotated[float | None, _flag("USD", "Stop before this command's spending could pass this.")] = None
    batch_api: Annotated[bool, _switch("--batch-api", "Buy Anthropic plans at half price. It can take a day.")] = False
    skip_unavailable: Annotated[
        bool, _switch("--skip-unavailable", "Do what your keys and devices allow, and list the rest.")
    ] = False


def axes(*groups: PlanFlags | ExecutorFlags, benchmark: str | None = None) -> "Grid":
    """The flags that were given, as a grid."""
    from agents.experiments.settings import flag_grid

    return flag_grid(
        {"benchmark": benchmark} | {key: value for group in groups for key, value in asdict(group).items()}
    )


def with_groups(command: Callable[..., T]) -> Callable[..., T]:
    """Show Typer each group's fields in its place, and hand the command the group."""
    parameters = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        name: each.annotation for name, each in parameters.items() if is_dataclass(each.annotation)
    }
    members = {name: inspect.signature(group).parameters for name, group in groups.items()}
    flat = [
        member for name, each in parameters.items() for member in (members[name].values() if name in groups else [each])
    ]

    @functools.wraps(command)
    def flattened(**given: Any) -> T:
        made = {name: group(**{key: given.pop(key) for key in members[name]}) for name, group in groups.items()}
        return command(**given, **made)

    flattened.__signature__ = inspect.Signature([each.replace(kind=each.KEYWORD_ONLY) for each in flat])  # type: ignore[attr-defined]
    flattened.__annotations__ = {each.name: each.annotation for each in flat}
    return flattened
