"""``--help`` for the commands that take a condition: their many flags stand under headings, the common ones first."""

from dataclasses import fields
from typing import Any

from typer.core import TyperCommand

from agents.commands.flags import DataFlags, MachineFlags, SpendingFlags
from store.settings import FLAGS, Group

_COMMON = "Common options"


def _settings(group: Group) -> list[str]:
    return [key for key, row in FLAGS.items() if row.group == group]


def _fields(flags: type) -> list[str]:
    return [field.name for field in fields(flags)]


# The headings in their order, each with the names of its parameters. A command's other flags are common ones.
_SECTIONS = {
    _COMMON: [
        *("benchmark", "data", "limit", "executor", "planner", "graph", "gen_length", "steps"),
        *("fast", "dry_run", "max_cost"),
    ],
    "Problems and grading": [*_fields(DataFlags), "allow_unsandboxed", "allow_trained_problems"],
    "The plan": _settings("plan"),
    "Cascades, votes and repair": _settings("graph"),
    "The executor and its prompt": _settings("executor"),
    "Decoding": _settings("decoding"),
    "Spending and statistics": [*_fields(SpendingFlags), "sequential", "alpha"],
    "The machine": [*_fields(MachineFlags), "shard"],
}


def _heading(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        return "Arguments"
    return next((heading for heading, names in _SECTIONS.items() if parameter.name in names), _COMMON)


class GroupedHelp(TyperCommand):
    """A command whose help has headings. Typer's own headings need its Rich help, which reads text as markup."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {heading: [] for heading in ("Arguments", *_SECTIONS)}
        for parameter in self.get_params(ctx):
            if row := parameter.get_help_record(ctx):
                sections[_heading(parameter)].append(row)
        for heading, rows in sections.items():
            if rows:
                with formatter.section(heading):
                    formatter.write_dl(rows)
