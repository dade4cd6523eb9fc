"""Reading arms' scores, and joining them problem by problem, never by position."""

import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

import sqlalchemy as sa

from stats import wording
from stats.answers import same_value
from stats.resampling import SeedSpread, average_over_seeds, seed_spread
from stats.runs.gaps import OutcomesByProblem, ScoreRange, filled_in, score_spans, tally_of, with_absent_rows
from stats.runs.pairing import Arm, NoComparison, seed_label
from store import queries
from store.database import Database
from store.errors import InputError, unknown
from store.queries import graders, same_completions, why_mixed
from store.records import ENDED_EARLY, GIVEN_SCORES, GRADERS, OUT_OF_CANVAS, Outcome, Run
from store.selection import select_any
from store.settings import SINGLE
from store.tally import Tally

DatabasePath = str | PathLike[str] | None


@dataclass(frozen=True, slots=True)
class Side:
    """One arm of a result: what produced its scores, and what it lacks."""

    arm: Arm
    grader: str  # "default (numeric 1)": the name, then each kind and version
    cards: tuple[str, ...]
    ended_early: float  # rates, on the problems compared
    out_of_canvas: float
    missing: dict[str, int]  # problems with no score here, by cause
    unscored_seeds: int  # seed x problem cells with no score, where another seed has one
    seeds: SeedSpread | None
    spans: dict[str, ScoreRange]  # what is known of its score on each problem that all the sides should have scored
    tally: Tally  # of those, less any that an imported file lacks
    scores_given: bool  # whether its scores were imported, and not graded here

    @property
    def stopped_early(self) -> bool:
        """Whether a sequential test stopped any of its runs."""
        return any(run.stopped_early for run in self.arm.runs)


@dataclass(frozen=True, slots=True)
class JoinedArms:
    """Several arms on the problems that all of them scored."""

    sides: tuple[Side, ...]
    keys: list[str]  # in the first run's order
    problems: set[str]  # all that any arm set out to solve, but for those beyond a limit or an early stop
    scores: tuple[dict[str, float], ...]  # of each arm, averaged over its seeds; also for problems not in `keys`
    outcomes: tuple[tuple[OutcomesByProblem, ...], ...]  # of each run of each arm
    by_id: bool

    def column(self, side: int) -> list[float]:
        """One arm's scores in the order of `keys`."""
        scores = self.scores[side]
        return [scores[key] for key in self.keys]

    def extremes(self, signs: Sequence[int]) -> "tuple[JoinedArms, ...]":
        """The sides with their missing scores filled in to make a contrast smallest, and then to make it largest.

        `signs` says how each side counts in it: (1, -1) for a lift. There are none where no score is missing.
        """
        if all(span.low == span.high for side in self.sides for span in side.spans.values()):
            return ()
        filled = []
        for direction in (-1, 1):
            scores = tuple(
                {key: span.high if sign == direction else span.low for key, span in side.spans.items()}
                for side, sign in zip(self.sides, signs, strict=True)
            )
            outcomes = tuple(
                tuple(filled_in(solved, side.spans, 1.0 if sign == direction else 0.0) for solved in runs)
                for side, runs, sign in zip(self.sides, self.outcomes, signs, strict=True)
            )
            filled.append(replace(self, keys=list(scores[0]), scores=scores, outcomes=outcomes))
        return tuple(filled)


class Reader:
    """Reads scores from one snapshot of the database, under one grader. It reads a run only once, when asked.

    With `partial`, a problem's score is its partial credit (Sudoku's cells) instead of solved or unsolved.
    """

    def __init__(self, connection: sa.Connection, grader: str = "default", *, partial: bool = False) -> None:
        if grader not in GRADERS:
            raise unknown("grader", grader, GRADERS)
        self.connection, self.grader, self.partial = connection, grader, partial
        self.runs = queries.list_runs(connection)
        self._outcomes: dict[int, list[Outcome]] = {}
        self._graders: dict[int, set[tuple[str, str]]] = {}

    def outcomes(self, run: Run) -> list[Outcome]:
        """Return an outcome for each problem that the run selected."""
        if run.id not in self._outcomes:
            self._outcomes[run.id] = queries.outcomes(self.connection, run.id, self.grader)
        return self._outcomes[run.id]

    def join(self, *arms: Arm) -> JoinedArms:
        """Line up the arms' scores by the problems' text, or by their ids where a run has no text."""
        by_id = not all(outcome.has_text for arm in arms for run in arm.runs for outcome in self.outcomes(run))
        outcomes = tuple(tuple(self._keyed(run, by_id) for run in arm.runs) for arm in arms)
        _check_same_problems(arms, outcomes)
        if cause := why_mixed({run.id: self._graders_of(run) for arm in arms for run in arm.runs}):
            raise NoComparison(cause)
        by_seed = [[self._scores(solved) for solved in runs] for runs in outcomes]
        scores = tuple(seeds[0] if len(seeds) == 1 else average_over_seeds(seeds) for seeds in by_seed)
        shared = set(scores[0]).intersection(*scores[1:])
        if not shared:
            raise NoComparison(self._why_nothing_shared(arms, scores))
        problems = _problems_reached(arms, outcomes)
        spans = score_spans(arms, outcomes, by_seed)
        parts = zip(arms, outcomes, by_seed, spans, strict=True)
        sides = tuple(self._side(*each, shared, problems) for each in parts)
        if any(run.origin == "import" for arm in arms for run in arm.runs):  # its file may lack the rows that failed
            with_absent = [
                [self._with_absent_rows(*each, arms, outcomes, by_id) for each in zip(arm.runs, runs, strict=True)]
                for arm, runs in zip(arms, outcomes, strict=True)
            ]
            expected = score_spans(arms, with_absent, by_seed)
            sides = tuple(replace(side, spans=own) for side, own in zip(sides, expected, strict=True))
        return JoinedArms(sides, [key for key in scores[0] if key in shared], problems, scores, outcomes, by_id)

    def _with_absent_rows(
        self,
        run: Run,
        solved: OutcomesByProblem,
        arms: Sequence[Arm],
        outcomes: Sequence[Sequence[OutcomesByProblem]],
        by_id: bool,
    ) -> OutcomesByProblem:
        if not _may_lack_rows(run):
            return solved
        others, orders = [], []
        for arm, runs in zip(arms, outcomes, strict=True):
            for other, theirs in zip(arm.runs, runs, strict=True):
                if theirs.keys() - solved.keys():
                    problems = queries.dataset_problems(self.connection, other.dataset_id)
                    others.append(theirs)
                    orders.append([each.id if by_id else each.key for each in problems])
        return with_absent_rows(solved, others, orders)

    def _graders_of(self, run: Run) -> set[tuple[str, str]]:
        if run.id not in self._graders:
            self._graders[run.id] = graders(self.connection, run.id, self.grader)
        return self._graders[run.id]

    def _keyed(self, run: Run, by_id: bool) -> OutcomesByProblem:
        outcomes = self.outcomes(run)
        keyed = {outcome.source_id if by_id else outcome.key: outcome for outcome in outcomes}
        if len(keyed) < len(outcomes):
            ((twice, _),) = Counter(outcome.source_id for outcome in outcomes).most_common(1)
            raise InputError(
                f"Run {run.id} has several problems with the id {twice!r}, and ids are all there is to pair on. "
                "Import the runs with their problems' text, or with unique ids."
            )
        return keyed

    def _scores(self, solved: OutcomesByProblem) -> dict[str, float]:
        return {
            key: score
            for key, outcome in solved.items()
            if (score := outcome.partial if self.partial else outcome.score) is not None
        }

    def _side(
        self,
        arm: Arm,
        runs: Sequence[OutcomesByProblem],
        by_seed: list[dict[str, float]],
        spans: dict[str, ScoreRange],
        shared: set[str],
        problems: set[str],
    ) -> Side:
        compared = [
            solved[key] for solved, scores in zip(runs, by_seed, strict=True) for key in scores if key in shared
        ]
        reasons = Counter(outcome.reason for outcome in compared)
        versions = sorted(set().union(*(self._graders_of(run) for run in arm.runs)))
        rules = (version if version.startswith(kind) else f"{kind} {version}".strip() for kind, version in versions)
        name = f"{self.grader}, partial credit" if self.partial else self.grader
        causes = Counter(_why_missing(key, runs) for key in problems.difference(*by_seed))
        return Side(
            arm=arm,
            grader=f"{name} ({', '.join(rules)})",
            cards=tuple(sorted({outcome.card for outcome in compared if outcome.card})),
            ended_early=reasons[ENDED_EARLY] / len(compared),
            out_of_canvas=reasons[OUT_OF_CANVAS] / len(compared),
            missing=dict(sorted(causes.items())),
            unscored_seeds=len(runs) * len(shared) - len(compared),
            seeds=self._spread(arm, by_seed),
            spans=spans,
            tally=tally_of(spans.values()),
            scores_given=any(kind == GIVEN_SCORES for kind, _ in versions),
        )

    def _spread(self, arm: Arm, by_seed: list[dict[str, float]]) -> SeedSpread | None:
        first = arm.run
        if len(arm.runs) == 1:  # one run stands for several seeds where nothing draws on the seed
            return seed_spread({str(seed): by_seed[0] for seed in first.seeds}, identical=True)
        identical = all(same_completions(self.connection, first.id, run.id) for run in arm.runs[1:])
        return seed_spread(dict(zip(map(seed_label, arm.runs), by_seed, strict=True)), identical=identical)

    def _why_nothing_shared(self, arms: Sequence[Arm], scores: Sequence[Mapping[str, float]]) -> str:
        for arm, scored in zip(arms, scores, strict=True):
            if scored:
                continue
            run = arm.run
            statuses = Counter(outcome.status for outcome in self.outcomes(run))
            if statuses["ok"] and self.partial:
                cause = "no partial credit. Leave out --partial"
            elif statuses["ok"]:
                cause = f"no verdict from the {self.grader} grader. Choose another --grader"
            elif statuses["ungraded"]:
                cause = "no graded problem. Give its data gold answers, or run regrade"
            else:
                cause = f"no finished problem ({wording.count(statuses['error'], 'error')}). Repeat its eval"
            return f"Run {run.id} ({run.name}) has {cause}."
        runs = " and ".join(f"{arm.run.id} ({arm.run.name})" for arm in arms)
        return f"Runs {runs} have no graded problem in common. Run them on the same problems."


@contextmanager
def reading(
    db: DatabasePath = None, grader: str = "default", *, partial: bool = False, wanted: Sequence[str] = ()
) -> Iterator[Reader]:
    """Open a store (by default THINKFIRST_DB, else ./thinkfirst.db) to analyse the runs that are `wanted`."""
    with Database.open(db, missing_ok=bool(wanted)) as database, database.read() as connection:
        reader = Reader(connection, grader, partial=partial)
        if all(run.ad_hoc for run in reader.runs):
            try:
                select_any(reader.runs, wanted)
            except InputError:
                raise InputError(_empty_database_message(database.path, wanted, named=db is not None)) from None
        yield reader


def _empty_database_message(path: Path, wanted: Sequence[str], *, named: bool) -> str:
    are_planners = not any(each.isdigit() or "=" in each or "/" in each for each in wanted)
    names = list(dict.fromkeys(wanted)) if are_planners else ["sonnet", "none"]
    graphs = [name for name in names if name in (SINGLE, "cascade", "vote", "repair")]
    planners = [name for name in names if name not in graphs]
    if graphs and not set(planners) - {"none"}:
        planners.insert(0, "sonnet")
    axes = ["--planner", ",".join(planners)]
    if graphs:
        if names != graphs:  # a planner's name means its single run
            graphs.insert(0, SINGLE)
        axes += ["--graph", ",".join(dict.fromkeys(graphs))]
    command = ["thinkfirst", "eval", "--benchmark", "gsm8k", *axes, "--limit", "200"]
    if named:
        command += ["--db", str(path)]
    found = f"{path} holds no run of a benchmark yet" if path.exists() else f"There is no database at {path} yet"
    return f"{found}. To fill it, run: {shlex.join(command)}"


def _why_missing(key: str, runs: Sequence[OutcomesByProblem]) -> str:
    statuses = {solved[key].status for solved in runs if key in solved}
    if not statuses:
        return "not selected"
    if "error" in statuses:
        return "errored"
    return "not run" if statuses == {None} else "ungraded"


def _may_lack_rows(run: Run) -> bool:
    """Whether it came from another tool's file. Our own runs and exports say what they selected."""
    return run.origin == "import" and not run.condition.get("prompt")


def _problems_reached(arms: Sequence[Arm], outcomes: Sequence[Sequence[OutcomesByProblem]]) -> set[str]:
    """Every problem that any arm selected, less those beyond an arm's early stop, or its limit on the same data."""
    same_data = len({run.dataset_id for arm in arms for run in arm.runs}) == 1
    problems = {key for runs in outcomes for solved in runs for key in solved}
    for arm, runs in zip(arms, outcomes, strict=True):
        if any(run.stopped_early for run in arm.runs):
            problems &= {key for solved in runs for key, outcome in solved.items() if outcome.status}
        elif same_data and not any(map(_may_lack_rows, arm.runs)):
            problems &= {key for solved in runs for key in solved}
    return problems


def _check_same_problems(arms: Sequence[Arm], outcomes: Sequence[Sequence[OutcomesByProblem]]) -> None:
    """Refuse problems that join but differ in their text or in the value of their gold."""
    runs: list[tuple[Run, OutcomesByProblem]] = []
    for arm, by_run in zip(arms, outcomes, strict=True):
        runs += zip(arm.runs, by_run, strict=True)
    for position, (run, solved) in enumerate(runs):
        for earlier, known in runs[:position]:
            if earlier.dataset_id == run.dataset_id:
                continue
            for key, outcome in solved.items():
                other = known.get(key, outcome)
                where = f"Problem {other.source_id!r} has"
                if outcome.key != other.key and outcome.has_text and other.has_text:
                    raise InputError(
                        f"{where} another text in run {earlier.id} than in run {run.id}. Use runs on the same data."
                    )
                if outcome.gold and other.gold and not same_value(outcome.gold, other.gold):
                    raise InputError(
                        f"{where} the gold {other.gold[:60]!r} in run {earlier.id} and {outcome.gold[:60]!r} in run "
                        f"{run.id}. Repeat one run on the other's data: its generations are reused."
                    )
