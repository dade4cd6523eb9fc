"""The table that most sections share: a row for each condition, with its accuracy, its lift and its verdict."""

from collections.abc import Callable, Collection, Iterable, Sequence

from stats import wording
from stats.cells import Cell, counted, lift_cell, share_cell
from stats.report.accuracies import Evidence
from stats.report.blocks import Group, ReportTable
from stats.report.paper import beside
from stats.report.variations import Family, grouped
from stats.runs.arms import Arm
from stats.runs.joining import Side
from stats.runs.sweep import SweepRow, find_leader

Extra = tuple[str, Callable[[Family, Arm], Cell]]  # a further column: its header, and its cell for an arm


def tables_of(
    evidence: Evidence,
    id_: str,
    title: str,
    families: Sequence[Family],
    axes: Collection[str] = (),
    *,
    extra: Sequence[Extra] = (),
    select: bool = False,
    notes: Sequence[str] = (),
) -> list[ReportTable]:
    """The table, and after it the paper's figures beside ours where it has any. `select` marks each family's best."""
    compared = frozenset(arm.ids for family in families for arm in family.arms if evidence.test(arm))
    groups, findings, warnings = [], [], []
    for family in families:
        best, finding = _best(evidence, family, axes) if select else (None, None)
        findings += [finding] if finding else []
        rows = []
        for arm in family.members:
            test, score = None if arm is family.baseline else evidence.test(arm), evidence.score(arm)
            paired = f"{test.comparison.lift.n:,} paired" if test and test.comparison.lift.n != score.n else ""
            row = [name_cell(family.name(arm, axes), score.side), counted(score.n, paired), share_cell(score.accuracy)]
            row += [cell(family, arm) for _, cell in extra]
            if compared and test:
                verdict = verdict_cell(test, selected=arm is best)
                row += [lift_cell(test.comparison.lift), _p_cell(test), verdict]
                warnings += [(arm, warning) for warning in test.comparison.cautions]
            elif compared:
                row += [Cell(), Cell(), Cell("baseline" if arm is family.baseline else "not compared", tone="quiet")]
            if not test and (missing := score.side.missing):
                causes = ", ".join(f"{count:,} {cause}" for cause, count in missing.items())
                warnings.append((arm, f"Problems with no score ({causes}) are left out, not counted as wrong."))
            rows.append(row)
        groups.append(Group(family.title, rows))
    columns = ["Condition", ">n", ">Accuracy", *(header for header, _ in extra)]
    columns += [">Lift", ">Holm p", "Verdict"] if compared else []
    credit = credits(evidence.score(arm).side for family in families for arm in family.members)
    table = ReportTable(id_, title, columns, groups, findings, remarks(warnings), [*notes, credit], compared)
    number_ = id_.removeprefix("table-")
    return [table, *beside(evidence, table, families, int(number_) if number_.isdecimal() else None, axes)]


def name_cell(name: str, side: Side) -> Cell:
    """A condition's name over the runs behind it."""
    return Cell(name, run_ids(side.arm.ids) + (", stopped early" if side.stopped_early else ""))


def run_ids(ids: Sequence[int]) -> str:
    """As "run 3" or "runs 3, 4"."""
    return f"{'run' if len(ids) == 1 else 'runs'} {', '.join(map(str, ids))}"


def verdict_cell(test: SweepRow, *, selected: bool = False) -> Cell:
    """The verdict after Holm's adjustment, over whatever qualifies it."""
    comparison = test.comparison
    tags = {
        "selected": selected,
        "stopped early": comparison.early_stop is not None,
        "confounded": bool(comparison.confounds),
        "pairs missing": comparison.missing.paired < comparison.missing.problems,
    }
    return Cell(test.verdict, ", ".join(tag for tag, holds in tags.items() if holds), tone=test.verdict)


def _p_cell(test: SweepRow) -> Cell:
    adjusted, alone = wording.p_number(test.p_holm), wording.p_number(test.comparison.p)
    return Cell(adjusted, "" if alone == adjusted else f"{alone} alone", test.p_holm)


def remarks(about: Iterable[tuple[Arm, str]]) -> list[str]:
    """Each remark once, after the runs that it is about."""
    return [
        f"{run_ids(sorted({arm.run.id for arm, _ in same})).capitalize()}: {same[0][1]}"
        for same in grouped(about, lambda remark: remark[1])
    ]


def credits(sides: Iterable[Side]) -> str:
    """The graders and the exact models behind a table's figures."""
    graders: dict[str, None] = {}
    models: dict[str, None] = {}
    for side in sides:
        run = side.arm.run
        graders[side.grader] = None
        for name, exact in ((run.executor, run.model_id("executor")), (run.planner, run.model_id("planner"))):
            if name not in (None, "none", "self"):
                models[f"{name} = {exact}" if exact not in (None, name) else str(name)] = None
    return f"Grader: {'; '.join(graders)}. Models: {'; '.join(models) or 'not recorded'}."


def _best(evidence: Evidence, family: Family, axes: Collection[str]) -> tuple[Arm | None, str | None]:
    comparisons = [test.comparison for arm in family.arms if (test := evidence.test(arm))]
    if len(comparisons) < 2:
        return None, None
    leader = find_leader(evidence.reader, comparisons, evidence.method)
    best, beaten = leader.comparison.treatment.arm, leader.rivals - len(leader.not_beaten)
    ahead = f"{beaten or 'none'} of {wording.count(leader.rivals, 'rival')}"
    return best, (
        f"{family.title}: the largest lift is that of {family.name(best, axes)} "
        f"({wording.points(leader.comparison.lift.difference)}; selected, so biased upwards). "
        f"Paired tests, not adjusted, put it ahead of {ahead}."
    )
