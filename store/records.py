"""The values that go into the store and come out of it. None of them needs a database to be imported."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Literal, NamedTuple

from store.condition import Condition, Role
from store.display import card
from store.keys import problem_key
from store.settings import show
from store.splits import Split, split_of
from store.stop_rules import StopRule, is_short
from store.tally import Tally

Status = Literal["ok", "ungraded", "error"]  # graded; a completion with no verdict; a fault of ours or of a service
Leak = Literal["none", "false-positive", "true"]  # the gold is not in the plan; is, and in the problem too; is, and new
LabelSource = Literal["user", "rule", "judge"]
Origin = Literal["eval", "solve", "serve", "import", "optimize"]  # the command that made a run

GRADERS = ("default", "d1")
LABEL_SOURCES: tuple[LabelSource, ...] = ("user", "judge", "rule")  # where labels differ, the first one counts
ERROR_CLASSES = ("execution-error", "format-failure", "plan-wrong", "no-answer", "plan-ignored")
UNCLASSIFIED = "unclassified"
GIVEN_SCORES = "given"  # the kind of a verdict that was taken from an imported file
CHOSEN_BY = "solutions_chosen_by"  # in a run's provenance: the version of the grader by which its graph chose
ENDED_EARLY = "ended-early"  # a verdict's reason: the model ended its text with no answer
OUT_OF_CANVAS = "out-of-canvas"  # a verdict's reason: it ran out of room with no answer
UNREADABLE = (ENDED_EARLY, OUT_OF_CANVAS, "no-answer", "format-failure")  # the reasons for which no answer was read
READ_WITH = "read_with"  # in a run's provenance: the dates and columns by which its problems were chosen


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


@dataclass(frozen=True)
class Problem:
    """One question. Its text, gold and fields are all that grading needs."""

    id: str  # its label in the file that it came from
    text: str  # as laid out for the model; empty if it was imported with only an id
    gold: str | None = None
    fields: Mapping[str, Any] = field(default_factory=dict, hash=False)  # JSON values
    place: str = field(default="", compare=False, repr=False)  # its file and line, for messages
    stored_key: str | None = field(default=None, repr=False, kw_only=True)  # set if it was imported or read back

    @cached_property
    def key(self) -> str:
        """What pairs this problem across runs: a hash of its text, or ``id:<id>`` if it was imported without one."""
        return self.stored_key or problem_key(self.text)

    @property
    def where(self) -> str:
        """Its place, to start a message."""
        return self.place or f"problem {self.id}"


@dataclass(frozen=True, slots=True)
class Generation:
    """One model call. Unknown counts and prices are None."""

    key: str
    role: str  # "plan", "wrong-strategy", "completion", "ask", "score" or "judge"
    text: str
    model: Mapping[str, Any] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)
    prompt: str | None = None
    stop_reason: str | None = None  # "end" or "length"
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    latency_s: float | None = None
    spans: Mapping[str, Any] = field(default_factory=dict)
    details: Mapping[str, Any] = field(default_factory=dict)
    created_at: str = field(default_factory=now)
    id: int | None = None  # set once it is stored

    @property
    def graded_text(self) -> str:
        """The text that an answer is read from, which leaves out any plan that was pinned on its canvas."""
        return str(self.details.get("graded_text", self.text))


@dataclass(frozen=True, slots=True)
class Verdict:
    grader: str  # "default" or "d1"
    kind: str  # the grader's kind ("numeric", "code", ...), or "given" for a score taken from an imported file
    version: str
    correct: bool
    score: float
    rule: str
    partial: float | None = None
    answer: str | None = None
    reason: str | None = None


@dataclass(frozen=True, slots=True)
class Label:
    """The error class of a wrong answer, according to one source."""

    source: LabelSource
    error_class: str
    evidence: str = ""
    generation_id: int | None = None  # the judge's call


@dataclass(frozen=True, slots=True)
class NewTrace:
    """What to record of one problem. Its generations must be stored already."""

    completion: Generation | None = None
    plan: str | None = None
    plan_generation: Generation | None = None
    plan_shown: str | None = None
    corruption_generation: Generation | None = None
    corruption_changed: bool | None = None
    leak: Leak | None = None
    verdicts: tuple[Verdict, ...] = ()
    ungraded_answer: str | None = None  # what the completion answers, where there is no gold to grade it by
    label: Label | None = None
    error: str | None = None
    calls: tuple[Generation, ...] = ()  # all that the graph used, in order; by default the three above
    failed_usd: float | None = 0.0  # paid for attempts that gave no text, such as refusals; None if unknown

    @property
    def status(self) -> Status:
        return status_of(self.error, self.verdicts)


def status_of(error: str | None, verdicts: Collection[object]) -> Status:
    if error:
        return "error"
    return "ok" if verdicts else "ungraded"


@dataclass(frozen=True, slots=True)
class NewRun:
    """One condition on one dataset, before it is stored.

    Its condition, its data and, if imported, its source make it unique. Its name and grader can change.
    """

    name: str
    origin: Origin
    condition: Condition
    grader: str | None
    defaults: Mapping[str, Any] = field(default_factory=dict)  # its presets' defaults, where they are not the paper's
    seeds: tuple[int, ...] = ()  # the seeds it stands for: several where nothing draws on the seed
    provenance: Mapping[str, Any] = field(default_factory=dict)  # versions, aliases and `paper_models`
    source_hash: str | None = None  # of the files that it was imported from

    def __post_init__(self) -> None:
        # A condition is read against its own run's defaults and origin.
        object.__setattr__(self, "condition", Condition(self.condition, self.defaults, self.origin == "import"))


@dataclass(frozen=True, slots=True, kw_only=True)
class Run(NewRun):
    """A stored run: a `NewRun` with its id, its dataset and its date."""

    id: int
    benchmark: str
    dataset_id: int
    data_hash: str
    data_source: str
    stop_rule: StopRule | None  # set on a run that was part of a sequential test
    created_at: str

    @property
    def split(self) -> Split:
        """The split of its problems. A file that was used whole counts as a test split."""
        return split_of(self.benchmark)

    @property
    def stopped_early(self) -> bool:
        """Whether a sequential test stopped it before all its problems."""
        return self.stop_rule is not None and is_short(self.stop_rule)

    @property
    def scores_given(self) -> bool:
        """Whether it was imported with its file's own scores, so that no gold is needed to score a problem."""
        return self.grader is None and self.source_hash is not None

    @property
    def ad_hoc(self) -> bool:
        """Whether its problems were asked one by one, of ``solve`` or ``serve``, rather than taken from a dataset."""
        return self.origin in ("solve", "serve")

    def __repr__(self) -> str:
        return f"<Run {self.id} {self.name!r}>"

    @property
    def planner(self) -> str | None:
        return self.condition.planner

    @property
    def executor(self) -> str | None:
        return self.condition.executor

    def model_id(self, role: Role) -> str | None:
        """The exact id of the model in a role."""
        return self.condition.model(role).get("model")

    @property
    def departures(self) -> dict[str, Any]:
        """The settings in use that are not at their defaults."""
        return dict(self.condition.off_default)


@dataclass(frozen=True, slots=True)
class RunSummary:
    """A run's totals under one grader. A rate is None where nothing was measured."""

    run: Run
    grader: str
    selected: int
    n: int  # graded problems
    errors: int
    ungraded: int
    ungraded_with_gold: int
    mean_score: float | None  # of the graded problems alone; `accuracy` is the figure to quote
    ended_early: int
    out_of_canvas: int
    plans: int
    plan_tokens: float | None  # mean
    plan_truncated_rate: float | None
    empty_plans: int
    unchanged_plans: int  # that the corruption left as they were
    cost_usd: float | None  # of every call that its traces use, shared or not; None if any price is unknown
    latency_s: float | None
    flops: float | None  # of the executor's solutions
    plan_flops: float | None = None  # of the other calls, where they are known
    grader_versions: int = 1  # how many gave its verdicts. With more than one, its scores have no common meaning.

    def __repr__(self) -> str:
        figures = ", ".join([self._accuracy_in_words, *self._gaps])
        return f"<RunSummary of run {self.run.id} {self.run.name!r}: {figures}>"

    def _repr_html_(self) -> str:
        run = self.run
        facts = {
            "Accuracy": self._accuracy_in_words,
            "Not scored": ", ".join(self._gaps) or None,
            "Benchmark": run.benchmark,
            "Planner": run.model_id("planner") or run.planner,
            "Executor": run.model_id("executor") or run.executor,
            "Settings": ", ".join(f"{key}={show(value)}" for key, value in run.departures.items()) or None,
            "Cost": "unknown" if self.cost_usd is None else f"${self.cost_usd:,.4f}",
        }
        return card(f"Run {run.id}: {run.name}", facts.items())

    @property
    def waiting(self) -> int:
        """The problems that it has yet to run. Those beyond an early stop do not count."""
        if self.run.stopped_early:
            return 0
        return max(self.selected - self.n - self.errors - self.ungraded, 0)

    @property
    def tally(self) -> Tally:
        """The scores that the run has and lacks. It has none if several versions of a grader gave them."""
        if self.grader_versions > 1:
            return Tally(None, 0, 0)
        gradable = self.ungraded if self.run.scores_given else self.ungraded_with_gold
        return Tally(self.mean_score, self.n, self.errors + self.waiting + gradable)

    @property
    def accuracy(self) -> float | None:
        """The mean score. None where nothing is graded, or where missing scores could move it by over a point."""
        return self.tally.accuracy

    @property
    def accuracy_bounds(self) -> tuple[float, float] | None:
        """The accuracy if every missing score were wrong, and if every one were right."""
        return self.tally.bounds

    @property
    def _accuracy_in_words(self) -> str:
        if not self.n:
            return "nothing graded"
        if self.grader_versions > 1:
            return f"no accuracy, as {self.grader_versions} versions of its grader gave its verdicts: use regrade"
        if self.tally.withheld:
            return f"accuracy withheld ({self.tally.text}), {self.n:,} graded"
        return f"{self.tally.text} of {self.n:,}"

    @property
    def _gaps(self) -> list[str]:
        counts = {"in error": self.errors, "ungraded": self.ungraded, "not run yet": self.waiting}
        found = [f"{count:,} {what}" for what, count in counts.items() if count]
        return [*found, "stopped early"] if self.run.stopped_early else found

    def to_json(self) -> dict[str, Any]:
        run = self.run
        totals = {name: getattr(self, name) for name in SUMMARY_FIGURES}
        bounds = self.accuracy_bounds
        return {
            "id": run.id,
            "name": run.name,
            "benchmark": run.benchmark,
            "split": run.split,
            "planner": run.planner,
            "executor": run.executor,
            **totals,
            "accuracy_bounds": list(bounds) if bounds else None,
            "planner_model": run.model_id("planner"),
            "executor_model": run.model_id("executor"),
            "stopped_early": run.stopped_early,
            "stop_rule": run.stop_rule,
            "seeds": list(run.seeds),
            "origin": run.origin,
            "data_hash": run.data_hash,
            "created_at": run.created_at,
            "condition": run.condition,
        }


# What JSON and frames give of a summary. They never give the mean score where the accuracy is withheld.
SUMMARY_FIGURES = (
    "accuracy",
    "accuracy_bounds",
    *(each.name for each in fields(RunSummary) if each.name not in ("run", "mean_score", "ungraded_with_gold")),
    "waiting",
)


class Outcome(NamedTuple):
    """One selected problem of a run, as the statistics see it. ``score`` is None unless it was graded."""

    key: str
    source_id: str
    has_text: bool
    gold: str | None
    trace_id: int | None
    status: Status | None  # None: not run yet
    correct: bool | None
    score: float | None
    partial: float | None
    reason: str | None  # of the default verdict, whichever grader was asked for
    leak: Leak | None
    card: str | None
    generation_id: int | None
    unreadable: bool | None  # whether the grader that was asked for found no answer to judge


SEEN = "seen"  # beside the regions of `Attention.shares`: the share of all tokens that a step saw, if ever less than 1


@dataclass(frozen=True, slots=True)
class Attention:
    """``shares[region][i][j]`` is the completion's attention to a region at ``steps[i]`` in ``layers[j]``."""

    steps: list[int]
    layers: list[int]
    tokens: dict[str, int]  # of each region; together they are the whole canvas
    shares: dict[str, list[list[float]]]

    def tokens_at(self, step: int) -> dict[str, int]:
        """Each region's tokens that a step saw. A block family sees the completion only up to its current block."""
        if SEEN not in self.shares:
            return self.tokens
        unseen = round(sum(self.tokens.values()) * (1 - self.shares[SEEN][self.steps.index(step)][0]))
        return {**self.tokens, "completion": self.tokens["completion"] - unseen}
