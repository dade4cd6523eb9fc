"""Speed on this machine: a plain denoising loop timed beside each of our paths, in one run."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from executor.checks.verify import Uncached, caches_of
from executor.decoding import Decoding
from executor.device import Placement, resident_bytes
from executor.errors import InputError
from executor.filling import block_quotas
from executor.loading.vocabulary import Vocabulary
from executor.loading.weights import prepare_device
from executor.model import Model
from executor.network.architecture import Architecture
from executor.network.packing import Pass, Ragged
from executor.network.products import product
from executor.network.transformer import Network

#: LLaDA-8B's proportions at 1/16 of its width.
NARROW_LLADA = Architecture(
    "llada", width=256, layers=32, heads=2, kv_heads=2, head_width=128, mlp_width=768, vocab_rows=7904, context=4096
)
LLADA_8B = replace(NARROW_LLADA, width=4096, heads=32, kv_heads=32, mlp_width=12288, vocab_rows=126464)

_MATMUL_SIZES = (256, 512, 1024, 2048, 4096, 8192)


class PathResult(NamedTuple):
    """What one path wrote, and the work that it took."""

    tokens: list[list[int]]  # each prompt's
    flops: int
    forward_passes: float  # mean over prompts


class _Measured(NamedTuple):
    result: PathResult
    seconds: float
    cpu_seconds: float
    peak_bytes: int


@dataclass(frozen=True, slots=True)
class Workload:
    """Random prompts of evenly spaced lengths, denoised greedily to the end of the canvas."""

    prompts: int
    shortest: int
    longest: int
    gen_length: int
    steps: int | None  # None leaves them to a block family's sampler
    block_length: int = 32
    sampler: str | None = None

    def __post_init__(self) -> None:
        if self.prompts < 1:
            raise InputError(f"prompts={self.prompts} must be at least 1.")
        self.decoding()

    def decoding(self) -> Decoding:
        """The exact path's settings."""
        return Decoding(self.gen_length, self.steps, self.block_length, early_stop=False, sampler=self.sampler)

    def prompt_ids(self, vocabulary: Vocabulary) -> list[list[int]]:
        """The prompts, the same on every run."""
        rng = np.random.default_rng(0)
        ordinary = np.setdiff1d(
            np.arange(vocabulary.size), [vocabulary.mask_id, *vocabulary.end_ids, *vocabulary.control_ids]
        )
        lengths = np.linspace(self.shortest, self.longest, self.prompts).round().astype(int)
        return [rng.choice(ordinary, length).tolist() for length in lengths]


FULL = Workload(prompts=16, shortest=150, longest=400, gen_length=256, steps=128)
SHORT = Workload(prompts=4, shortest=20, longest=80, gen_length=32, steps=16)


@dataclass(frozen=True, slots=True)
class Timing:
    """One path over the whole workload."""

    path: str
    seconds: float
    cpu_seconds: float  # of this process, over all its threads
    problems_per_second: float
    speedup: float  # over the plain loop, by the clock
    flops: int
    share_of_peak: float  # of `SpeedReport.peak_flops`
    peak_bytes: int  # a GPU's allocated memory; on the CPU, the process's resident memory
    forward_passes: float  # mean over prompts
    token_agreement: float  # the share of tokens equal to the plain loop's


@dataclass(frozen=True, slots=True)
class SpeedReport:
    """The timings, the plain loop's first, and what they were taken on."""

    model: str
    placement: Placement
    threads: int
    workload: Workload
    batch_size: int
    peak_flops: float  # per second, the best seen in square matrix products
    timings: list[Timing]


def random_model(
    placement: Placement, architecture: Architecture = NARROW_LLADA, compile: bool = False, quantize: str | None = None
) -> Model:
    """A network of seeded random weights, scaled so that activations keep their size."""
    name = f"random weights, {architecture.width} wide, {architecture.layers} layers"
    prepare_device(name, architecture, placement, compile, quantize)
    device = torch.device(placement.device)
    network = Network(architecture, device, getattr(torch, placement.dtype), quantize)
    generator = torch.Generator(device).manual_seed(0)
    for view in network.tensors().values():
        if len(view.shape) == 1:
            view.copy_(torch.ones(view.shape))
        else:
            view.copy_(torch.randn(view.shape, generator=generator, device=device).div_(view.shape[1] ** 0.5))
    if compile:
        network.compile()
    rows = architecture.vocab_rows
    return Model(
        name, network, Vocabulary(size=rows, mask_id=rows - 1, eos_id=rows - 2, end_ids=(rows - 2,)), placement
    )


def paths_of(exact: Decoding, caches: Sequence[str], **shortcuts: Any) -> dict[str, Decoding]:
    """The settings to time, by name: the exact path, each cache, and then the last cache with each shortcut added."""
    paths = {"exact": exact} | {f"{cache} cache": replace(exact, cache=cache) for cache in caches}
    names = [f"{caches[-1]} cache"] if caches else []
    fastest = list(paths.values())[-1]
    for name in ("window", "focus", "refresh"):
        if (value := shortcuts.get(name)) is not None:
            names.append(f"{name} {value}")
            fastest = replace(fastest, **{name: value})
            paths[", ".join(names)] = fastest
    for name, label in (("commit", shortcuts.get("commit")), ("threshold", "threshold")):
        if (value := shortcuts.get(name)) is not None:
            paths[", ".join([*names, str(label)])] = replace(fastest, **{name: value})
    return paths


def run_benchmark(
    model: Model,
    workload: Workload,
    *,
    batch_size: int | None = None,
    threshold: float | None = None,
    commit: str | None = None,
    window: int | None = None,
    focus: int | None = None,
    refresh: float | None = None,
    rehearse: bool = False,
    on_path: Callable[[str], None] = lambda path: None,
) -> SpeedReport:
    """Time every path at one batch size. `rehearse` runs each once untimed first, as a compiled model needs."""
    exact, prompts = model.settle(workload.decoding()), workload.prompt_ids(model.vocabulary)
    shortcuts = {"threshold": threshold, "commit": commit, "window": window, "focus": focus, "refresh": refresh}
    paths = paths_of(exact, caches_of(model), **shortcuts)
    for decoding in paths.values():
        model.check(prompts[-1], decoding)
    if batch_size is None:
        batch_size = _batch_size_for_all(model, workload, list(paths.values()))
    batch_size = min(batch_size, len(prompts))
    if exact.sampler:
        runs = {"plain loop": partial(_one_by_one, model, prompts, exact)}
    else:
        runs = {"plain loop": partial(plain_loop, model, prompts, exact, batch_size)}
    runs |= {name: partial(_fast_loop, model, prompts, decoding, batch_size) for name, decoding in paths.items()}

    width = exact.block_length if exact.sampler else exact.gen_length
    one_pass = Decoding(width, block_length=width, threshold=1e-9, sampler=exact.sampler)
    _fast_loop(model, prompts[:1], one_pass, batch_size)  # warms the kernels
    peak_flops = matmul_peak(model.placement)
    measured = {}
    for name in [*paths, "plain loop"]:  # the plain loop last: a process keeps memory that it has once used
        on_path(name)
        if rehearse:
            runs[name]()
        measured[name] = _measure(runs[name], model.placement)
    plain = measured["plain loop"]
    timings = []
    for name in runs:
        result, seconds, cpu_seconds, peak_bytes = measured[name]
        timings.append(
            Timing(
                path=name,
                seconds=seconds,
                cpu_seconds=cpu_seconds,
                problems_per_second=len(prompts) / seconds,
                speedup=plain.seconds / seconds,
                flops=result.flops,
                share_of_peak=result.flops / seconds / peak_flops,
                peak_bytes=peak_bytes,
                forward_passes=result.forward_passes,
                token_agreement=float(np.mean(np.array(result.tokens) == np.array(plain.result.tokens))),
            )
        )
    return SpeedReport(model.name, model.placement, torch.get_num_threads(), workload, batch_size, peak_flops, timings)


def _batch_size_for_all(model: Model, workload: Workload, paths: list[Decoding]) -> int:
    """A batch size at which the plain loop and every path fit in memory."""
    exact, fastest = paths[0], paths[-1]
    if exact.sampler is not None:
        return model.fit_batch_size(workload.longest, exact)
    whole = workload.longest + exact.gen_length
    like_plain_loop = Decoding(whole, 1, whole)  # which holds logits for every position
    return min(model.fit_batch_size(0, like_plain_loop), model.fit_batch_size(workload.longest, fastest))


def _measure(run: Callable[[], PathResult], placement: Placement) -> _Measured:
    with _peak_memory(placement) as samples:
        started, cpu_started = time.perf_counter(), time.process_time()
        result = run()
        seconds, cpu_seconds = time.perf_counter() - started, time.process_time() - cpu_started
    return _Measured(result, seconds, cpu_seconds, max(samples))


def _fast_loop(model: Model, prompts: Sequence[list[int]], decoding: Decoding, batch_size: int) -> PathResult:
    done = model.generate(prompts, decoding, batch_size=batch_size)
    passes = sum(each.forward_passes for each in done) / len(done)
    return PathResult([each.token_ids for each in done], sum(each.flops for each in done), passes)


def _one_by_one(model: Model, prompts: Sequence[list[int]], decoding: Decoding) -> PathResult:
    """A block family's yardstick: one prompt at a time, with no cache and with logits at every position."""
    network = Uncached(model.network, decoding.block_length)
    tokens, _, passes = _fast_loop(Model(model.name, network, model.vocabulary, model.placement), prompts, decoding, 1)
    return PathResult(tokens, network.flops, passes)


@torch.inference_mode()
def plain_loop(model: Model, prompts: Sequence[list[int]], decoding: Decoding, batch_size: int) -> PathResult:
    """LLaDA's greedy sampler as usually written: a padded batch, the whole canvas and the whole vocabulary.

    It is the yardstick and nothing else. It runs on our network, so it measures the sampler's savings alone.
    """
    arch, mask_id, device = model.network.architecture, model.vocabulary.mask_id, model.network.device
    quotas = block_quotas(decoding, decoding.block_length, np.random.default_rng(0))
    tokens, flops = [], 0
    for first in range(0, len(prompts), batch_size):
        chunk = prompts[first : first + batch_size]
        lengths = np.array([len(ids) + decoding.gen_length for ids in chunk])
        width = int(lengths.max())
        layout = Pass.whole([ids + [mask_id] * (width - len(ids)) for ids in chunk], device)
        padded = Ragged.of(np.full_like(lengths, width), np.arange(len(chunk)) * width, lengths, device)
        layout = replace(layout, every_token=padded, read_tokens=padded)
        x = layout.ids.view(-1, width)
        on_canvas = torch.arange(width, device=device) - torch.tensor([[len(ids)] for ids in chunk], device=device)
        for block in range(decoding.blocks):
            for quota in quotas:
                logits = model.network.logits(layout).view(len(chunk), width, -1).float()
                if arch.logit_shift:
                    logits = logits.roll(1, dims=1)
                p = logits.softmax(-1)
                p[..., mask_id] = p[..., model.vocabulary.size :] = 0
                confidence, candidates = p.max(-1)
                is_open = (x == mask_id) & (on_canvas < (block + 1) * decoding.block_length)
                best = confidence.masked_fill(~is_open, -1).topk(quota).indices
                x.scatter_(1, best, candidates.gather(1, best))
        tokens += [row[len(ids) : length] for row, ids, length in zip(x.tolist(), chunk, lengths, strict=True)]
        flops += decoding.total_steps * sum(arch.flops(width, int(length), width) for length in lengths)
    return PathResult(tokens, flops, decoding.total_steps)


def matmul_peak(placement: Placement) -> float:
    """The device's best rate in floating-point operations a second, over square products of growing size."""
    best = 0.0
    for size in _MATMUL_SIZES:
        matrix = torch.randn(size, size, device=placement.device).to(getattr(torch, placement.dtype))
        times = []
        for _ in range(6):
            started = time.perf_counter()
            product(matrix, matrix)[0, 0].item()  # reading a value waits for the device
            times.append(time.perf_counter() - started)
        best = max(best, 2 * size**3 / min(times))
        if min(times) > 0.02:
            break
    return best


@contextmanager
def _peak_memory(placement: Placement) -> Iterator[list[int]]:
    """A list that, once the block is over, holds the peak among its values."""
    seen: list[int] = []
    if placement.kind == "cuda":
        torch.cuda.reset_peak_memory_stats(placement.device)
        yield seen
        seen.append(torch.cuda.max_memory_allocated(placement.device))
        return
    over = threading.Event()

    def sample() -> None:
        seen.append(torch.mps.current_allocated_memory() if placement.kind == "mps" else resident_bytes())

    def watch() -> None:
        while not over.wait(0.02):
            sample()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield seen
    finally:
        over.set()
        watcher.join()
        sample()
