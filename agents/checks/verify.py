"""``doctor --verify``: whether one model works on this machine, found by running it. Nothing is stored."""

from __future__ import annotations

import asyncio
import platform
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING

from agents.data import Dataset, Problem, instruction_for
from agents.data.mini_math import test_problems
from agents.experiments.files import Experiment
from agents.experiments.pending import Selection, make_run
from agents.experiments.resolve import Resolver
from agents.experiments.run import run_async
from agents.experiments.spec import Grid, Point
from agents.grading.agreement import read_answer
from agents.grading.numbers import parse_number
from agents.models.catalog import Catalog, Machine
from agents.models.local.model import AutoregressiveModel, DiffusionModel
from agents.models.protocol import CallError, Prompt, Request, Segment, TextModel
from executor import Decoding, resolve_device
from executor.checks.verify import Check
from executor.device import reported_card
from store import VERSION, InputError
from store.database import Database
from store.settings import names_in

if TYPE_CHECKING:
    from executor import Placement

EASY_PROBLEMS = (
    ("Rosa has 3 pencils and buys 4 more. How many pencils does she have?", 7),
    ("A shelf holds 12 books. Omar takes 5 of them. How many books are left on the shelf?", 7),
    ("What is 6 times 4?", 24),
    ("There are 3 boxes with 5 eggs in each. How many eggs are there?", 15),
    ("Four friends share 20 grapes equally. How many grapes does each friend get?", 5),
    ("A bus has 18 passengers. At the next stop 9 more get on. How many passengers are on the bus now?", 27),
    ("Lena is 8 years old. How old will she be in 6 years?", 14),
    ("What is 50 minus 20?", 30),
    ("A ticket costs 9 dollars. How many dollars do 2 tickets cost?", 18),
    ("Kofi has 10 marbles. He wins 6 and then loses 3. How many marbles does he have now?", 13),
    ("A spider has 8 legs. How many legs do 4 spiders have?", 32),
    ("A rope of 22 meters is cut into 2 equal pieces. How many meters long is each piece?", 11),
)
ENOUGH_RIGHT = 9  # of the twelve: a small model may slip, and a broken one gets hardly any
_TOKEN_CHECK_PROMPTS = 4
_LIBRARIES = ("torch", "transformers", "tokenizers", "huggingface_hub", "numpy")

Local = AutoregressiveModel | DiffusionModel


@dataclass(frozen=True, slots=True)
class Verification:
    """The checks that were run on one model, and what they were run on."""

    model: str
    checks: Sequence[Check]
    facts: dict[str, str]  # of the machine and the model, with no key and no path

    @property
    def passed(self) -> bool:
        return all(check.passed is not False for check in self.checks)

    @property
    def verdict(self) -> str:
        if self.passed:
            return f"PASS: {self.model} works on this machine."
        failed = "; ".join(check.name for check in self.checks if check.passed is False)
        return f"FAIL: do not start a long run with {self.model} here. Failed: {failed}."

    @property
    def block(self) -> str:
        """Markdown for a bug report."""
        marks = {True: "ok", False: "FAIL", None: "-"}
        facts = [f"{name}: {value}" for name, value in self.facts.items()]
        checks = [f"{marks[check.passed]:<4} {check.name}: {check.detail}" for check in self.checks]
        return "\n".join(["```", *facts, "", *checks, "", self.verdict, "```"])


def verify(name: str, flags: Grid, machine: Machine, db: Path | None) -> Verification:
    """Run the checks. Bad input raises, and whatever goes wrong once the model is asked to run is a failed check."""
    if machine.uses_ray:
        raise InputError("--verify checks one device of this machine. Drop --workers and --ray-address.")
    for axis, values in flags.items():
        if axis not in (*names_in("decoding"), "template", "max_tokens", "quantize", "seed") or len(values) > 1:
            raise InputError(f"--verify runs one model once, with no plan, so it takes no such setting: drop {axis}.")
    catalog = Catalog(machine)
    model = catalog.model(name, next((each for each in flags.get("quantize", ()) if each != "none"), None))
    model.check()
    easy_requests = (
        _easy_requests(name, flags, catalog, db) if isinstance(model, Local) else []
    )  # first: it settles a hub commit
    identity = dict(model.identity())
    facts = {"thinkfirst": VERSION, "python": platform.python_version(), "system": platform.platform()}
    facts["model"] = ", ".join(f"{key} {value}".removeprefix("model ") for key, value in identity.items() if value)
    checks: list[Check] = []
    if isinstance(model, Local):
        placement = resolve_device(machine.device, machine.dtype)
        facts |= _machine_facts(placement) | {"compile": str(machine.compile).lower()}
        facts["settings"] = ", ".join(f"{k} {v}" for k, v in easy_requests[0][0].settings.resolved().items() if v)
        work = _check_local(model, easy_requests, placement, checks)
    else:
        facts |= {library: metadata.version(library) for library in ("anthropic", "openai")}
        work = _check_hosted(model, checks)

    async def checked() -> None:
        try:
            await work
        except (CallError, InputError) as error:
            checks.append(Check("Runs", False, str(error).replace(str(Path.home()), "~")))
        finally:
            await catalog.aclose()

    run_async(checked())
    return Verification(name if name in catalog.preset_names() else str(identity["model"]), checks, facts)


def _easy_requests(name: str, flags: Grid, catalog: Catalog, db: Path | None) -> list[tuple[Request, int]]:
    """The easy problems as ``eval`` would ask them, with no plan, and their answers."""
    point = Point(**{axis: values[0] for axis, values in flags.items()}, executor=name, planner="none")
    in_mini_family = (point.template or catalog.defaults(name).template) == "mini"
    easy = [(each.text, each.answer) for each in test_problems(len(EASY_PROBLEMS))] if in_mini_family else EASY_PROBLEMS
    problems = [Problem(str(index), text, str(answer)) for index, (text, answer) in enumerate(easy)]
    dataset = Dataset("verify", instruction_for("numeric"), "numeric", tuple(problems), "verify")
    with Database.open(db, missing_ok=True) as database:
        resolver = Resolver(Experiment(), catalog, database)
        resolver.check(point)
        condition = make_run(resolver, point, Selection(dataset, problems), "solve").condition
    return [(condition.request(problem, None), answer) for problem, (_, answer) in zip(problems, easy, strict=True)]


async def _check_hosted(model: TextModel, checks: list[Check]) -> None:
    prompt = Prompt((Segment("", "Reply with one word: ready"),))
    reply = await model.generate(Request(prompt, model.sampling(32, 0.0), retry_lost=False))
    cost = "an unknown price" if reply.cost_usd is None else f"${reply.cost_usd:.5f}"
    checks.append(Check("One call", True, f"{reply.text.strip()[:40]!r} in {reply.latency_s:.1f} s, for {cost}"))


async def _check_local(
    model: Local, easy_requests: Sequence[tuple[Request, int]], placement: Placement, checks: list[Check]
) -> None:
    settings = easy_requests[0][0].settings
    caches: Sequence[str] = ()
    checks.append(await model.check_files())
    if isinstance(model, DiffusionModel) and isinstance(settings, Decoding):
        prompts = [request.prompt for request, _ in easy_requests[:_TOKEN_CHECK_PROMPTS]]
        token_checks, caches = await model.check_tokens(prompts, settings)
        checks += token_checks
        if not token_checks[0].passed:
            return
    else:
        checks.append(Check("Fast against plain", None, "does not apply, as this model has no denoising loop of ours"))
        await model.generate(easy_requests[0][0])  # so that loading is not timed
    started = time.perf_counter()
    checks.append(await _check_answers("Easy problems", model, easy_requests))
    rate = len(easy_requests) / (time.perf_counter() - started)
    for cache in caches:
        assert isinstance(settings, Decoding)
        cached = [(replace(request, settings=replace(settings, cache=cache)), gold) for request, gold in easy_requests]
        checks.append(await _check_answers(f"Easy problems, cache {cache}", model, cached))
    checks.append(Check("Speed", None, f"{rate:.3g} easy problems a second, in batches of up to {model.batch_size}"))
    checks.append(Check("Peak memory", None, _peak_memory(placement)))


async def _check_answers(name: str, model: TextModel, easy_requests: Sequence[tuple[Request, int]]) -> Check:
    replies = await asyncio.gather(*(model.generate(request) for request, _ in easy_requests))
    wrong = [
        (reply.text, gold)
        for reply, (_, gold) in zip(replies, easy_requests, strict=True)
        if parse_number(read_answer("numeric", reply.text, "", reply.stop_reason == "end") or "") != gold
    ]
    right = len(easy_requests) - len(wrong)
    detail = f"{right} of {len(easy_requests)} right, where {ENOUGH_RIGHT} are needed"
    if right < ENOUGH_RIGHT:
        detail += f"; in place of {wrong[0][1]} it wrote {wrong[0][0][:120]!r}"
    return Check(name, right >= ENOUGH_RIGHT, detail)


def _peak_memory(placement: Placement) -> str:
    import torch

    if placement.kind == "cuda":
        return f"{torch.cuda.max_memory_reserved(placement.device) / 1e9:.1f} GB on {placement.device}"
    if placement.kind == "mps":
        return f"{torch.mps.driver_allocated_memory() / 1e9:.1f} GB held on mps at the end"
    if sys.platform == "win32":
        return "not measured on Windows"
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return f"{peak / 1e9:.1f} GB for the whole process"


def _machine_facts(placement: Placement) -> dict[str, str]:
    import torch

    device = f"{placement.device}, {placement.card}, {placement.free_bytes / 1e9:.1f} GB free"
    if placement.kind == "cuda":
        capability = ".".join(map(str, torch.cuda.get_device_capability(placement.device)))
        card = reported_card()
        device += f", compute capability {capability}, CUDA {torch.version.cuda}, driver {card and card.driver}"
    return {"libraries": ", ".join(f"{name} {metadata.version(name)}" for name in _LIBRARIES), "device": device}
