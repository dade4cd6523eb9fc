"""Repeating the runs of an export: the same problems, prompts, settings and plans, with the completions made anew."""

import logging
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from agents.data import Dataset, Problem, check_golds
from agents.data.problems import Shot
from agents.experiments.files import Experiment
from agents.experiments.fingerprints import edited_code
from agents.experiments.imported_plans import SuppliedPlans
from agents.experiments.pending import PendingRun, Selection
from agents.experiments.prepare import ResolvedExperiment, prepare
from agents.experiments.resolve import REFERENCE
from agents.experiments.spec import Data, Grid, Point, grid_of
from agents.grading import KINDS, check_grader
from agents.grading.kinds import grader_version
from agents.graph.corruptions import MISMATCHED, WRONG_STRATEGY, derangement
from agents.graph.planners import GivenPlans
from agents.graph.templates import model_template
from agents.importers.export_lines import PlanLine, RunLine, TraceLine, read_lines
from agents.importers.exports import ExportedRun, read_runs
from agents.models.catalog import Catalog
from agents.plugins import is_code, plugin_of
from store import InputError
from store.condition import Absent, Condition, record_of
from store.database import Database
from store.declarations import Declaration, DeclaredPair, arm_key, declarations_in
from store.plans import PlanSlot
from store.records import Generation
from store.settings import FLAGS, OFF
from store.stop_rules import ExportedRule, is_short

_log = logging.getLogger(__name__)


def prepare_repeat(
    path: Path, flags: Grid, given: Data, catalog: Catalog, database: Database, *, plans_only: bool = False
) -> ResolvedExperiment:
    """Rebuild the experiment that made the runs of an export."""
    refused = [
        *(axis for axis in flags if axis != "executor" and not all(map(is_code, flags[axis]))),
        *given.model_dump(exclude_none=True, exclude={"limit", "grader", "encoding"}),
    ]
    if refused or len(flags.get("executor", ())) > 1:
        flag = refused[0].replace("_", "-") if refused else "executor with several models"
        raise InputError(
            f"An export is repeated as it was, so --{flag} cannot be used with it. Use flags alone for a new condition."
        )
    runs = read_runs(path, given.encoding)
    traces = _traces(path, given.encoding)
    templates: dict[str, Any] = {}
    graphs: dict[str, Any] = {}
    template_names: dict[str, str] = {}
    graph_names: dict[str, str] = {}
    plan_texts: dict[str, GivenPlans] = {}
    plan_calls: dict[tuple[Point, str], dict[str, Generation]] = {}
    recorded: dict[Point, ExportedRun] = {}
    selections: dict[Point, Selection] = {}
    stop_rules: dict[Point, ExportedRule] = {}

    def template_of(condition: Mapping[str, Any]) -> str:
        """Each run, rung and member has a template of its own, rebuilt from the texts that it recorded."""
        label = f"{len(templates) + 1}:{condition['template']}"
        templates[label] = _template_keys(condition, catalog)
        template_names[label] = condition["template"]
        return label

    for number, (run, (line, own_traces)) in enumerate(zip(runs, traces, strict=True), 1):
        if not run.condition.get("prompt"):
            _log.warning("%s was imported from another tool, so it has no prompt to repeat.", run.name)
            continue
        own = _own_code(run, flags)
        try:
            label = template_of(run.condition)
            shots = _shots(run.condition)
            if run.condition.get("graph_settings"):
                own["graph"] = graph = f"{number}:graph"
                graphs[graph] = _graph_table(run, flags, template_of)
                graph_names[graph] = run.condition["graph"]
        except (KeyError, IndexError, TypeError, AttributeError):
            raise InputError(
                f"{path}: the prompts or the graph of {run.name} are incomplete. Export the run again."
            ) from None
        selection = _selection(run, given, path, shots)
        for seed in run.seeds or (None,):
            point = _point(run, {**own, "template": label, "seed": seed}, flags, str(path))
            texts, calls = _exported_plans(point, run, own_traces)
            if texts:  # two runs may give one name to different plans
                point = point.model_copy(update={"planner": f"{number}:plans"})
                plan_texts[point.planner] = texts
            for kind, by_problem in calls.items():
                plan_calls[point, kind] = by_problem
            recorded[point] = run
            selections[point] = selection
            if rule := _repeated_rule(line, len(selection.problems)):
                stop_rules[point] = rule
    if not recorded:
        raise InputError(f"{path} holds no run that thinkfirst made. Read it with: import {path} --from thinkfirst")
    resolved = prepare(
        Experiment(templates=templates, graphs=graphs, template_names=template_names, graph_names=graph_names),
        list(recorded),
        catalog,
        database,
        source=str(path),
        supplied=SuppliedPlans(plan_texts, plan_calls, _plans(path, given.encoding), _replies(path, given.encoding)),
        plans_only=plans_only,
        allowed_code=[value for values in flags.values() for value in values if is_code(value)],
    )
    if given.grader and given.grader not in KINDS:
        _warn_of_edited_grader(path, given.encoding, grader_version(given.grader))
    declarations = _declarations(runs, path, given.encoding)
    return replace(resolved, selections=selections, recorded=recorded, stop_rules=stop_rules, declarations=declarations)


def as_exported(resolved: ResolvedExperiment, point: Point, pending_run: PendingRun) -> PendingRun:
    """Give a repeated run its exported name, and warn if its model or code differs from the export."""
    recorded = resolved.recorded.get(point)
    if recorded is None:
        return pending_run
    then = recorded.condition.get("executor_model") or {}
    now = pending_run.run.condition["executor_model"]
    changed = [
        f"{key} {then.get(key)} is now {now.get(key)}" for key in {**then, **now} if then.get(key) != now.get(key)
    ]
    if changed and "unreachable" not in now:
        _log.warning("The executor is not the export's, so the texts may differ: %s.", "; ".join(changed))
    if edited := edited_code(recorded.condition, pending_run.run.condition, resolved.plugins):
        _log.warning(
            "The code of %s differs from the export's, so this is not an exact repeat of %s.",
            *(" and ".join(edited), recorded.name),
        )
    condition = record_of({**pending_run.run.condition, "plan_template": recorded.condition.get("plan_template")})
    run = replace(pending_run.run, name=recorded.name, condition=Condition(condition))
    repeats = arm_key(recorded.benchmark, recorded.data_hash, recorded.condition)
    return replace(pending_run, run=run, stop_rule=resolved.stop_rules.get(point), repeats=repeats)


def _declarations(runs: list[ExportedRun], path: Path, encoding: str | None) -> list[Declaration]:
    """An export's declarations. A comparison that came after its results is marked, so that it stays exploratory."""
    declarations = declarations_in(run.provenance for run in runs)
    if not declarations:
        return []
    solved: defaultdict[str, list[tuple[str, str]]] = defaultdict(list)  # by arm: each problem's key, and when
    for _, line in read_lines(path, encoding):
        if isinstance(line, RunLine):
            arm = arm_key(line.benchmark, line.data_hash, line.condition)
        elif isinstance(line, TraceLine) and line.completion:
            solved[arm].append((line.problem_key, line.completion.created_at))

    def marked(pair: DeclaredPair, declared_at: str) -> DeclaredPair:
        sides = (pair.treatment, pair.baseline)
        first, second = ({problem for problem, when in solved[side] if when < declared_at} for side in sides)
        return pair._replace(late=True) if first & second else pair

    return [each._replace(pairs=tuple(marked(pair, each.declared_at) for pair in each.pairs)) for each in declarations]


def _repeated_rule(line: RunLine, problems: int) -> ExportedRule | None:
    """The same problems keep their sequential test, and the same early stop inflates the same lift."""
    rule = line.stop_rule
    if rule and is_short(rule) and rule.get("n") == problems:
        return ExportedRule(line.number, rule)
    if rule and rule.get("comparisons"):
        return ExportedRule(line.number, {**rule, "n": problems, "of": problems})
    return None


def _warn_of_edited_grader(path: Path, encoding: str | None, version: str) -> None:
    name = version.partition("@")[0]
    traces = (line for _, line in read_lines(path, encoding) if isinstance(line, TraceLine))
    exported = {verdict.version for trace in traces for verdict in trace.verdicts}
    if any(each.startswith(f"{name}@") for each in exported - {version}):
        _log.warning("The code of %s differs from the export's, so the verdicts may differ too.", name)


def _trusted(run: ExportedRun, key: str, recorded: object, flags: Grid) -> object:
    """A setting as recorded; or, where it names code, the flag that names the same. A file chooses no code to run."""
    if not is_code(recorded):
        return recorded
    name = str(recorded).partition("@")[0]
    for value in flags.get(key, ()):
        if plugin_of(value).name == name:
            return value
    raise InputError(f"{run.name} was made with the code {name}. To run that code, name it with --{key}.")


def _own_code(run: ExportedRun, flags: Grid) -> dict[str, object]:
    """A planner's function is not needed where the export holds all its plans, as it does under the single graph."""
    keys = ("corrupt", "order", "planner") if run.condition.get("graph") else ("corrupt", "order")
    own = {key: value for key in keys if is_code(value := run.condition.get(FLAGS[key].name))}
    graph = run.condition.get("graph_settings")
    if isinstance(graph, dict) and isinstance(graph.get("given"), dict):  # settings that only its graph's calls use
        own |= graph["given"]
    return {key: _trusted(run, key, value, flags) for key, value in own.items()}


def _graph_table(run: ExportedRun, flags: Grid, template_of: Callable[[Mapping[str, Any]], str]) -> dict[str, Any]:
    settings = dict(run.condition["graph_settings"])
    resolved = settings.pop("resolved", None)

    def repeated(at: int, part: Mapping[str, Any]) -> dict[str, Any]:
        used = {key: value for key, value in part.items() if value is not None}
        condition = {**run.condition, **used, **(resolved[at] if resolved else {}), "graph_settings": None}
        changes = {key: _trusted(run, key, value, flags) for key, value in part.items()}
        return changes | {"template": template_of(condition), "instruction": OFF}

    return {"kind": _trusted(run, "graph", settings["kind"], flags)} | {
        name: [repeated(at, part) for at, part in enumerate(parts)]
        for name, parts in settings.items()
        if isinstance(parts, list)
    }


def _plans(path: Path, encoding: str | None) -> dict[PlanSlot, dict[str, list[Generation]]]:
    """Every plan of an export, among them those of rungs and members whose solutions were discarded."""
    plans: dict[PlanSlot, dict[str, list[Generation]]] = {}
    for _, line in read_lines(path, encoding):
        if isinstance(line, PlanLine):
            slot = PlanSlot(line.planner, line.format, line.budget, line.kind)
            plans.setdefault(slot, {}).setdefault(line.problem_key, []).append(line.generation)
    return plans


def _replies(path: Path, encoding: str | None) -> list[Generation]:
    """The calls that an export's graphs made with ``tools.ask``."""
    traces = (line for _, line in read_lines(path, encoding) if isinstance(line, TraceLine))
    calls = (call for trace in traces for call in (trace.plan_generation, *trace.calls))
    return [call for call in calls if isinstance(call, Generation) and call.role == "ask"]


def _traces(path: Path, encoding: str | None) -> list[tuple[RunLine, list[TraceLine]]]:
    """Each run's line, and its traces that have a plan."""
    runs: list[tuple[RunLine, list[TraceLine]]] = []
    for _, line in read_lines(path, encoding):
        if isinstance(line, RunLine):
            runs.append((line, []))
        elif isinstance(line, TraceLine) and line.plan is not None:
            runs[-1][1].append(line)
    return runs


def _point(run: ExportedRun, own: Mapping[str, object], flags: Grid, where: str) -> Point:
    """Every setting is spelled out, even one that is off, so that no preset of this machine has a say."""
    condition = Condition(run.condition)
    values = {
        **{
            key: OFF if condition.state(row.name) is Absent.OFF else condition.value(row.name)
            for key, row in FLAGS.items()
        },
        "benchmark": run.benchmark,
        "executor": flags.get("executor", (condition.executor,))[0],
        "gen_length": condition.get("gen_length") or condition.get("max_tokens"),
        **own,
        "instruction": None,  # its text is in the template
    }
    grid = grid_of({axis: value for axis, value in values.items() if value is not None}, where)
    return Point(**{axis: only[0] for axis, only in grid.items()})


def _template_keys(condition: Mapping[str, Any], catalog: Catalog) -> dict[str, Any]:
    keys = dict(condition["prompt"])
    if condition.get("shots"):
        keys["shot_reply"] = condition["shot_prompt"]["reply"]
    for prefix, field in (("plan", "plan_prompt"), ("wrong_strategy", "corruption_prompt")):
        if prompt := condition.get(field):
            keys |= {f"{prefix}_system": prompt["system"], f"{prefix}_message": prompt["message"]}
            keys["formats"] = {condition["format"]: prompt["format"]}
    of_own_graph = is_code((condition.get("graph_settings") or {}).get("kind"))
    if of_own_graph and condition.get("plan_prompt") and condition["planner"] != "self":
        # It may ask other planners too. They keep their own prompts, unless this one's were changed.
        usual = model_template(catalog.defaults(condition["planner"]))
        unchanged = [key for key in ("plan_system", "plan_message") if keys[key] == getattr(usual, key)]
        if keys["formats"].items() <= usual.formats.items():
            unchanged.append("formats")
        return {key: text for key, text in keys.items() if key not in unchanged}
    return keys


def _shots(condition: Mapping[str, Any]) -> tuple[Shot, ...]:
    examples = condition["shot_prompt"]["examples"] if condition.get("shots") else ()
    return tuple(Shot(*(str(example[part]) for part in Shot._fields)) for example in examples)


def _selection(run: ExportedRun, given: Data, path: Path, shots: tuple[Shot, ...]) -> Selection:
    grader = given.grader or run.grader or "numeric"
    if grader not in KINDS and not given.grader:  # a file from someone else must not choose what code runs here
        raise InputError(f"{run.name} was graded by the function {grader}. To run that code, name it with --grader.")
    check_grader(grader)
    problems = {each.key: Problem(each.id, each.text, each.gold, each.fields) for each in run.problems}
    task = (run.condition.get("plan_prompt") or run.condition.get("corruption_prompt") or {}).get("task", "")
    dataset = Dataset(
        run.benchmark, run.condition["prompt"]["instruction"], grader, tuple(problems.values()), str(path), task=task
    )
    selected = dict.fromkeys(run.selected)
    if given.limit:
        selected |= dict.fromkeys(problem.key for problem in dataset.sample(None))
    chosen = [problems[key] for key in selected][: given.limit]
    if grader == "stdio":  # an export has only the hashes of LiveCodeBench's tests
        check_golds(dataset, chosen)
    return Selection(dataset, chosen, shots=lambda count, file: shots)


def _exported_plans(
    point: Point, run: ExportedRun, traces: list[TraceLine]
) -> tuple[GivenPlans | None, dict[str, dict[str, Generation]]]:
    """A run's plans as bare texts, or as calls by kind and problem. A hosted planner would not write them again."""
    calls: dict[str, dict[str, Generation]] = {}
    plans = {trace.problem_key: (trace.plan, trace.plan_generation) for trace in traces}
    of_a_graph = bool(run.condition.get("graph"))
    if point.planner == REFERENCE or (of_a_graph and (run.condition.get("plan_prompt") or is_code(point.planner))):
        return None, calls  # the resolver makes them again, or finds each by its request
    if point.corrupt == MISMATCHED:
        ring = derangement((problem.key for problem in run.problems), point.seed or 0)
        plans |= {
            ring[trace.problem_key]: (trace.plan_shown, trace.corruption_generation)
            for trace in traces
            if trace.corruption_changed is not None
        }
    if point.corrupt == WRONG_STRATEGY:
        calls[WRONG_STRATEGY] = {
            trace.problem_key: trace.corruption_generation for trace in traces if trace.corruption_generation
        }
    if run.condition.get("plan_prompt"):
        calls["plan"] = {key: call for key, (_, call) in plans.items() if call}
    elif point.planner and point.planner != "none":
        texts = {key: text or "" for key, (text, _) in plans.items()}
        return GivenPlans(point.planner, texts, point.format, run.condition.get("budget")), calls
    return None, calls
