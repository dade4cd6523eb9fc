"""The batching worker, with a scripted model in place of a network."""

import asyncio
import threading
import time
from concurrent.futures import wait
from types import SimpleNamespace

import pytest
import torch

import executor
from agents.models.catalog import Machine
from agents.models.local.cluster import RayWorker
from agents.models.local.engine import InProcess
from agents.models.local.worker import Worker
from agents.models.protocol import CallError, FatalCallError, LoadError
from executor import Job
from tests.support.commands import thinkfirst

PATIENCE_S = 20


class Scripted:
    """Weights and model in one. A job takes as many steps as its prompt has ids, and its result is its seed."""

    label = "scripted"

    def __init__(self, batch_size=4, each_step=lambda seeds: None, size=1):
        self.machine = Machine(device="cpu", batch_size=batch_size)
        self.each_step, self.size = each_step, size
        self.target = SimpleNamespace(model=object())
        self.steps, self.threads, self.loads = [], set(), 0
        self.gate = threading.Event()  # loading waits for it, so that a test can fill the queue first

    def needed_bytes(self, dtype):
        return self.size

    def version(self, placement):
        return 1

    def load(self, placement):
        assert self.gate.wait(PATIENCE_S)
        self.loads += 1
        return self

    def stream(self, take, settings, *, batch_size, should_stop):
        left = {}
        while not should_stop():
            if len(left) < batch_size:
                left |= {job: len(job.prompt_ids) for job in take(batch_size - len(left))}
            if not left:
                return
            self.threads.add(threading.current_thread())
            self.steps.append([job.seed for job in left])
            self.each_step(self.steps[-1])
            for job in list(left):
                left[job] -= 1
                if not left[job]:
                    del left[job]
                    yield job, job.seed


@pytest.fixture
def worker():
    running = Worker()
    yield running
    running.stop()


def submit(worker, model, seeds, steps=1, settings="greedy", free_bytes=10**9):
    placement = SimpleNamespace(device="cpu", dtype="float32", free_bytes=free_bytes)
    return [worker.submit(model, placement, settings, Job(range(steps), seed)) for seed in seeds]


def outcomes(model, futures):
    model.gate.set()
    return [future.exception(PATIENCE_S) or future.result() for future in futures]


def test_requests_are_batched_by_model_and_settings_on_one_thread(worker):
    one, other = Scripted(), Scripted()
    futures = []
    for seed in range(5):
        futures += submit(worker, one, [seed]) + submit(worker, one, [10 + seed], settings="warm")
        futures += submit(worker, other, [20 + seed])
    other.gate.set()
    assert outcomes(one, futures) == [seed + base for seed in range(5) for base in (0, 10, 20)]
    assert one.steps == [[0, 1, 2, 3], [4], [10, 11, 12, 13], [14]]
    assert (len(one.threads | other.threads), one.loads, worker.batch_size(one)) == (1, 1, 4)


def test_a_free_row_is_refilled_at_once(worker):
    model = Scripted(batch_size=2)
    outcomes(model, submit(worker, model, [0], steps=3) + submit(worker, model, [1, 2, 3]))
    assert model.steps == [[0, 1], [0, 2], [0, 3]]


def test_a_bad_request_fails_alone(worker):
    def choke(seeds):
        if 5 in seeds:
            raise IndexError("index out of range")

    model = Scripted(each_step=choke)
    results = outcomes(model, submit(worker, model, range(9)))
    failure = results.pop(5)
    assert type(failure) is CallError and "IndexError" in str(failure)
    assert results == [0, 1, 2, 3, 4, 6, 7, 8]


def test_out_of_memory_halves_the_batch_for_good(worker):
    def small_card(seeds):
        if len(seeds) > 2:
            raise RuntimeError("CUDA out of memory")

    model = Scripted(batch_size=8, each_step=small_card)
    assert outcomes(model, submit(worker, model, range(16))) == list(range(16))
    assert [len(step) for step in model.steps] == [8, 4] + [2] * 8
    assert worker.batch_size(model) == 2


def test_one_request_too_large_for_the_memory_does_not_slow_the_rest(worker):
    def giant(seeds):
        if 0 in seeds:
            raise MemoryError

    model = Scripted(each_step=giant)
    first, *rest = outcomes(model, submit(worker, model, range(8)))
    assert "ran out of memory" in str(first)
    assert (rest, model.steps[-1]) == (list(range(1, 8)), [4, 5, 6, 7])


def test_a_cancelled_request_is_never_run(worker):
    model = Scripted()
    futures = submit(worker, model, range(3))
    futures.pop(1).cancel()
    assert (outcomes(model, futures), model.steps) == ([0, 2], [[0, 2]])


def test_a_batch_that_nobody_waits_for_is_dropped(worker):
    model = Scripted(batch_size=1, each_step=lambda seeds: endless.cancel())
    (endless,), after = submit(worker, model, [0], steps=10**9), submit(worker, model, [1])
    assert (outcomes(model, after), model.steps) == ([1], [[0], [1]])


def test_a_stop_takes_one_step_and_keeps_what_has_finished(worker):
    released = []
    model = Scripted(batch_size=2, each_step=lambda seeds: released.append(worker.release(model)))
    finished, unfinished = submit(worker, model, [0]), submit(worker, model, [1, 2], steps=10**9)
    assert outcomes(model, finished) == [0]
    assert not wait(released, PATIENCE_S).not_done
    assert all(future.cancelled() for future in unfinished)
    (thread,) = model.threads
    thread.join(PATIENCE_S)
    assert (len(model.steps), thread.is_alive()) == (1, False)


def test_a_stop_does_not_wait_for_a_download(worker):
    model, loading = Scripted(), threading.Event()
    model.needed_bytes = lambda dtype: loading.set() or 1
    (future,) = submit(worker, model, [0])
    assert loading.wait(PATIENCE_S)
    assert worker.release(model).done() and future.cancelled()
    model.gate.set()


def test_a_model_that_fails_to_load_is_tried_once(worker):
    model, tries = Scripted(), []

    def damaged(placement):
        tries.append(placement)
        raise executor.InputError("The shard is damaged.")

    model.load = damaged
    failures = outcomes(model, submit(worker, model, [0, 1])) + outcomes(model, submit(worker, model, [2]))
    assert ([type(failure) for failure in failures], len(tries)) == ([LoadError] * 3, 1)


@pytest.mark.parametrize(("free_bytes", "loads"), [(1000, 1), (50, 2)])
def test_an_idle_model_is_unloaded_only_to_make_room(worker, free_bytes, loads):
    first, second = Scripted(size=100), Scripted(size=100)
    for model in (first, second, first):
        outcomes(model, submit(worker, model, [0], free_bytes=free_bytes))
    assert first.loads == loads


def test_the_runner_serves_successive_event_loops_and_opens_again_after_closing():
    model = Scripted(each_step=lambda seeds: time.sleep(0.001))
    runner = InProcess(model.machine)
    model.gate.set()
    for seed in range(2):
        assert asyncio.run(runner.complete(model, "greedy", Job([0], seed)))[0] == seed
    asyncio.run(runner.aclose())
    assert asyncio.run(runner.complete(model, "greedy", Job([0], 7)))[0] == 7
    asyncio.run(runner.aclose())
    assert model.loads == 1


def use_and_keep(worker, model, **options):
    outcomes(model, submit(worker, model, [0], **options))
    worker.release(model, keep=True).result(PATIENCE_S)


@pytest.mark.parametrize(
    ("size", "free_bytes", "kept"), [(16e9, 80e9, 2), (1e6, 80e9, 4), (16e9, 24e9, 1)], ids=["large", "small", "tight"]
)
def test_kept_models_do_not_pile_up(worker, size, free_bytes, kept):
    models = [Scripted(size=size) for _ in range(6)]
    for model in models:
        use_and_keep(worker, model, free_bytes=free_bytes)
    assert worker.held_bytes == kept * size
    for model in models[-kept:]:
        use_and_keep(worker, model, free_bytes=free_bytes)
    assert [model.loads for model in models] == [1] * 6


def test_a_kept_model_makes_way_for_a_batch_before_the_batch_is_halved(worker):
    def crowded(seeds):
        if worker.cache.held_bytes:
            raise RuntimeError("CUDA out of memory")

    use_and_keep(worker, Scripted())
    model = Scripted(each_step=crowded)
    assert outcomes(model, submit(worker, model, range(4))) == list(range(4))
    assert [len(step) for step in model.steps] == [4, 4]


@pytest.fixture(params=["an illegal memory access was encountered", "out of memory"])
def sticky_error(request, monkeypatch):
    """A function that raises a CUDA error, after which emptying the cache raises it too."""

    def fail(*_, **__):
        monkeypatch.setattr(torch.cuda, "empty_cache", fail)
        raise RuntimeError(f"CUDA error: {request.param}\nCUDA kernel errors might be asynchronously reported")

    return fail


def test_a_sticky_cuda_error_fails_every_request_at_once_and_keeps_nothing(worker, sticky_error):
    model = Scripted(each_step=sticky_error, size=16e9)
    failures = outcomes(model, submit(worker, model, range(9), free_bytes=80e9))
    assert {type(failure) for failure in failures} == {FatalCallError} and len(model.steps) == 1
    worker.release(model, keep=True).result(PATIENCE_S)
    assert worker.held_bytes == 0


@pytest.mark.parametrize("where", ["executor.model.Model.stream", "agents.models.local.weights.Weights.load"])
def test_a_sticky_cuda_error_ends_the_command_with_its_cause(sticky_error, monkeypatch, where):
    monkeypatch.setattr(where, sticky_error)
    ran = thinkfirst("eval", "--benchmark", "mini-math", "--executor", "mini", "--planner", "none", "--limit", 8)
    assert ran.status == 1 and "cpu failed under mini (CUDA error: " in " ".join(ran.err.split())


def test_a_ray_worker_hands_a_sticky_cuda_error_to_the_driver_and_still_lets_go(sticky_error, monkeypatch):
    model = Scripted(each_step=sticky_error, size=2e8)
    model.gate.set()
    host = RayWorker(model.machine, {})
    monkeypatch.setattr(host, "_find", lambda: model)
    failure, _ = asyncio.run(asyncio.wait_for(host.serve("complete", (), "greedy", Job([0])), PATIENCE_S))
    assert type(failure) is FatalCallError and "CUDA error" in str(failure)
    assert asyncio.run(asyncio.wait_for(host.serve("release", ()), PATIENCE_S)) == (None, None)


def test_steady_traffic_with_one_setting_does_not_starve_another(worker, monkeypatch):
    monkeypatch.setattr("agents.models.local.worker.OVERTAKING_S", 0.0)
    later = iter(range(2, 50))

    def another_arrives(seeds):
        if not other.done():
            submit(worker, model, [next(later)], steps=2)

    model = Scripted(each_step=another_arrives)
    submit(worker, model, [0], steps=2)
    (other,) = submit(worker, model, [1], settings="sampled")
    model.gate.set()
    assert other.result(PATIENCE_S) == 1
    assert model.steps[:3] == [[0], [0], [1]]
