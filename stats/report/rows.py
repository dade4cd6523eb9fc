"""The table that most sections share: a row for each condition, with its accuracy, its lift and its verdict."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace

from stats import wording
from stats.report.evidence import Evidence, comparison_cell
from stats.report.numbering import PAPER_NUMBERS
from stats.report.paper import paper_tables
from stats.report.variations import ArmFamily, arm_name, place
from stats.runs.joining import Side
from stats.runs.pairing import Arm
from stats.runs.sweep import AdjustedComparison, find_leader
from stats.tables import SIGNIFICANT, Cell, RowGroup, Table, counted

ExtraColumn = tuple[str, Callable[[ArmFamily, Arm], Cell]]  # a further column: its header, and its cell for an arm
P_COLUMN, VERDICT_COLUMN, RUNS_COLUMN = ">Holm p", "Verdict", "Runs"  # LaTeX rounds the first, and omits the others
TESTED_COLUMNS = (">n", ">Accuracy", "Against", ">Lift", P_COLUMN, VERDICT_COLUMN)
PRIMARY = "A primary comparison: declared beforehand, and adjusted within its declared family alone."
BASELINES = (
    "A run with plans or a graph is tested against the run without, and a run without against the one nearest the "
    "defaults."
)
SELECTED = "The largest lift of its sweep, selected for that and so biased upwards."


def tables_of(
    evidence: Evidence,
    id_: str,
    title: str,
    families: Sequence[ArmFamily],
    axes: Collection[str] = (),
    *,
    extra: Sequence[ExtraColumn] = (),
    select: bool = False,
    notes: Sequence[str] = (),
) -> list[Table]:
    """Build the table of these families, followed by its comparison with the paper if there is one.

    `axes` are the settings to spell out in every name. `select` marks the largest lift of each family.
    """
    compared = frozenset(arm.ids for family in families for arm in family.arms if evidence.test(arm))
    groups, findings, warnings = [], [], []
    for family in families:
        best, finding = _best(evidence, family, axes) if select else (None, None)
        if finding:
            findings.append(finding)
        rows = []
        for arm in family.members:
            test = None if arm is family.baseline else evidence.test(arm)
            row = [name_cell(evidence, family.name(arm, axes), arm), *score_cells(evidence, arm, test)]
            row += [cell(family, arm) for _, cell in extra]
            if compared:
                untested = "baseline" if arm is family.baseline else "not compared"
                row += lift_cells(test, untested, selected=arm is best)
            warnings += cautions(evidence, arm, test)
            rows.append(row)
        groups.append(RowGroup(family.title, rows))
    columns = ["Condition", ">n", ">Accuracy", *(header for header, _ in extra)]
    if compared:
        columns += [">Lift", P_COLUMN, VERDICT_COLUMN]
    credit = sources_note(evidence.score(arm).side for family in families for arm in family.members)
    table = Table(id_, title, columns, groups, findings, remarks(warnings), [*notes, credit], compared)
    return [table, *paper_tables(evidence, table, families, PAPER_NUMBERS.get(id_), axes)]


def name_cell(evidence: Evidence, name: str, arm: Arm, ids: Sequence[int] = ()) -> Cell:
    """A cell with a condition's name, and as its note the arm's runs, or just `ids`."""
    stopped = ", stopped early" if evidence.score(arm).side.stopped_early else ""
    return Cell(name, run_ids(ids or arm.ids) + stopped, flags=evidence.flags(arm), latex_note="")


def score_cells(evidence: Evidence, arm: Arm, test: AdjustedComparison | None) -> list[Cell]:
    """The number of problems, and the accuracy."""
    score = evidence.score(arm)
    paired = f"{test.comparison.lift.n:,} paired" if test and test.comparison.lift.n != score.n else ""
    return [counted(score.n, paired), score.cell]


def lift_cells(test: AdjustedComparison | None, untested: str, *, selected: bool = False) -> list[Cell]:
    """The lift, its p and its verdict."""
    if test is None:
        return [Cell(), Cell(), Cell(untested, tone="quiet")]
    flags = verdict_flags(test)
    if selected:
        flags += (SELECTED,)
    lift = replace(comparison_cell(test.comparison), flags=flags)
    adjusted, alone = wording.p_number(test.p_holm), wording.p_number(test.comparison.p)
    p = Cell(adjusted, "" if alone == adjusted else f"{alone} alone", test.p_holm, latex_note="")
    return [lift, p, verdict_cell(test, selected=selected)]


def tested_cells(evidence: Evidence, arm: Arm) -> list[Cell]:
    """An arm's cells under `TESTED_COLUMNS`, for a table whose rows have different baselines."""
    test = evidence.test(arm)
    base = evidence.variations.baseline(arm) if test else None
    against = Cell("–", tone="quiet")
    if base:
        name = arm_name(base) if base.run.executor == arm.run.executor else ArmFamily(None, (arm, base)).name(base)
        against = name_cell(evidence, name, base)
    return [*score_cells(evidence, arm, test), against, *lift_cells(test, "not compared")]


def verdict_flags(test: AdjustedComparison) -> tuple[str, ...]:
    """The flags that say whether a comparison is significant, and whether it is primary."""
    flags = significance_flag(test.verdict)
    return (*flags, PRIMARY) if test.comparison.standing.primary else flags


def significance_flag(verdict: str) -> tuple[str, ...]:
    """The flag that stars a significant difference, or no flag."""
    return () if verdict in ("inconclusive", "equivalent") else (SIGNIFICANT,)


def matrix_cell(evidence: Evidence, arm: Arm | None, *, baseline: bool = False) -> Cell:
    """An accuracy that carries its own test and caveats, since a matrix has no column for them."""
    if arm is None:
        return Cell()
    test = None if baseline else evidence.test(arm)
    flags = (verdict_flags(test) if test else ()) + evidence.flags(arm)
    return replace(evidence.score(arm).cell, flags=flags)


def sizes(evidence: Evidence, arms: Iterable[Arm]) -> Cell:
    """The number of problems behind a row of a matrix, as a range where its runs differ."""
    counts = [evidence.score(arm).n for arm in arms]
    return counted(counts[0]) if len(set(counts)) == 1 else Cell(f"{min(counts):,}–{max(counts):,}")


def cautions(evidence: Evidence, arm: Arm, test: AdjustedComparison | None) -> list[tuple[Arm, str]]:
    """The warnings about one row."""
    if test:
        return [(arm, warning) for warning in test.comparison.cautions]
    causes = ", ".join(f"{count:,} {cause}" for cause, count in evidence.score(arm).side.missing.items())
    return [(arm, f"Problems with no score ({causes}) are left out, not counted as wrong.")] if causes else []


def lowest_seed_notes(families: Iterable[ArmFamily], what: str) -> list[str]:
    """For a caption: that `what` comes from one seed, if any arm has several."""
    several = any(len(arm.runs) > 1 for family in families for arm in family.members)
    return [f"{what} are those of each condition's lowest seed."] if several else []


def left_out_notes(evidence: Evidence) -> list[str]:
    """For a caption: the stored runs that the report could not use, and those that it leaves out by rule."""
    notes = []
    if evidence.unscored:
        notes.append(not_drawn_note(evidence.unscored, f"they have no score from the {evidence.reader.grader} grader"))
    if evidence.solves_left_out:
        notes.append(f"Left out: {wording.count(evidence.solves_left_out, 'run')} of solve or serve.")
    return notes


def not_drawn_note(arms: Sequence[Arm], reason: str) -> str:
    """Name the arms that a figure lacks, for its caption. A paper has no run ids."""
    several = len(set(map(place, arms))) > 1
    names = dict.fromkeys(f"{arm_name(arm)} ({place(arm)})" if several else arm_name(arm) for arm in arms)
    return f"Not drawn, because {reason}: {'; '.join(names)}."


def run_ids(ids: Sequence[int]) -> str:
    """Write ids as "run 3" or "runs 3, 4". Many are written as ranges."""
    noun = "run" if len(ids) == 1 else "runs"
    listed = ranges(ids) if len(ids) > 6 else ", ".join(map(str, ids))
    return f"{noun} {listed}"


def ranges(ids: Sequence[int]) -> str:
    """Write ids with consecutive ones as a range: "1–4, 7"."""
    stretches: list[list[int]] = []
    for run_id in sorted(set(ids)):
        if stretches and stretches[-1][-1] == run_id - 1:
            stretches[-1].append(run_id)
        else:
            stretches.append([run_id])
    return ", ".join(f"{each[0]}–{each[-1]}" if len(each) > 1 else str(each[0]) for each in stretches)


def verdict_cell(test: AdjustedComparison, *, selected: bool = False) -> Cell:
    """A cell with the verdict after Holm's adjustment, and as its note whatever qualifies it."""
    comparison = test.comparison
    tags = {
        "primary": comparison.standing.primary,
        "exploratory": comparison.standing.declared and not comparison.standing.primary,
        "selected": selected,
        "stopped early": comparison.early_stop is not None,
        "confounded": bool(comparison.confounds),
        "pairs missing": comparison.missing.paired < comparison.missing.problems,
    }
    return Cell(test.verdict, ", ".join(tag for tag, holds in tags.items() if holds), tone=test.verdict)


def remarks(about: Iterable[tuple[Arm, str]]) -> list[str]:
    """Write each remark once, after the ids of the runs that it is about."""
    runs_by_remark: dict[str, set[int]] = {}
    for arm, remark in about:
        runs_by_remark.setdefault(remark, set()).add(arm.run.id)
    return [f"{run_ids(sorted(ids)).capitalize()}: {remark}" for remark, ids in runs_by_remark.items()]


def sources_note(sides: Iterable[Side]) -> str:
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


def _best(evidence: Evidence, family: ArmFamily, axes: Collection[str]) -> tuple[Arm | None, str | None]:
    comparisons = [test.comparison for arm in family.arms if (test := evidence.test(arm))]
    leader = find_leader(evidence.reader, comparisons, evidence.method)
    if leader is None:
        return None, None
    best, beaten = leader.comparison.treatment.arm, leader.rivals - len(leader.not_beaten)
    ahead = f"{beaten or 'none'} of {wording.count(leader.rivals, 'rival')}"
    return best, (
        f"{family.title}: the largest lift is that of {family.name(best, axes)} "
        f"({wording.points(leader.comparison.lift.difference)}; selected, so biased upwards). "
        f"Paired tests, not adjusted, put it ahead of {ahead}."
    )
