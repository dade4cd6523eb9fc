"""The last section of a report: where its runs came from."""

from importlib.metadata import version

from stats.report.blocks import Section
from stats.report.evidence import Evidence
from stats.report.rows import RUNS_COLUMN, ranges
from stats.tables import Cell, RowGroup, Table
from store import VERSION
from store.condition import Role
from store.keys import digest

_ROLES: dict[Role, str] = {"executor": "executor", "planner": "planner", "corruption": "wrong-strategy writer"}


def provenance(evidence: Evidence) -> Section:
    """Models, data, graders and versions, each with the runs that used it."""
    facts: list[tuple[str, str, str, int]] = []  # group, name, details, run
    for arm in evidence.variations.arms:
        side = evidence.score(arm).side
        for run in arm.runs:
            for key, role in _ROLES.items():
                identity = dict(run.condition.model(key))
                name = identity.pop("model", None) or run.condition.get(
                    "corruption_writer" if key == "corruption" else key
                )
                if name not in (None, "none"):
                    parts = [role, *(f"{part} {value}" for part, value in identity.items() if value is not None)]
                    facts.append(("Models", str(name), ", ".join(parts), run.id))
            facts.append(("Data", run.benchmark, f"hash {run.data_hash}, from {run.data_source}", run.id))
            facts.append(("Graders", run.benchmark, side.grader, run.id))
            if template := run.condition.get("template"):
                prompts = digest([value for key, value in sorted(run.condition.items()) if "prompt" in key])
                details = f"{'with' if run.condition.planned else 'without'} plans, hash {prompts[:12]}"
                facts.append(("Prompt templates", str(template), details, run.id))
            facts += [("Hardware", card, f"ran {run.executor or 'the executor'}", run.id) for card in side.cards]
            versions = [f"{name} {value}" for name, value in run.provenance.items() if isinstance(value, str)]
            if run.source_hash:
                facts.append(("Software", "imported", ", ".join([f"source hash {run.source_hash}", *versions]), run.id))
            elif versions:
                facts.append(("Software", "at run time", ", ".join(versions), run.id))
    runs_by_fact: dict[str, dict[tuple[str, str], list[int]]] = {}
    for group, what, about, run_id in facts:
        runs_by_fact.setdefault(group, {}).setdefault((what, about), []).append(run_id)
    groups = []
    for group, runs in runs_by_fact.items():
        rows = [[Cell(name), Cell(details), Cell(ranges(ids))] for (name, details), ids in runs.items()]
        groups.append(RowGroup(group, rows))
    note = f"Written by thinkfirst {VERSION}, with {_libraries()}."
    table = Table(
        "provenance", "Models, data, graders and versions", ("What", "Details", RUNS_COLUMN), groups, notes=[note]
    )
    return Section("provenance", "Provenance", [table], "The export command gives each run's whole condition.")


def _libraries() -> str:
    return ", ".join(f"{name} {version(name)}" for name in ("numpy", "scipy", "statsmodels", "matplotlib"))
