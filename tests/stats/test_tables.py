"""One table value, drawn in a terminal, as Markdown and as CSV."""

import csv
import io
from dataclasses import replace

from rich.console import Console

from stats import tables, wording
from stats.analyses.breakdown import breakdown
from stats.commands.views import breakdown_table
from stats.tables import RowGroup, Table


def in_terminal(table):
    console = Console(file=io.StringIO(), width=80)
    console.print(tables.terminal(table))
    return console.file.getvalue()


def test_one_table_gives_the_same_figure_in_every_format():
    accuracy = tables.number(0.756, wording.percent, (0.732, 0.778))
    table = Table.of(("Condition", ">Accuracy"), [("[red]tutor", accuracy)], ["A note."])
    assert in_terminal(table).split()[-4:] == ["[red]tutor", "75.6%", "A", "note."]
    assert r"| \[red\]tutor | 75.6% (73.2% to 77.8%) |" in tables.markdown(table)
    (row,) = csv.DictReader(io.StringIO(tables.spreadsheet(table)))
    assert [row["Accuracy"], row["Accuracy low"], row["Accuracy high"]] == ["0.756", "0.732", "0.778"]


def test_each_group_is_drawn_under_its_title():
    groups = [RowGroup(title, [[tables.counted(n)]]) for title, n in (("invoices", 1200), ("letters", 7))]
    words = in_terminal(replace(Table.of((">n",), ()), groups=groups)).replace("─", "").split()
    assert words == ["invoices", "n", "1,200", "letters", "n", "7"]


def test_a_field_that_starts_like_a_column_of_figures_keeps_its_name():
    result = breakdown([1, 1], [0, 1], ["yes", "no"], ">3 steps")
    assert ">3 steps" in in_terminal(breakdown_table(result, 0.95))
