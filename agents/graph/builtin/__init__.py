"""The built-in graphs. A module here that defines ``GRAPH`` is a value of ``--graph``, under the module's name."""

import pkgutil
from importlib import import_module

from agents.graph.graph import Graph

KINDS = tuple(module.name for module in pkgutil.iter_modules(__path__))


def graph_type(kind: str) -> type[Graph]:
    found: type[Graph] = import_module(f"{__name__}.{kind}").GRAPH
    return found
