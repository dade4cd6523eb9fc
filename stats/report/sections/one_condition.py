"""One condition looked at closely: the paper's Tables 5, 7 and 8, and examples of its problems."""

import re
import shlex
from collections import Counter

from stats import wording
from stats.analyses.content import LEAK_GROUPS
from stats.report.blocks import Section, WorkedExample
from stats.report.evidence import Evidence
from stats.report.paper import BESIDE, is_headline, paper, paper_benchmark
from stats.report.rows import lowest_seed_notes, name_cell, remarks, sources_note
from stats.report.variations import ArmFamily
from stats.runs.failures import errors_of
from stats.runs.pairing import Arm, ChosenArms
from stats.runs.studies import leakage_of
from stats.tables import Cell, RowGroup, Table, counted, leak_rows, number, share_cell
from store import InputError, queries
from store.records import ERROR_CLASSES, UNCLASSIFIED
from store.trace import Trace, get_traces

_PAPER_LEAKS = dict(zip(LEAK_GROUPS, ("no_leak", "false_positive_leak", "true_leak"), strict=True))
_REPEATED_TOKEN = re.compile(r"(<\|\w{1,30}\|>)\1{2,}")
_LONGEST = 4000  # characters of one text in an example


def _credits(evidence: Evidence, families: list[ArmFamily]) -> str:
    return sources_note(evidence.score(arm).side for family in families for arm in family.members)


def _first_seeds(family: ArmFamily) -> list[Arm]:
    """The treatment, then its baseline, each at one seed: a problem is then simply right or wrong."""
    return [Arm(arm.runs[:1]) for arm in reversed(family.members)]


def leaks(evidence: Evidence) -> Section | None:
    """Accuracy by what the plan gives away (the paper's Table 5)."""
    groups, findings, warnings, shown, beside_paper = [], [], [], [], []
    for family in evidence.variations.highlights():
        choice, arm = ChosenArms(family.members[::-1]), family.members[-1]
        try:
            study = leakage_of(evidence.reader, choice, evidence.method)
        except InputError:  # no plans, or no numeric golds
            continue
        if study.incomplete:
            findings.append(f"{family.title}: {study.withheld}")
            continue
        groups.append(
            RowGroup(f"{family.title} · {family.name(arm)}", leak_rows(study.result), evidence.flags(*family.members))
        )
        findings.append(f"{family.title}: {study.withheld or study.result.sentence}")
        warnings += [(arm, warning) for warning in study.warnings]
        shown.append(family)
        if is_headline(family) and paper_benchmark(arm) == paper()["leakage"]["benchmark"]:
            beside_paper += _leaks_beside(evidence, groups[-1].title, arm)
    if not groups:
        return None
    columns = ("The plan", ">n", ">Accuracy", ">Baseline", ">Lift", ">Points of the whole lift")
    note = (
        "A true leak has the gold answer in the plan; a false positive has it in the problem too. Each group is set "
        "against the baseline on its own problems, with no adjustment. Leaking goes with difficulty, so this is not "
        "causal: the causal test is to redact the answer from the plans."
    )
    title = "Accuracy by what the plan gives away"
    table = Table("table-leaks", title, columns, groups, findings, remarks(warnings), [note, _credits(evidence, shown)])
    return Section(
        "leakage", "Answer leakage", [table, *beside_paper[:1]], "A run with --corrupt redact-answer tests the cause."
    )


def _leaks_beside(evidence: Evidence, title: str, arm: Arm) -> list[Table]:
    scorers = evidence.under("d1"), evidence.under("default")
    if not all(scorer.score(arm) for scorer in scorers):
        return []
    d1, usual = (leakage_of(scorer.reader, ChosenArms((arm,)), evidence.method).result.groups for scorer in scorers)
    rows = []
    for first, second in zip(d1, usual, strict=True):
        theirs = paper()["leakage"][_PAPER_LEAKS[first.kind]]
        cells = [counted(first.n, f"paper {theirs['n']:,}"), number(theirs["accuracy"] / 100, wording.percent)]
        rows.append([Cell(LEAK_GROUPS[first.kind]), *cells, share_cell(first.accuracy), share_cell(second.accuracy)])
    columns = ("The plan", ">n", ">Paper", ">Ours, d1", ">Ours, default")
    notes = ["The paper's groups come from its run at length 128, and ours from length 256."]
    groups = [RowGroup(title, rows, evidence.flags(arm))]
    return [Table("table-leaks-paper", f"Answer leakage, {BESIDE}", columns, groups, notes=notes)]


def flips(evidence: Evidence) -> Section | None:
    """The problems that plans fixed and broke (Table 7)."""
    families = [family for family in evidence.variations.highlights() if len(family.members) == 2]
    groups, beside_paper, warnings, notes = [], [], [], []
    for family in families:
        arm, (treatment, baseline) = family.arms[0], _first_seeds(family)
        comparison = evidence.scorer.compare(treatment, baseline)
        if comparison and comparison.withheld:
            notes.append(f"{family.title} is left out: too many of its scores are missing.")
            continue
        if not comparison or not (found := comparison.lift.flips):
            notes.append(f"{family.title} is left out: its scores are not simply right or wrong on shared problems.")
            continue
        lift, names = comparison.lift, f"{family.name(arm)} against {family.name(family.members[0])}"
        counts = [counted(lift.n), counted(found.table.fixed), counted(found.table.broken)]
        reduction = number(lift.error_reduction, wording.percent, lift.error_reduction_ci)
        row = [name_cell(evidence, names, arm, treatment.ids), *counts, *_rates(evidence, None, family), reduction]
        groups.append(RowGroup(family.title, [row]))
        warnings += [(arm, warning) for warning in comparison.cautions]
        if any(len(member.runs) > 1 for member in family.members):
            notes.append(f"{family.title}: the lowest seed of each side.")
        for theirs in paper()["fix_break"]:
            if is_headline(family) and theirs["benchmark"] == paper_benchmark(arm):
                rates = (number(theirs[key] / 100, wording.percent) for key in ("rescue_rate", "retention_rate"))
                rows = [[Cell("Paper"), *rates, number(theirs["fix_break_ratio"], "{:.1f}".format)]]
                rows += [[Cell(f"Ours, {grader}"), *_rates(evidence, grader, family)] for grader in ("d1", "default")]
                beside_paper.append(RowGroup(family.title, rows, evidence.flags(arm)))
    if not groups:
        return None
    rate_columns = (">Rescue", ">Retention", ">Fix:break")
    note = (
        "Rescue is the share of the baseline's failures that are fixed; retention, of its successes that stay. Any "
        "change fixes some problems and breaks others, so it is the ratio of the two that tells."
    )
    columns = ("Comparison", ">n", ">Fixed", ">Broken", *rate_columns, ">Error reduction")
    notes = [note, *notes, _credits(evidence, families)]
    tables = [Table("table-flips", "Problems fixed and broken", columns, groups, (), remarks(warnings), notes)]
    if beside_paper:
        tables.append(
            Table("table-flips-paper", f"Fixed and broken, {BESIDE}", ("Source", *rate_columns), beside_paper)
        )
    return Section("flips", "Fixed and broken", tables)


def _rates(evidence: Evidence, grader: str | None, family: ArmFamily) -> list[Cell]:
    treatment, baseline = _first_seeds(family)
    comparison = (evidence.under(grader) if grader else evidence.scorer).compare(treatment, baseline)
    if comparison and comparison.withheld:
        return [Cell("withheld"), Cell(), Cell()]
    if not comparison or not (found := comparison.lift.flips):
        return [Cell("no scorer"), Cell(), Cell()]
    ratio = number(found.table.fix_break_ratio, wording.ratio, found.fix_break_ci)
    cells = (share_cell(found.rescue), share_cell(found.retention), ratio)
    return [cell if cell.text else Cell(wording.UNDEFINED) for cell in cells]


def failures(evidence: Evidence) -> Section | None:
    """Failures by class (Table 8), for the run with plans, or for the baseline if there is none."""
    groups, findings, shown = [], [], []
    sources: Counter[str] = Counter()
    names = (*queries.error_classes(evidence.reader.connection), UNCLASSIFIED)
    for family in evidence.variations.highlights():
        arm = family.members[-1] if family.members[-1].condition.planned else family.members[0]
        if not evidence.scorer.score(arm):
            continue
        result = errors_of(evidence.reader, ChosenArms((arm,)), evidence.method).result
        if not result.failures:
            continue
        name = name_cell(evidence, family.name(arm), arm, arm.ids)
        ours = {}
        for each in result.classes:
            needs_a_plan = arm.run.condition.bare and "plan" in each.name
            if each.count or not needs_a_plan:
                ours[each.name] = share_cell(each.share)
        rows = [
            [name, counted(result.failures, f"of {result.solutions:,}"), *(ours.get(each, Cell()) for each in names)]
        ]
        theirs = {row["category"].replace("_", "-"): row for row in paper()["error_taxonomy"]}
        first_class = theirs[ERROR_CLASSES[0]]
        if is_headline(family) and paper_benchmark(arm) == first_class["benchmark"]:
            blanks = [Cell()] * (len(names) - len(ERROR_CLASSES))
            shares = (number(theirs[each]["percent"] / 100, wording.percent) for each in ERROR_CLASSES)
            rows.append(
                [
                    Cell("Paper", "manual labels, d1 grader"),
                    counted(first_class["of_failures"]),
                    *shares,
                    *blanks,
                ]
            )
        groups.append(RowGroup(family.title, rows))
        findings.append(f"{family.title}: {result.sentence}")
        shown.append(ArmFamily(None, (arm,)))
        for each in result.classes:
            sources.update(each.sources)
    if not groups:
        return None
    classes = (f">{name.replace('-', ' ').capitalize()}" for name in names)
    labelled = ", ".join(f"{count:,} by {source}" for source, count in sources.items()) or "none"
    notes = [f"Shares of the failures. Labels: {labelled}. Rules go by numbers and steps."]
    if any(len(group.rows) > 1 for group in groups):
        notes.append("The paper is St Sauver (2026). Its labels are manual, so its shares are not comparable.")
    notes.append(_credits(evidence, shown))
    table = Table(
        "table-failures", "Failures by class", ("Condition", ">Failures", *classes), groups, findings, (), notes
    )
    return Section(
        "failures", "Why answers are wrong", [table], "regrade --judge MODEL or label ID CLASS overrules a rule."
    )


def examples(evidence: Evidence, db: str | None) -> Section | None:
    """The first problems that each highlighted pair fixed and broke. A run with no baseline shows its failures."""
    families = evidence.variations.highlights()
    of_each_kind = 2 if len(families) < 3 else 1
    found = []
    for family in families:
        try:
            joined = evidence.reader.join(*_first_seeds(family))
        except InputError:
            continue
        wanted = {"Fixed": (True, False), "Broken": (False, True)} if len(joined.sides) == 2 else {"Wrong": (False,)}
        for kind, pattern in wanted.items():
            keys = [key for key in joined.keys if tuple(runs[0][key].correct for runs in joined.outcomes) == pattern]
            for key in keys[:of_each_kind]:
                traces = get_traces(evidence.connection, [runs[0][key].trace_id or 0 for runs in joined.outcomes])
                if any(trace.completion for trace in traces):
                    found.append(_example(f"{kind}, one of {len(keys):,}", family, traces, evidence.reader.grader, db))
    intro = "The first of each kind in the run's order, not picked for how they read."
    intro = " ".join([intro, *lowest_seed_notes(families, "The solutions")])
    return Section("examples", "Examples", found, intro) if found else None


def _example(kind: str, family: ArmFamily, traces: list[Trace], grader: str, db: str | None) -> WorkedExample:
    attempts = []
    for arm, trace in zip(family.members, reversed(traces), strict=True):
        verdict = trace.verdicts[grader]
        answer = "no answer" if verdict.answer is None else f"answer {_shortened(verdict.answer, 80)}"
        outcome = "right" if verdict.correct else "wrong"
        head = Cell(f"{family.name(arm)}: {outcome}", answer, tone="better" if verdict.correct else "worse")
        attempts.append((head, _shortened(trace.completion or "(no text is stored)")))
    first = traces[0]
    db_flag = ["--db", db] if db else []
    return WorkedExample(
        title=f"{kind}: {family.title}, problem {first.problem.id}",
        problem=_shortened(first.problem.text or "(no text is stored)"),
        gold=_shortened(first.problem.gold or "not stored", 200),
        plan=first.plan_shown and _shortened(first.plan_shown),
        attempts=attempts,
        command=shlex.join(["thinkfirst", "show", str(first.id), *db_flag]),
    )


def _shortened(text: str, most: int = _LONGEST) -> str:
    text = _REPEATED_TOKEN.sub(lambda run: f"{run[1]} [{len(run[0]) // len(run[1])} times]", text).strip()
    return text if len(text) <= most else f"{text[:most]} [{len(text) - most:,} more characters]"
