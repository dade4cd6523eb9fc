"""The comparisons that an experiment file declared. They come first, and need not be against no plan."""

from stats.report import rows
from stats.report.blocks import Section
from stats.report.evidence import Evidence
from stats.report.variations import ArmFamily, grouped
from stats.runs.declared import OWN_RECORD
from stats.runs.sweep import AdjustedComparison
from stats.tables import RowGroup, Table


def family_of(test: AdjustedComparison) -> ArmFamily:
    """A comparison's treatment and its baseline."""
    return ArmFamily(test.comparison.baseline.arm, (test.comparison.treatment.arm,))


def primary_section(evidence: Evidence) -> Section | None:
    """A row for each declared comparison. One that was declared too late is here too, and is called exploratory."""
    if not evidence.declared:
        return None
    groups, warnings, standings = [], [], []
    for same in grouped(evidence.declared, lambda test: family_of(test).title):
        cells = []
        for test in same:
            family = family_of(test)
            base, arm = family.members
            cells.append(
                [
                    rows.name_cell(evidence, family.name(arm), arm),
                    *rows.score_cells(evidence, arm, test),
                    rows.name_cell(evidence, family.name(base), base),
                    evidence.score(base).cell,
                    *rows.lift_cells(test, ""),
                ]
            )
            warnings += rows.cautions(evidence, arm, test)
            standings.append(test.comparison.standing.sentence)
        groups.append(RowGroup(family_of(same[0]).title, cells))
    columns = ("Condition", ">n", ">Accuracy", "Against", ">Its accuracy", ">Lift", rows.P_COLUMN, rows.VERDICT_COLUMN)
    sides = (side for test in evidence.declared for side in (test.comparison.treatment, test.comparison.baseline))
    notes = [*dict.fromkeys(standings), OWN_RECORD, rows.sources_note(sides)]
    table = Table("table-primary", "Declared comparisons", columns, groups, (), rows.remarks(warnings), notes)
    return Section("primary", "Declared comparisons", [table])
