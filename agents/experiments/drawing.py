"""Drawing the graphs of an experiment. No model or data is looked up; a user's graph is loaded, to see its shape."""

from pathlib import Path

from agents.experiments.files import Experiment, load_experiment
from agents.experiments.graphs import graph_of
from agents.experiments.prepare import ResolvedExperiment, expand
from agents.experiments.resolve import Resolver
from agents.experiments.spec import Grid
from agents.models.catalog import Catalog
from store.database import Database
from store.settings import SINGLE


def drawings(source: str | None, flags: Grid, db: Path | None) -> list[tuple[str, str]]:
    """Each distinct shape, as its graph's name and its Mermaid text."""
    if source is None and not flags:
        flags = {"corrupt": ("shuffled",)}  # so that every stage shows
    experiment, catalog = load_experiment(source) if source else Experiment(), Catalog()
    points = expand(experiment.grids, experiment.overrides, flags, lambda name: catalog.preset(name).denoises)
    with Database.open(db, missing_ok=True) as database:
        resolver = Resolver(experiment, catalog, database)
        ResolvedExperiment(resolver, points, source=source).check()
        shapes = {(str(point.graph or SINGLE), graph_of(resolver, point).mermaid()): None for point in points}
    return list(shapes)
