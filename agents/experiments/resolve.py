"""From a point of a grid to a condition: defaults filled in, and models looked up."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Final, cast, get_args

from agents.data import Dataset, Problem
from agents.experiments.decodings import outside_our_loop, planning_decoding, solving_decoding
from agents.experiments.files import Experiment, read_instruction, read_toml
from agents.experiments.fingerprints import order_fingerprint, planner_fingerprint
from agents.experiments.imported_plans import NO_PLANS, ImportedPlans, SuppliedPlans
from agents.experiments.spec import Point, sized
from agents.experiments.stand_ins import Unreachable, UnusedExecutor
from agents.grading.leaks import NO_VALUE_KINDS
from agents.graph.condition import LiveCondition, PlanSource, check_sees_plan
from agents.graph.corruptions import CORRUPTIONS, MISMATCHED, WRONG_STRATEGY, Corruption, derangement, own_corruption
from agents.graph.placement import check_placement
from agents.graph.plan_files import read_given_plans
from agents.graph.planners import FunctionModel, GivenPlans, ModelPlanner, OwnPlanner, Planner
from agents.graph.templates import GivenTemplate, Template, bundled_templates, load_template, model_template
from agents.graph.templates.framing import Framing, check_framing
from agents.models.catalog import Catalog
from agents.models.local.model import DiffusionModel
from agents.models.old_identities import keep_old_identity
from agents.models.protocol import Sampling, TextModel, Tokenizing, UnavailableError
from agents.plugins import Plugin, is_code, plugin_of
from executor import Decoding, Order
from executor import InputError as DecodingError
from executor.decoding import OWN_SETTINGS
from store import InputError
from store.condition import UPPER_BOUND, Role
from store.database import Database
from store.errors import unknown
from store.location import user_path
from store.plans import PlanSlot
from store.queries import list_runs
from store.settings import DEFAULT_EXECUTOR, DEFAULTS, FLAGS, OFF
from store.splits import SPLITS, split_of

GIVEN = "given"  # the planner of `solve --plan`
REFERENCE = "reference"  # the generator's own plans for the mini benchmarks
_log = logging.getLogger(__name__)


def _reference(benchmark: str, plan_format: str, keys: Sequence[str]) -> GivenPlans:
    from agents.data.mini_math.benchmarks import reference_plans

    for split in dict.fromkeys([split_of(benchmark), *SPLITS]):  # the user's own problems may be of any split
        plans = reference_plans(benchmark, plan_format, split)
        if plans.keys() >= set(keys):
            return GivenPlans(REFERENCE, plans, plan_format, author=UPPER_BOUND)
    raise InputError(
        f"The planner {REFERENCE} has plans only for the problems of mini-math and mini-math-hard. Name another."
    )


class Resolver:
    """Turns the points of one experiment into conditions. It loads no weights and makes no paid call.

    Its inputs are fixed when it is made. Its private dictionaries only cache what it has looked up.
    """

    def __init__(
        self,
        experiment: Experiment,
        catalog: Catalog,
        database: Database,
        *,
        supplied: SuppliedPlans = NO_PLANS,
        encoding: str | None = None,
        plans_only: bool = False,
    ) -> None:
        self.experiment: Final = experiment
        self.catalog: Final = catalog
        self.database: Final = database
        self.supplied: Final = supplied
        self.encoding: Final = encoding  # of the instructions and templates that are not Unicode
        self.plans_only: Final = plans_only  # the executor is not needed, and so is not looked up
        self._own_planners: dict[Plugin, FunctionModel] = {}
        self._orders: dict[Plugin, Order] = {}
        self._plugins: dict[object, Plugin] = {}
        self._gold_free: dict[object, tuple[Dataset, Sequence[Problem]]] = {}
        self._looked_up: dict[TextModel, TextModel] = {}
        self._imported = ImportedPlans(catalog, database, supplied, plans_only=plans_only)

    @property
    def own_planners(self) -> list[FunctionModel]:
        """The user's planner functions that the resolved conditions use."""
        return list(self._own_planners.values())

    def given_plans(self, point: Point) -> GivenPlans | None:
        """The supplied texts that a point names as its planner, if it does."""
        return self.supplied.texts.get(point.planner)

    def check(self, point: Point) -> None:
        """Refuse whatever is wrong with a point itself, before any download or look-up."""
        executor = self.catalog.model(self.executor_name(point), point.quantize)
        if self.catalog.machine.compile and self.catalog.preset(executor.name).denoises and not executor.diffusion:
            raise InputError(f"{executor.name} would ignore --compile. Only thinkfirst's own network is compiled.")
        settings = self.settings(point, self.executor_name(point), look_up=False)
        check_placement(executor.name, settings, **self._placement(point))
        self._template(point, self.executor_name(point))
        check_framing(executor, point.shots_as, point.no_chat_template)
        if point.instruction:
            read_instruction(point.instruction, self.encoding)
        corruption = self.corruption(point)
        planner = self.planner_name(point)
        if planner == "none":
            return
        check_sees_plan(executor, self._template(point, self.executor_name(point)))
        if corruption and corruption.needs_tokenizer and not isinstance(executor, Tokenizing):
            raise InputError(
                f"{point.corrupt} needs an executor whose tokenizer is here; {executor.name} is behind a server."
            )
        writer = None
        if point.corrupt == WRONG_STRATEGY:
            writer = point.writer or planner
        if writer and not self.is_model(writer):
            raise InputError(
                f"wrong-strategy plans are written by a model, and {writer} is not one. Name one with --writer."
            )
        for name in (planner, writer):
            if not name or not self.is_model(name):
                continue
            formats = self._template(point, self._model_name(point, name)).formats
            if point.format and point.format not in formats:
                raise unknown("plan format", point.format, formats)
            self._plan_settings(point, name, look_up=False)

    def executor_name(self, point: Point) -> str:
        return self.catalog.canonical(point.executor or DEFAULT_EXECUTOR)

    def plugin(self, value: object) -> Plugin:
        """The user's code. A file is read once, so one command sees one version of it."""
        if value not in self._plugins:
            code = plugin_of(value)
            # Two closures of one function have the same text, and may still do different things.
            alike = [each for each in self._plugins if isinstance(each, Plugin) and each.identity == code.identity]
            if code.is_object and alike:
                code = replace(code, digest=f"{code.digest}-{len(alike) + 1}")
            self._plugins[value] = code
        return self._plugins[value]

    def is_model(self, planner: str) -> bool:
        """Whether a planner's name stands for a model, rather than for no plans, given ones or the user's function."""
        if planner == REFERENCE:
            return planner in self.catalog.preset_names()
        return not (planner in (OFF, GIVEN) or planner.startswith("file:") or is_code(planner))

    def corruption(self, point: Point) -> Corruption | None:
        if point.corrupt is None:
            return None
        if is_code(point.corrupt):
            return own_corruption(self.plugin(point.corrupt))
        if point.corrupt not in CORRUPTIONS:
            raise unknown("corruption", point.corrupt, ["none", *CORRUPTIONS, "FILE.py:NAME"])
        return CORRUPTIONS[point.corrupt]

    def without_golds(self, dataset: Dataset, problems: Sequence[Problem]) -> tuple[Dataset, Sequence[Problem]]:
        """A dataset and a selection from it, as ids and texts alone."""
        keys = tuple(each.key for each in problems)
        key = (dataset.benchmark, dataset.hash, dataset.instruction, dataset.grader, dataset.shots, keys)
        if key not in self._gold_free:
            gold_free = {each.key: Problem(each.id, each.text) for each in dataset.problems}
            self._gold_free[key] = (
                replace(dataset, problems=tuple(gold_free.values())),
                [gold_free[each.key] for each in problems],
            )
        return self._gold_free[key]

    def planner_name(self, point: Point) -> str:
        """The name under which the planner of a point is recorded."""
        if given := self.given_plans(point):
            return given.name
        if is_code(point.planner):
            return self.plugin(point.planner).name
        return self.catalog.canonical(
            point.planner or self.catalog.defaults(self.executor_name(point)).planner or "sonnet"
        )

    def condition(
        self, point: Point, dataset: Dataset, problems: Sequence[Problem], *, own_instruction: bool
    ) -> LiveCondition:
        """The condition that a point stands for, with its models looked up and its defaults filled in."""
        name = self.executor_name(point)
        template = self._template(point, name)
        if own_instruction or point.instruction:  # the user's wins over a preset's
            template = replace(template, instruction="")
        planning = self.planning(point, dataset, problems)
        seed = DEFAULTS["seed"] if point.seed is None else point.seed
        instruction = read_instruction(point.instruction, self.encoding) if point.instruction else dataset.instruction
        executor = self._executor(point)
        plain = (
            self.catalog.defaults(name).no_chat_template if point.no_chat_template is None else point.no_chat_template
        )
        framing = Framing(dataset.shots, as_text=plain or point.shots_as == "text", plain=plain)
        settings = self.settings(point, name)
        return LiveCondition(
            planning, name, executor, settings, template, instruction, seed, framing, **self._placement(point)
        )

    def planning(self, point: Point, dataset: Dataset, problems: Sequence[Problem]) -> PlanSource:
        """Where a point's plans come from: its planner, and its corruption if it has one."""
        name = self.planner_name(point)
        if name == "none":
            return PlanSource()
        has_golds = dataset.grader not in NO_VALUE_KINDS and all(problem.gold for problem in problems)
        corruption = self.corruption(point)
        needs_gold = corruption is not None and corruption.needs_gold
        if needs_gold and not has_golds:
            raise InputError(f"{point.corrupt} needs a gold value for every problem, and {dataset.benchmark} has none.")
        keys = [problem.key for problem in problems]
        donors = {}
        if point.corrupt == MISMATCHED:
            if len(dataset.problems) < 2:
                raise InputError(
                    "A mismatched plan comes from another problem, and there is only one. Use it with eval."
                )
            by_key = {problem.key: problem for problem in self.without_golds(dataset, problems)[0].problems}
            ring = derangement(by_key, DEFAULTS["seed"] if point.seed is None else point.seed)
            donors = {key: by_key[ring[key]] for key in keys}
        writer = None
        if point.corrupt == WRONG_STRATEGY:
            writer = self._model_planner(
                point, self.catalog.canonical(point.writer or name), WRONG_STRATEGY, dataset, keys
            )
        planner = self._planner(point, name, dataset, keys + [donor.key for donor in donors.values()])
        golds = {problem.key: problem.gold or "" for problem in problems if needs_gold}
        label = corruption.code.name if corruption and corruption.code else point.corrupt
        return PlanSource(planner, label, writer, donors, corruption, golds)

    def settings(self, point: Point, name: str, look_up: bool = True) -> Sampling | Decoding:
        """How a model decodes as the executor. Without `look_up`, the hub is asked only before a refusal."""
        model = self.catalog.model(name)
        defaults = self.catalog.defaults(name)
        given: dict[str, Any] = {
            row.name: None if row.can_be_off and value == OFF else value
            for key, row in FLAGS.items()
            if row.group == "decoding" and (value := getattr(point, key)) is not None
        }
        if not model.diffusion:
            length = sized(point.gen_length, defaults.max_tokens or DEFAULTS["max_tokens"])
            if length < 1:
                raise InputError(f"gen_length={point.gen_length} leaves {name} no tokens to write.")
            sampling = model.sampling(length, point.temperature or 0.0)
            return outside_our_loop(name, sampling, given) if self.catalog.preset(name).denoises else sampling
        if is_code(point.order):
            code = self.plugin(point.order)
            if look_up and code not in self._orders:
                self._orders[code] = Order(f"{code.name}@{order_fingerprint(code)}", code)
            given["order"] = self._orders.get(code) or Order(f"{code.name}@{code.digest}", code)
        own: Mapping[str, Any] = {}  # a block family's sampler and block length, which only its checkpoint knows
        if isinstance(model, DiffusionModel) and (
            self.catalog.preset(name).target.in_folder
            or (look_up and not isinstance(self._model_in_role(point, name), Unreachable))
        ):
            own = model.own_decoding
        try:
            return solving_decoding({**own, **defaults.decoding}, given)
        except DecodingError:
            if look_up or self.catalog.is_bundled(name):
                raise
            if is_code(point.order):  # which must not run yet
                point = point.model_copy(update={"order": None})
            return self.settings(point, name)  # it may be of a block family, which takes other lengths

    def defaults(self, point: Point) -> dict[str, Any]:
        """The default settings of the models that a point names."""
        usual = Point(executor=point.executor, planner=point.planner)
        executor = self.executor_name(usual)
        planner = self.planner_name(point)
        found = {**self.settings(usual, executor).resolved(), "template": self.catalog.defaults(executor).template}
        if point.sampler:  # which brings defaults of its own
            under = self.settings(usual.model_copy(update={"sampler": point.sampler}), executor).resolved()
            found |= {name: under[name] for name in OWN_SETTINGS if name in under}
        if self.is_model(planner):
            found["budget"] = self._plan_settings(usual, planner)[0]
        return found

    def _placement(self, point: Point) -> dict[str, Any]:
        usual = self.catalog.defaults(self.executor_name(point)).placement or DEFAULTS["placement"]
        return {"placement": point.placement or usual, "guide": point.guide or DEFAULTS["guide"]}

    def _model_name(self, point: Point, planner: str) -> str:
        return self.executor_name(point) if planner == "self" else planner

    def _model(self, point: Point, name: str) -> TextModel:
        """The executor's weights are quantised in every role that they play, and no other model's are."""
        return self.catalog.model(name, point.quantize if name == self.executor_name(point) else None)

    def _used_commits(self, repo: str) -> list[str]:
        """The commits of a hub repository that the stored runs' models go by, the latest run's first."""
        with self.database.read() as connection:
            conditions = [run.condition for run in reversed(list_runs(connection))]
        models = (each.model(role) for each in conditions for role in get_args(Role))
        return list(dict.fromkeys(str(model.get("revision")) for model in models if model.get("hub") == repo))

    def _model_in_role(self, point: Point, name: str) -> TextModel:
        return self._executor(point) if name == self.executor_name(point) else self.model_or_placeholder(point, name)

    def _executor(self, point: Point) -> TextModel:
        name = self.executor_name(point)
        if self.plans_only:
            return cast(TextModel, UnusedExecutor(self._model(point, name), UnavailableError(f"{name} is left out.")))
        return self.model_or_placeholder(point, name)

    def model_or_placeholder(self, point: Point, name: str) -> TextModel:
        """The named model, with its identity read. If that fails, a placeholder that raises the error when used."""
        model = self._model(point, name)
        if model not in self._looked_up:
            try:
                self.catalog.prefer_commit(model, self._used_commits)
                keep_old_identity(self.database, self.catalog, model)
                identity = model.identity()
                for twin in (other for other in self._looked_up.values() if other.identity() == identity):
                    _log.warning(
                        "%s and %s report the same model, %s, so they share their stored texts. If they differ, serve "
                        "them under different names, or give their presets different launch tables.",
                        *(twin.name, model.name, identity["model"]),
                    )
                self._looked_up[model] = model
            except UnavailableError as error:
                self._looked_up[model] = cast(TextModel, Unreachable(model, error))
        return self._looked_up[model]

    def plan_template(self, point: Point) -> str | None:
        """The name of a point's template, if its run is stored under the executor's own: see `_template`."""
        executor = self.executor_name(point)
        named = self._named_template(point, executor).name
        if named in self.experiment.template_names or named == self._template(point, executor).name:
            return None
        return named

    def _template(self, point: Point, model: str) -> Template:
        """One that changes only the planner's prompts goes by the model's own, so the bare arm stays the same run."""
        base, template = self._named_template(Point(), model), self._named_template(point, model)
        same = template.solve("{instruction}", "", "") == base.solve("{instruction}", "", "")
        name = base.name if same and template.shot_reply == base.shot_reply else template.name
        name = self.experiment.template_names.get(template.name, name)
        return template.overridden({"formats": self.experiment.formats}, name)

    def _named_template(self, point: Point, model: str) -> Template:
        """A bundled template replaces the model's own; any other changes some of its keys."""
        name = point.template
        base = model_template(self.catalog.defaults(model))
        if name is None:
            return base
        if isinstance(name, GivenTemplate):
            return base.overridden(name.changes, name.name)
        if name in self.experiment.templates:
            return base.overridden(self.experiment.templates[name], name)
        if name.endswith(".toml"):
            return base.overridden(read_toml(Path(name), self.encoding), Path(name).stem)
        if name not in bundled_templates():
            raise unknown("template", name, [*bundled_templates(), *self.experiment.templates])
        return load_template(name)

    def _planner(self, point: Point, name: str, dataset: Dataset, keys: Sequence[str]) -> Planner:
        if given := self.given_plans(point):
            return given
        if name == GIVEN:
            raise InputError(
                f"The planner {GIVEN} is what solve --plan records. To bring plans to eval, use file:PLANS.jsonl."
            )
        if is_code(point.planner):
            code = self.plugin(point.planner)
            if code not in self._own_planners:
                self._own_planners[code] = FunctionModel(code, planner_fingerprint(self.database, code))
            own = OwnPlanner(self._own_planners[code])
            found = self._imported.in_slot(own.slot)
            its_own = {key: plan for key, plans in found.items() for plan in plans if plan.model == own.identity}
            return replace(own, imported=its_own)
        if name == REFERENCE and not self.is_model(name):
            return _reference(dataset.benchmark, point.format or DEFAULTS["format"], keys)
        if name.startswith("file:"):
            budget = sized(point.budget, DEFAULTS["budget"]) if point.budget else None
            path = user_path(name.removeprefix("file:"))
            return GivenPlans(
                name, *read_given_plans(path, dataset.problems, keys, point.format, budget, dataset.encoding)
            )
        return self._model_planner(point, name, "plan", dataset, keys)

    def _plan_settings(self, point: Point, planner: str, look_up: bool = True) -> tuple[int, Sampling | Decoding]:
        """The budget, and how the planner decodes. A diffusion canvas is the budget rounded up to whole blocks."""
        name = self._model_name(point, planner)
        model = self.catalog.model(name)
        budget = sized(point.budget, self.catalog.defaults(name).budget or DEFAULTS["budget"])
        if budget < 1:
            raise InputError(f"budget={point.budget} leaves no tokens for a plan. Use the planner none for no plan.")
        temperature = point.planner_temperature
        temperature = DEFAULTS["planner_temperature"] if temperature is None else temperature
        if not model.diffusion:
            sampling = model.sampling(budget, temperature)
            if not self.catalog.preset(name).denoises:
                return budget, sampling
            steps = getattr(self.settings(point, name), "steps_per_block", None) if planner == "self" else None
            given = {"planner_temperature": point.planner_temperature, "steps_per_block": steps}
            return budget, outside_our_loop(name, sampling, given)
        solving = self.settings(point if planner == "self" else Point(), name, look_up)
        assert isinstance(solving, Decoding)
        return budget, planning_decoding(solving, budget, temperature)

    def _model_planner(
        self, point: Point, planner: str, kind: str, dataset: Dataset, keys: Sequence[str]
    ) -> ModelPlanner:
        """A planner that is a model, with any imported plans that answer its requests."""
        name = self._model_name(point, planner)
        budget, settings = self._plan_settings(point, planner)
        plan_format = point.format or self.catalog.defaults(name).format or DEFAULTS["format"]
        slot = PlanSlot(f"self:{name}" if planner == "self" else name, plan_format, budget, kind)
        model = self._model(point, name)
        template = self._template(point, name)
        asking = ModelPlanner(planner, slot, model, {}, settings, template, point.plan_seed or 0, dataset.task)
        available = self.supplied.calls.get((point, kind))
        if not available:
            available = self._imported.answering(asking, dataset, keys, at_defaults=self._asks_as_usual(point, asking))
        imported = {key: available[key] for key in keys if key in available}
        writers = [plan.model for plan in imported.values()]
        if imported and len(imported) == len(set(keys)) and all(writer == writers[0] for writer in writers):
            identity = writers[0]
        else:
            model = self._executor(point) if planner == "self" else self.model_or_placeholder(point, name)
            identity = model.identity()
            # A file with no model column knows its writer only by the planner's name.
            names = {each.lower() for each in (identity["model"], slot.planner, *self.catalog.aliases_of([name]))}
            imported = {
                key: plan
                for key, plan in imported.items()
                if "unreachable" in identity or str(plan.model.get("model")).lower() in names
            }
        if imported:
            _log.warning(
                "Using %d imported %s plans by %s.",
                len(imported),
                slot.format if kind == "plan" else kind,
                identity["model"],
            )
        return replace(asking, model=model, identity=identity, imported=imported)

    def _asks_as_usual(self, point: Point, planner: ModelPlanner) -> bool:
        """Whether a planner has its model's own prompt, and the default temperature and plan seed."""
        if point.plan_seed or point.planner_temperature not in (None, DEFAULTS["planner_temperature"]):
            return False
        own = model_template(self.catalog.defaults(self._model_name(point, planner.name)))
        own = replace(own, formats={**planner.template.formats, **own.formats})
        return planner.prompt == replace(planner, template=own).prompt
