"""Several GPUs: one worker process for each, on a Ray cluster that is joined or started.

The driver, which is the user's own process, encodes the prompts and alone sees the replies. A request that is sent
again after its worker died is therefore answered only once.
"""

from __future__ import annotations

import asyncio
import atexit
import dataclasses
import logging
import os
import shutil
import signal
import site
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agents.models.local.engine import InProcess, Result
from agents.models.local.weights import Weights
from agents.models.machine import Machine
from agents.models.naming import Target
from agents.models.protocol import CallError, FatalCallError, LoadError, Sampling, UnavailableError
from executor.errors import first_line
from store import InputError

if TYPE_CHECKING:
    from executor import Completion, Decoding, Job, Placement

log = logging.getLogger(__name__)

_NO_USAGE_STATS = {"RAY_USAGE_STATS_ENABLED": "0"}
_OBJECT_STORE_BYTES = 100 << 20  # only token ids travel; Ray's default is 30% of the memory
START_TIMEOUT_S = 180.0  # for a first worker, or for a new one when none is left
MAX_DEATHS = 3  # a request that was in flight at this many deaths may be their cause

_ModelFiles = tuple[Target, dict[str, Any]]  # a pinned name, and the identity that the driver found under it


class RayWorker:
    """The Ray actor. Its methods are those of ``InProcess``, with a name in place of the weights."""

    def __init__(self, machine: Machine, environment: Mapping[str, str]) -> None:
        os.environ.update(environment)
        self._machine = machine
        self._engine = InProcess(machine)
        self._weights: dict[tuple[Target, str | None], Weights] = {}

    async def placement(self) -> Placement:
        return self._engine.placement

    async def serve(self, method: str, files: _ModelFiles, *arguments: Any) -> tuple[Any, int | None]:
        """The method's result or its error, which Ray would otherwise wrap, and the batch size in force."""
        try:
            weights = self._find(*files)
            result = getattr(self._engine, method)(weights, *arguments)
            if asyncio.iscoroutine(result):
                result = await result
            return result, self._engine.batch_size(weights)
        except (CallError, InputError) as error:
            return error, None

    def _find(self, target: Target, identity: dict[str, Any]) -> Weights:
        quantize = identity.get("quantize")
        if (target, quantize) not in self._weights:
            weights = Weights(target, self._machine, quantize)
            try:
                same = weights.identity() == identity
            except InputError as error:
                raise LoadError(f"A Ray worker cannot find the model: {error}") from error
            if not same:
                raise LoadError(f"A Ray worker has other files for {target.model}, or another version of thinkfirst.")
            self._weights[target, quantize] = weights
        return self._weights[target, quantize]


@dataclass(eq=False, slots=True)
class _WorkerHandle:
    """What the driver knows of one `RayWorker`."""

    actor: Any
    placement: Future[Placement]  # done once the process is up, or has failed to start
    in_flight: int = 0

    @property
    def ready(self) -> bool:
        return self.placement.done() and self.placement.exception() is None


class Cluster:
    """Sends each job to the worker with the fewest. Ray starts at the first job, so stored work needs none."""

    def __init__(self, machine: Machine) -> None:
        if machine.device == "mps" or ":" in machine.device:
            raise InputError(
                f"--device {machine.device} is one device, so it cannot have Ray workers. Use cuda or cpu, and "
                "CUDA_VISIBLE_DEVICES to choose among GPUs."
            )
        self._machine = machine
        self._in_process = InProcess(machine)
        self._session = ExitStack()
        self._workers: list[_WorkerHandle] = []
        self._spawn: Callable[[], _WorkerHandle] | None = None
        self._batch_sizes: dict[Weights, int | None] = {}  # of every model that has been sent work

    @cached_property
    def placement(self) -> Placement:
        """On another cluster a worker is asked, as the driver may have no GPU."""
        if self._machine.ray_address is None:
            return self._in_process.placement
        return self._first_ready().placement.result()

    @property
    def devices(self) -> int:
        return self._machine.workers or len(self._workers) or 1

    def batch_size(self, weights: Weights) -> int | None:
        return self._batch_sizes.get(weights)

    def check(self, weights: Weights) -> None:
        require_ray()
        if self._machine.ray_address is None:
            self._local_gpus()
            self._in_process.check(weights, copies=self.devices if self.placement.kind == "cpu" else 1)
            return
        outcome, _ = self._first_ready().actor.serve.remote("check", _files(weights)).future().result()
        if isinstance(outcome, Exception):
            raise outcome

    async def complete(self, weights: Weights, settings: Sampling | Decoding, job: Job) -> tuple[Completion, str]:
        if job.on_step is not None:
            raise InputError("Steps cannot be watched on Ray workers. Drop --workers and --ray-address.")
        completed: tuple[Completion, str] = await self._ask("complete", weights, settings, job)
        return completed

    async def call(self, weights: Weights, function: Callable[[Any], Result]) -> Result:
        result: Result = await self._ask("call", weights, function)
        return result

    async def release(self, weights: Weights) -> None:
        if weights not in self._batch_sizes:
            return
        asked = [worker.actor.serve.remote("release", _files(weights)) for worker in self._workers if worker.ready]
        await asyncio.gather(*asked, return_exceptions=True)  # a dead worker holds nothing

    async def aclose(self) -> None:
        workers, self._workers, self._spawn = self._workers, [], None
        for worker in workers:
            _kill(worker)
        await asyncio.sleep(0)  # replies that have arrived reach their callers before Ray goes
        self._session.close()

    async def _ask(self, method: str, weights: Weights, *arguments: Any) -> Any:
        """Call a method of ``InProcess`` on the least busy worker, and on another if that one dies."""
        self._batch_sizes.setdefault(weights, None)
        for _ in range(MAX_DEATHS):
            worker = await self._least_busy()
            try:
                outcome, batch_size = await self._send(worker, method, _files(weights), *arguments)
            except _WorkerDied:
                continue
            if isinstance(outcome, Exception):
                raise outcome
            if batch_size is not None:
                self._batch_sizes[weights] = batch_size
            return outcome
        raise CallError(f"{MAX_DEATHS} Ray workers died while they held this request. Try a smaller --batch-size.")

    async def _send(self, worker: _WorkerHandle, *arguments: Any) -> Any:
        import ray
        from ray import exceptions

        reference = worker.actor.serve.remote(*arguments)
        worker.in_flight += 1
        try:
            return await reference
        except asyncio.CancelledError:
            if worker in self._workers:
                ray.cancel(reference)
            raise
        except (exceptions.RayActorError, exceptions.OutOfMemoryError, exceptions.NodeDiedError):
            if self._spawn is None:  # we closed it
                raise asyncio.CancelledError from None
            if worker in self._workers:
                log.warning("A Ray worker died. Its requests are redone, and another worker is started.")
                _kill(worker)
                self._workers[self._workers.index(worker)] = self._spawn()
            raise _WorkerDied from None
        except exceptions.TaskCancelledError:  # its model was released
            raise asyncio.CancelledError from None
        except exceptions.RayError as error:
            raise CallError(f"A Ray worker failed: {_cause(error)}.") from error
        finally:
            worker.in_flight -= 1

    async def _least_busy(self) -> _WorkerHandle:
        """A worker that is still starting gets nothing, as its machine may be gone for good."""
        deadline = time.monotonic() + START_TIMEOUT_S
        try:
            self._start()
            while not (ready := [worker for worker in self._workers if worker.ready]):
                if self._spawn is None:
                    raise asyncio.CancelledError
                self._check_starting(deadline)
                await asyncio.sleep(0.1)
        except UnavailableError as error:
            raise FatalCallError(str(error)) from error
        return min(ready, key=lambda worker: worker.in_flight)

    def _first_ready(self) -> _WorkerHandle:
        deadline = time.monotonic() + START_TIMEOUT_S
        self._start()
        while not (ready := [worker for worker in self._workers if worker.ready]):
            self._check_starting(deadline)
            starting = [worker.placement for worker in self._workers if not worker.placement.done()]
            wait(starting, timeout=1.0, return_when=FIRST_COMPLETED)
        return ready[0]

    def _check_starting(self, deadline: float) -> None:
        if all(worker.placement.done() and not worker.ready for worker in self._workers):
            cause = _cause(self._workers[0].placement.exception())
            raise UnavailableError(f"No Ray worker could start: {cause}. Every node needs thinkfirst installed.")
        if time.monotonic() > deadline:
            raise UnavailableError(f"No Ray worker started in {START_TIMEOUT_S:g} s. See `ray status` for free GPUs.")

    def _start(self) -> None:
        """Connect to Ray and ask for the workers, unless that has been done."""
        if self._spawn is not None:
            return
        machine = self._machine
        gpus = self._local_gpus() if machine.ray_address is None else 0
        with ExitStack() as session:
            environment = session.enter_context(ray_session(machine.ray_address, self.devices, gpus))
            import ray

            if machine.ray_address is not None and machine.device != "cpu":
                gpus = int(ray.cluster_resources().get("GPU", 0))
                self._check_gpus(gpus, needed=gpus > 0 or machine.device == "cuda")
            self._session = session.pop_all()
        workers_machine = dataclasses.replace(machine, device="cuda" if gpus else "cpu", workers=None, ray_address=None)
        actors = ray.remote(num_cpus=1, num_gpus=min(gpus, 1), scheduling_strategy="SPREAD")(RayWorker)

        def spawn() -> _WorkerHandle:
            actor = actors.remote(workers_machine, environment)
            return _WorkerHandle(actor, actor.placement.remote().future())

        count = machine.workers or gpus or sum(node["Alive"] for node in ray.nodes())
        self._spawn, self._workers = spawn, [spawn() for _ in range(count)]

    def _local_gpus(self) -> int:
        """How many GPUs of this machine the workers can use. Raise ``UnavailableError`` if they are too few."""
        if self._in_process.placement.kind == "cpu":
            return 0
        import torch

        self._check_gpus(torch.cuda.device_count(), needed=True)
        return torch.cuda.device_count()

    def _check_gpus(self, gpus: int, *, needed: bool) -> None:
        workers = self._machine.workers or 1
        if needed and workers > gpus:
            raise UnavailableError(
                f"{workers} Ray workers need a CUDA device each, and there are {gpus}. Lower --workers, or pass "
                "--device cpu."
            )


class _WorkerDied(Exception):
    """The worker died before it answered."""


def _files(weights: Weights) -> _ModelFiles:
    return weights.pinned(), weights.identity()


def _kill(worker: _WorkerHandle) -> None:
    import ray

    ray.kill(worker.actor)


def _cause(error: BaseException | None) -> str:
    """Ray puts the remote traceback in the message, so the last line says what happened."""
    return first_line(RuntimeError(str(error).strip().rpartition("\n")[2]))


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
            _start_ray(_NO_USAGE_STATS, address=address)
        else:
            restore = {"HOME": str(Path.home())}
            _start_ray(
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
        **_NO_USAGE_STATS,
        "HOME": _private_home(),
        "RAY_ADDRESS": None,
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, this makes the node's address loopback
        "PYTHONUSERBASE": site.getuserbase(),
        "PYTHONPATH": os.pathsep.join(filter(None, [str(Path(__file__).parents[3]), os.environ.get("PYTHONPATH")])),
        "OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS") or str(max(1, cores // workers)),
    }


def _start_ray(environment: Mapping[str, str | None], **options: Any) -> None:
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
