"""The built-in benchmarks. Each module here defines one, as `BENCHMARK`; adding a module adds a benchmark."""

from collections.abc import Mapping
from importlib import import_module
from pkgutil import iter_modules

from agents.data.benchmark import Benchmark

_FOUND = [import_module(f"{__name__}.{module.name}").BENCHMARK for module in iter_modules(__path__)]

BENCHMARKS: Mapping[str, Benchmark] = {benchmark.name: benchmark for benchmark in _FOUND}
