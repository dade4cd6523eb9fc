"""What an experiment could use on this machine. Nothing here asks a server, loads weights or reads a key's value."""

import importlib.util
import os
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from agents.data import BENCHMARKS, cache_folder
from agents.grading import sandbox_status
from agents.models.catalog import Catalog
from agents.models.defaults import is_here
from executor import resolve_device
from executor.device import card_trouble
from store import InputError, StoreError
from store.database import Database
from store.location import database_path, network_file_system, writable
from store.queries import list_runs

_OUR_NAMES = ("agents", "executor", "stats", "store", "cli")


@dataclass(frozen=True, slots=True)
class Readiness:
    """Whether one thing is ready on this machine, and what to do if it is not."""

    subject: str
    ready: bool
    detail: str
    fix: str | None = None


def check_everything(db: Path | None) -> list[Readiness]:
    items = [_imports(), *_devices()]
    try:
        catalog = Catalog()
    except InputError as error:
        items.append(Readiness("Settings", False, str(error), "Correct the file; until then no model can be named."))
    else:
        items += [*_untrusted_settings(catalog), *_keys(catalog), *_models(catalog)]
    return [*items, _sandbox(), *_data(), _database(db), _ray()]


def _sandbox() -> Readiness:
    works, detail = sandbox_status()
    if works:
        return Readiness("Code sandbox", True, detail)
    return Readiness("Code sandbox", False, "Code is stored ungraded.", detail)


def _imports() -> Readiness:
    """Our top-level names are common ones: another package, or a file in the working folder, can take one."""
    root = Path(__file__).resolve().parents[2]
    owners = metadata.packages_distributions()
    clashes = [
        f"the package {owner} also installs {name}"
        for name in _OUR_NAMES
        for owner in sorted(set(owners.get(name, ())))
        if owner != "thinkfirst"
    ]
    if Path.cwd().resolve() != root:
        files = [
            file for name in _OUR_NAMES for file in (Path(f"{name}.py"), Path(name, "__init__.py")) if file.is_file()
        ]
        clashes += [f"./{file} hides ours from scripts and notebooks run here" for file in files]
    if clashes:
        return Readiness(
            "Import names",
            False,
            "; ".join(clashes),
            "Install thinkfirst in an environment of its own, and rename such files.",
        )
    return Readiness("Import names", True, f"Nothing else is called {', '.join(_OUR_NAMES)}")


def _devices() -> Iterator[Readiness]:
    import torch

    troubles = [card_trouble(index) for index in range(torch.cuda.device_count() or 1)]
    names = [f"cuda:{index}" for index in range(torch.cuda.device_count()) if not troubles[index]]
    if torch.backends.mps.is_available():
        names.append("mps")
    for index, trouble in enumerate(troubles):
        if trouble:
            yield Readiness(f"cuda:{index}", False, trouble.cause, trouble.fix)
    for name in [*names, "cpu"]:
        placement = resolve_device(name)
        yield Readiness(name, True, f"{placement.card}, {placement.free_bytes / 1e9:.1f} GB free, {placement.dtype}")
    if not names and not any(troubles):
        fix = "An 8B model needs a GPU with about 18 GB, or 12 GB with --quantize int8. small and mini run on a CPU."
        yield Readiness("Accelerator", False, f"torch {torch.__version__} sees none", fix)


def _untrusted_settings(catalog: Catalog) -> Iterator[Readiness]:
    for preset, risks in catalog.awaiting_trust().items():
        detail = f"{preset} is refused, as the thinkfirst.toml in this folder would {', and '.join(risks)}"
        yield Readiness("Settings", False, detail, "Read the file. If that is what you want, run: thinkfirst trust")


def _keys(catalog: Catalog) -> Iterator[Readiness]:
    for variable, presets in catalog.key_variables().items():
        found = bool(os.environ.get(variable, "").strip())
        detail = f"{'Set' if found else 'Not set'}; for {', '.join(presets)}"
        yield Readiness(variable, found, detail, None if found else f"export {variable}=..., or use stored plans.")


def _models(catalog: Catalog) -> Iterator[Readiness]:
    for name in catalog.preset_names():
        preset = catalog.preset(name)
        if preset.target.hosted:
            continue
        try:
            here = is_here(preset.target)
        except InputError:  # its index is not cached either
            here = False
        if preset.target.in_folder:
            here = Path(preset.target.model, "config.json").is_file()
            yield Readiness(
                name,
                here,
                "On disk" if here else f"No model in {preset.target.model}",
                None if here else "Correct its preset, or reinstall.",
            )
        else:
            size = f" ({preset.weights_gb:.1f} GB)" if preset.weights_gb else ""
            fix = f"It downloads on first use, or now with: hf download {preset.target.model}"
            yield Readiness(name, here, f"{'Cached' if here else 'Not cached'}{size}", None if here else fix)


def _data() -> Iterator[Readiness]:
    cached = [name for name, benchmark in BENCHMARKS.items() if benchmark.is_cached()]
    yield Readiness("Data at hand", True, ", ".join(cached))
    if missing := [name for name in BENCHMARKS if name not in cached]:
        fix = f"Each downloads on first use, into {cache_folder()}. Offline, give a copy with --data."
        yield Readiness("Data to fetch", False, ", ".join(missing), fix)


def _database(db: Path | None) -> Readiness:
    path = database_path(db)
    try:
        with Database.open(path, missing_ok=True, as_it_is=True) as database, database.read() as connection:
            runs = len(list_runs(connection))
    except (InputError, StoreError) as error:
        return Readiness("Database", False, f"{path} cannot be used", str(error))
    detail = (
        f"{path}: {runs} runs, {path.stat().st_size / 1e6:.1f} MB" if path.exists() else f"{path} is made on first use"
    )
    if not writable(path):
        return Readiness(
            "Database", False, f"{detail}; it cannot be written", "Point --db at a folder that you can write to."
        )
    if network := network_file_system(path):
        return Readiness(
            "Database", True, f"{detail}; on {network}", "A local disk is faster, and safer with several writers."
        )
    return Readiness("Database", True, detail)


def _ray() -> Readiness:
    found = importlib.util.find_spec("ray") is not None
    return Readiness(
        "Ray", found, "For --workers and --ray-address", None if found else 'In a clone: pip install ".[ray]"'
    )
