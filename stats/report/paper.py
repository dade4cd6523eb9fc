"""The paper's printed figures, and ours beside them where the benchmark, models and settings are the paper's."""

import json
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from importlib.resources import files
from typing import Any

from stats import wording
from stats.report.evidence import Evidence, comparison_cell
from stats.report.variations import ArmFamily
from stats.runs.pairing import Arm
from stats.tables import Cell, RowGroup, Table, counted, number

PaperResult = Mapping[str, Any]
_MATCHED = ("format", "budget", "corruption", "gen_length", "steps")
BESIDE = "beside St Sauver (2026)"
_MEANS = 11  # the table of five-seed means


@cache
def paper() -> dict[str, Any]:
    """All of paper-results.json. Its accuracies are percent, as printed."""
    loaded: dict[str, Any] = json.loads(files("stats.report").joinpath("paper-results.json").read_text("utf-8"))
    return loaded


def paper_benchmark(arm: Arm) -> str | None:
    """The paper's name for an arm's benchmark, if it is one of the paper's."""
    name = arm.run.benchmark.replace("-", "_")
    return name if any(row["benchmark"] == name for row in paper()["results"]) else None


def paper_model(arm: Arm, role: str) -> str | None:
    """The paper's model that the arm's planner or executor is, or stands in for."""
    model: str | None = arm.run.provenance.get("paper_models", {}).get(role)
    return model


def paper_result(arm: Arm, table: int | None = None) -> PaperResult | None:
    """The paper's result for this very condition: that of `table`, or else of the first table that has it."""
    if arm.run.planner is None or (arm.condition.planned and not paper_model(arm, "planner")):
        return None
    if arm.departures.keys() - set(_MATCHED):  # a cache, a threshold, a template: not what the paper ran
        return None
    identity = (paper_benchmark(arm), paper_model(arm, "executor"), paper_model(arm, "planner"))
    rows = [row for row in paper()["results"] if (row["benchmark"], row["executor"], row["planner"]) == identity]
    rows = [row for row in rows if _same_settings(row, arm) and (row["table"] != _MEANS or table == _MEANS)]
    # The table that was asked for comes first, and a result from the paper's text comes last.
    return min(rows, key=lambda row: (row["table"] != table, row["table"] or 99), default=None)


def _same_settings(row: PaperResult, arm: Arm) -> bool:
    for key in _MATCHED:
        theirs, ours = row[key], arm.settings.get(key)
        if key == "corruption":
            same = theirs == (ours and ours.replace("-", "_"))
        elif theirs is None:  # the paper does not say: the default, or either of the budgets that Table 12 tries
            same = key not in arm.departures or (key == "budget" and ours == 150)
        else:
            same = theirs == ours
        if not same:
            return False
    return True


def is_headline(family: ArmFamily) -> bool:
    """Whether it is a condition behind Tables 5, 7 and 8: the paper's best planner at the defaults."""
    arm = family.members[-1]
    row = paper_result(arm, 2)
    return row is not None and row["table"] == 2 and arm.condition.planned and not arm.departures


def paper_tables(
    evidence: Evidence, of: Table, families: Sequence[ArmFamily], table: int | None, axes: Collection[str] = ()
) -> list[Table]:
    """Build the table that sets the rows of `of` beside the paper's, under both graders, if the paper has any."""
    groups, matched = [], []
    for family in families:
        if of.id != "main" and family.arms and not any(paper_result(arm, table) for arm in family.arms):
            continue  # its baseline alone has been shown already
        rows = []
        for arm in family.members:
            if row := paper_result(arm, table):
                baseline = None if arm is family.baseline else family.baseline
                name = Cell(family.name(arm, axes), flags=evidence.flags(arm))
                rows.append([name, *_cells(evidence, arm, baseline, row, table)])
                matched.append((name.text, arm, row))
        if rows:
            groups.append(RowGroup(family.title, rows))
    if not groups:
        return []
    columns = [
        "Condition",
        ">n",
        ">Paper",
        ">Ours, d1",
        ">Ours, default",
        ">Paper's lift",
        ">Lift, d1",
        ">Lift, default",
    ]
    if not any(cell.text for group in groups for row in group.rows for cell in row[5:]):
        columns, groups = columns[:5], [RowGroup(group.title, [row[:5] for row in group.rows]) for group in groups]
    title = f"{of.title}, {BESIDE}"
    return [Table(f"{of.id}-paper", title, columns, groups, notes=_notes(evidence, matched))]


def _cells(evidence: Evidence, arm: Arm, baseline: Arm | None, row: PaperResult, table: int | None) -> list[Cell]:
    n, scorers = evidence.score(arm).n, (evidence.under("d1"), evidence.under("default"))
    scores = [scorer.score(arm) for scorer in scorers]
    base = paper_result(baseline, table) if baseline else None
    source = f"its Table {row['table']}" if row["table"] else f"its section {row['section']}"
    spread = f", SD {row['sd']:.2f}" if "sd" in row else ""
    return [
        counted(n, f"paper {row['n']:,}" if row["n"] not in (None, n) and arm.run.benchmark != "sudoku" else ""),
        Cell(f"{row['accuracy']}%", f"{source}{spread}", round(row["accuracy"] / 100, 6)),
        *(score.cell if score else Cell("no scorer") for score in scores),
        number(round((row["accuracy"] - base["accuracy"]) / 100, 6), wording.points) if base else Cell(),
        *(comparison_cell(scorer.compare(arm, baseline)) for scorer in scorers),
    ]


def _notes(evidence: Evidence, matched: Sequence[tuple[str, Arm, PaperResult]]) -> list[str]:
    notes, unscored, models = [], {}, {}
    for name, arm, row in matched:
        benchmark = arm.run.benchmark
        if not evidence.under("d1").score(arm):
            unscored[benchmark] = True
        if benchmark == "sudoku":
            notes.append("On sudoku, the paper and d1 score blank cells; the default grader scores whole puzzles.")
        if "note" in row:
            notes.append(f"{benchmark}, {name}, in the paper: {row['note']}")
        if evidence.score(arm).side.stopped_early:
            notes.append(f"{benchmark}, {name}: stopped early, so its figures lean towards the result that stopped it.")
        for role in ("executor", "planner"):
            theirs, ours = paper_model(arm, role), arm.run.model_id("executor" if arm.run.planner == "self" else role)
            if theirs and ours:
                models[f"{ours} for {theirs}"] = True
    return [
        "The paper scores with d1's grader, so d1 is the column to read against it. The prompts' wording may differ.",
        *([f"d1 has no scorer for the runs on {', '.join(unscored)}."] if unscored else []),
        *([f"Standing for the paper's models: {'; '.join(models)}."] if models else []),
        *dict.fromkeys(notes),
    ]
