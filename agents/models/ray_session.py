"""Joining a Ray cluster, or starting one that stays on this machine."""

from __future__ import annotations

import atexit
import logging
import os
import shutil
import signal
import site
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from agents.models.protocol import UnavailableError
from executor.errors import first_line

log = logging.getLogger(__name__)

_QUIET = {"RAY_USAGE_STATS_ENABLED": "0"}
_OBJECT_STORE_BYTES = 100 << 20  # only token ids travel; Ray's default is 30% of the memory


def require_ray() -> None:
    if find_spec("ray") is None:
        raise UnavailableError("--workers and --ray-address need Ray. Install thinkfirst with its extra: [ray].")


@contextmanager
def ray_session(address: str | None, workers: int, gpus: int) -> Iterator[dict[str, str]]:
    """Connect for as long as the block lasts. Gives the environment variables that a worker has to put back.

    A connection that the caller's own program has made is used as it is, and left open.
    """
    require_ray()
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        yield {}
        return
    with ExitStack() as stack:
        if address is not None:
            restore: dict[str, str] = {}
            _init(_QUIET, address=address)
        else:
            restore = {"HOME": str(Path.home())}
            _init(
                _local_environment(workers),
                address="local",
                include_dashboard=False,
                num_cpus=workers,
                num_gpus=gpus,
                resources={"TPU": 0},  # or Ray asks Google's metadata address how many there are
                object_store_memory=_OBJECT_STORE_BYTES,
            )
        stack.enter_context(_notices_logged())
        stack.callback(sys.modules["ray"].shutdown)
        yield restore


@contextmanager
def _notices_logged() -> Iterator[None]:
    """Ray prints a worker's death on stdout, which is for our JSON, and has no setting to stop that."""
    driver: Any = sys.modules.get("ray._private.worker")
    printer = getattr(driver, "print_to_stdstream", None)
    if printer is not None:
        driver.print_to_stdstream = lambda notice, *_, **__: log.debug("Ray: %s", notice)
    try:
        yield
    finally:
        if printer is not None:
            driver.print_to_stdstream = printer


@cache
def _private_home() -> str:
    """A home folder for Ray's processes. It lasts as long as we do, as Ray reads the token it puts there only once."""
    home = tempfile.mkdtemp(prefix="thinkfirst-ray-")
    atexit.register(shutil.rmtree, home, ignore_errors=True)
    # Even with usage statistics off, Ray asks the cloud metadata addresses where it is, unless this file exists.
    Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
    return home


def _local_environment(workers: int) -> dict[str, str | None]:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return {
        **_QUIET,
        "HOME": _private_home(),
        "RAY_ADDRESS": None,
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, this makes the node's address loopback
        "PYTHONUSERBASE": site.getuserbase(),
        "PYTHONPATH": os.pathsep.join(filter(None, [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH")])),
        "OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS") or str(max(1, cores // workers)),
    }


def _init(environment: Mapping[str, str | None], **options: Any) -> None:
    """Import and start Ray under these variables, and leave ours and our SIGTERM handler as they were."""
    before = {name: os.environ.get(name) for name in environment}
    on_sigterm = signal.getsignal(signal.SIGTERM)
    _set_environment(environment)
    try:
        import ray

        ray.init(log_to_driver=False, logging_level=logging.ERROR, **options)
    except Exception as error:  # Ray raises many kinds, with no common base
        raise UnavailableError(
            f"Ray did not start at {options['address']!r} ({first_line(error)}). Check `ray status` and the token."
        ) from error
    finally:
        _set_environment(before)
        if on_sigterm is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_sigterm)


def _set_environment(values: Mapping[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
