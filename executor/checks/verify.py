"""Checks of a model on this machine: its files against their hashes, and the fast loop against a plain one.

In half precision two correct loops drift apart at the first near tie. So the plain loop does not decode: it
replays the fast path's canvases, a prompt at a time and with plain attention, and says at each step how far the fast
path's probabilities and choices are from its own. A near tie between two experts is met in the same way: the plain
pass takes the fast pass's experts, and counts how often it would have chosen others.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from itertools import islice, pairwise
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from executor.decoding import Decoding
from executor.loading.files import sha256
from executor.loading.source import Source, published_hash
from executor.model import Model
from executor.network.architecture import MASKED_LM
from executor.network.attention import plain_attention
from executor.network.experts import Experts, intercepting_choices
from executor.network.packing import Pass, Ragged, spread, upload_indices, whole_pass
from executor.network.transformer import Backbone, Network
from executor.records import Completion

SUMS = "SHA256SUMS"  # as `sha256sum *.safetensors` writes it
_SUM = re.compile(r"^([0-9a-fA-F]{64}) [ *](?:\./)?(.+?)\s*$", re.MULTILINE)

# The mean and the largest gap in probability that rounding can explain. A wrong key or position moves one by about 1.
_TOLERANCES = {"float32": (0.002, 0.02), "float16": (0.02, 0.25), "bfloat16": (0.04, 0.4)}
# The share of the chosen experts that rounding can explain being different.
_OTHER_EXPERTS = {"float32": 0.01, "float16": 0.05, "bfloat16": 0.1}
_BLOCKS, _LONGEST_BLOCK = 2, 16

Prompts = Sequence[Sequence[int]]


@dataclass(frozen=True, slots=True)
class Check:
    """One thing that was tried."""

    name: str
    passed: bool | None  # None for a measurement, and for what does not apply
    detail: str


def check_files(sources: Sequence[Source]) -> Check:
    """Compare each weight file, read whole, with the hub's hash of it, or with the one in its folder's list."""
    known = {source.folder / name: wanted for source in sources for name, wanted in _known_hashes(source).items()}
    if changed := [file.name for file, wanted in known.items() if sha256(file) != wanted]:
        return Check("Weight files", False, f"changed since the hash was taken: {', '.join(changed)}")
    total = sum(len(source.weight_files) for source in sources)
    if not known:
        return Check("Weight files", None, f"not checked, as neither the hub nor a {SUMS} file gives their hashes")
    passed = True if len(known) == total else None
    return Check("Weight files", passed, f"{len(known)} of {total} have a known hash, and match it")


def write_sums(folder: Path) -> None:
    """List the hashes of a folder's weight files."""
    lines = [f"{sha256(file)}  {file.name}\n" for file in sorted(folder.glob("*.safetensors"))]
    (folder / SUMS).write_text("".join(lines), "utf-8")


def _known_hashes(source: Source) -> dict[str, str]:
    if source.repo:
        hashes = {name: published_hash(source.repo, source.folder / name) for name in source.weight_files}
    else:
        listing = source.folder / SUMS
        text = listing.read_text("utf-8-sig", errors="replace") if listing.is_file() else ""
        hashes = {name: wanted.lower() for wanted, name in _SUM.findall(text)}
    return {name: wanted for name in source.weight_files if (wanted := hashes.get(name))}


def caches_of(model: Model) -> tuple[str, ...]:
    """The approximate caches that this model can run with."""
    arch = model.network.architecture
    return ("prefix", "dual") if arch.pattern == "full" and arch.family != MASKED_LM else ()


def check_tokens(model: Model, prompts: Prompts, usual: Decoding) -> list[Check]:
    """Finite logits, the fast loop against the plain one, batched against alone, and each cache."""
    width = min(usual.block_length, _LONGEST_BLOCK)
    decoding = Decoding(_BLOCKS * width, _BLOCKS * max(1, width // 2), width, early_stop=False)
    with torch.inference_mode():
        routing = model.network.architecture.routing  # it may need whole runs of positions
        more = -(len(prompts[0]) + decoding.gen_length) % (routing.run if routing else 1)
        masks = [model.vocabulary.mask_id] * (decoding.gen_length + more)
        logits = model.network.logits(Pass.whole([[*prompts[0], *masks]], model.network.device))
        if broken := int((~logits.isfinite()).sum()):
            return [Check("Finite logits", False, f"{broken:,} of {logits.numel():,} are NaN or infinite")]
        checks = [Check("Finite logits", True, f"the largest is {logits.abs().max().item():.1f}")]
    if model.settle(usual).sampler is not None:
        return [*checks, *_check_blocks(model, prompts, model.settle(usual))]
    alone = model.generate(prompts, decoding, batch_size=1)
    together = model.generate(prompts, decoding, batch_size=len(prompts))
    with torch.inference_mode():
        differences = _replay_plainly(model, prompts, alone, decoding)
        checks.append(Check("Fast against plain", differences.are_rounding, str(differences)))
        checks.append(_batched_check(alone, together, _replay_plainly(model, prompts, together, decoding)))
        for cache in caches_of(model):
            differences = _compare_cached_step(model, prompts, together, replace(decoding, cache=cache))
            checks.append(Check(f"Cache {cache}", differences.are_rounding, f"while its keys are fresh, {differences}"))
    return checks


class Uncached:
    """A `Backbone` that runs every sequence whole, from the tokens that the loop has shown it so far.

    It takes the network's place under the same loop, so it is the plain reference for every block family's sampler.
    """

    def __init__(self, network: Backbone, block_length: int) -> None:
        self.architecture, self.device, self.dtype = network.architecture, network.device, network.dtype
        self.attention_maps = network.attention_maps
        self.flops = 0
        self._network, self._stride = network, network.architecture.stride(block_length)
        self._tokens: dict[int, int] = {}  # by cell

    def logits(self, batch: Pass) -> Tensor:
        """[R, vocab_rows] for `batch.reads`, cut from the logits of every position."""
        assert batch.cells is not None
        self._tokens.update(zip(batch.cells.tolist(), batch.ids.tolist(), strict=True))
        for source, target in _copied_cells(batch):
            self._tokens[target] = self._tokens[source]
        spans, reads = batch.every_token, batch.read_tokens
        last_span = {
            home: stop - start
            for home, (start, stop) in zip(spans.key_starts, pairwise(spans.query_bounds), strict=True)
        }
        positions, parts = batch.positions[batch.reads], []
        for home, length, bounds in zip(reads.key_starts, reads.key_counts, pairwise(reads.query_bounds), strict=True):
            ids = [self._tokens[cell] for cell in range(home, home + length)]
            whole = whole_pass([ids], [length - last_span[home]], self._stride, self.device)
            parts.append(self._network.logits(whole)[positions[slice(*bounds)]])
            self.flops += self.architecture.flops(length, length, length)
        return torch.cat(parts)


def _copied_cells(batch: Pass) -> list[list[int]]:
    """The source and the target of each cell that a pass takes from another prompt."""
    return [] if batch.copies is None else torch.column_stack(batch.copies).tolist()


@dataclass
class _Differences:
    """Gaps between the fast path's probabilities and the plain path's."""

    dtype: str
    gaps: list[float] = field(default_factory=list)
    other_experts: list[float] = field(default_factory=list)  # for each token and layer, the share that differs

    @property
    def are_rounding(self) -> bool:
        mean, largest = _TOLERANCES[self.dtype]
        if self.other_experts and np.mean(self.other_experts) > _OTHER_EXPERTS[self.dtype]:
            return False
        return bool(np.mean(self.gaps) <= mean and np.max(self.gaps) <= largest)  # False for NaN too

    def __str__(self) -> str:
        text = f"probabilities differ by {np.mean(self.gaps):.1e} on average and {np.max(self.gaps):.1e} at most"
        if self.other_experts:
            text += f", and {np.mean(self.other_experts):.1%} of the chosen experts differ"
        return text


class _SharedExperts:
    """Remembers the experts that the fast path chose for each cell of the batch, and gives them to the plain path."""

    def __init__(self, network: Network, differences: _Differences) -> None:
        self._last_layer, self._drift = network.layers[-1].experts, differences
        self._chosen: dict[int, dict[int, list[int]]] = defaultdict(dict)  # by the layer's id, then by cell

    def recording(self, batch: Pass) -> AbstractContextManager[None]:
        """Around a fast pass. Its last layer runs only the positions that are read, and caches no choice."""
        assert batch.cells is not None
        every_cell = batch.cells.tolist()
        cells: dict[int, Iterator[int]] = defaultdict(lambda: iter(every_cell))
        cells[id(self._last_layer)] = iter(batch.cells[batch.reads].tolist())
        self._chosen[id(self._last_layer)].clear()

        def record(layer: Experts, chosen: Tensor) -> Tensor:
            for cell, experts in zip(islice(cells[id(layer)], len(chosen)), chosen.tolist(), strict=True):
                self._chosen[id(layer)][cell] = experts
            return chosen

        return intercepting_choices(record)

    def replaying(self, batch: Pass) -> AbstractContextManager[None]:
        """Around the plain passes, which run the batch's sequences whole and in turn."""
        for by_cell in self._chosen.values():
            by_cell.update({target: by_cell[source] for source, target in _copied_cells(batch) if source in by_cell})
        sequences = zip(batch.read_tokens.key_starts, batch.read_tokens.key_counts, strict=True)
        every_cell = [cell for home, length in sequences for cell in range(home, home + length)]
        cells: dict[int, Iterator[int]] = defaultdict(lambda: iter(every_cell))

        def replay(layer: Experts, chosen: Tensor) -> Tensor:
            rows = chosen.tolist()
            for index, cell in enumerate(islice(cells[id(layer)], len(rows))):
                if fast := self._chosen[id(layer)].get(cell):
                    self._drift.other_experts.append(len(set(fast) - set(rows[index])) / len(fast))
                    rows[index] = fast
            return chosen.new_tensor(rows)

        return intercepting_choices(replay)


def _check_blocks(model: Model, prompts: Prompts, usual: Decoding) -> Iterator[Check]:
    """A block family's cache is exact, so every pass must give what a whole, plain pass gives."""
    width = usual.block_length
    length = _BLOCKS * width * max(1, _LONGEST_BLOCK // 2 // width)
    decoding = Decoding(length, block_length=width, threshold=usual.threshold, sampler=usual.sampler, early_stop=False)
    alone, differences = _decode_and_compare(model, prompts, decoding, 1)
    yield Check("Fast against plain", differences.are_rounding, f"with the exact cache against none, {differences}")
    together, differences = _decode_and_compare(model, prompts, decoding, len(prompts))
    yield _batched_check(alone, together, differences)


def _decode_and_compare(
    model: Model, prompts: Prompts, decoding: Decoding, batch_size: int
) -> tuple[list[Completion], _Differences]:
    """Decode on the fast path, and compare each of its passes with a plain one."""
    assert isinstance(model.network, Network)
    differences = _Differences(model.placement.dtype)
    experts = _SharedExperts(model.network, differences)

    class Comparing(Uncached):
        def logits(self, batch: Pass) -> Tensor:
            with experts.recording(batch):
                fast = model.network.logits(batch)
            with plain_attention(), experts.replaying(batch):
                gaps = fast.float().softmax(1) - super().logits(batch).float().softmax(1)
            differences.gaps += gaps.abs().amax(1).tolist()
            return fast

    comparing = Model(model.name, Comparing(model.network, decoding.block_length), model.vocabulary, model.placement)
    return comparing.generate(prompts, decoding, batch_size=batch_size), differences


def _batched_check(alone: Sequence[Completion], together: Sequence[Completion], differences: _Differences) -> Check:
    same = sum(one.token_ids == other.token_ids for one, other in zip(alone, together, strict=True))
    detail = f"{same} of {len(alone)} have the same tokens; from the plain loop, {differences}"
    return Check("Batched against alone", differences.are_rounding, detail)


def _plain_probabilities(model: Model, prompt: Sequence[int], canvas: Sequence[int]) -> Tensor:
    """[canvas, V], from one pass over the whole sequence."""
    with plain_attention():
        logits = model.network.logits(Pass.whole([[*prompt, *canvas]], model.network.device))
    first = len(prompt) - model.network.architecture.logit_shift
    return logits[first : first + len(canvas)].float().softmax(1)


def _canvas_before(step: int, done: Completion, mask_id: int) -> list[int]:
    return [token if at < step else mask_id for token, at in zip(done.token_ids, done.commit_steps, strict=True)]


def _replay_plainly(
    model: Model, prompts: Prompts, completions: Sequence[Completion], decoding: Decoding
) -> _Differences:
    differences = _Differences(model.placement.dtype)
    for prompt, done in zip(prompts, completions, strict=True):
        for step in sorted(set(done.commit_steps)):
            differences.gaps += _gaps_at(step, model, prompt, done, decoding.block_length)
    return differences


def _gaps_at(step: int, model: Model, prompt: Sequence[int], done: Completion, width: int) -> Iterator[float]:
    """For each token written at this step: the worst of its probability, its choice and its turn."""
    vocabulary = model.vocabulary
    probabilities = _plain_probabilities(model, prompt, _canvas_before(step, done, vocabulary.mask_id))
    probabilities[:, vocabulary.mask_id] = 0
    best = probabilities[:, : vocabulary.size].amax(1).tolist()
    written = [at for at, commit in enumerate(done.commit_steps) if commit == step]
    start = written[0] // width * width
    best_left_open = max((best[at] for at in range(start, start + width) if done.commit_steps[at] > step), default=0)
    for at in written:
        own = probabilities[at, done.token_ids[at]].item()
        yield float(np.max([abs(own - done.confidences[at]), best[at] - own, best_left_open - own]))


def _compare_cached_step(
    model: Model, prompts: Prompts, completions: Sequence[Completion], decoding: Decoding
) -> _Differences:
    """On the canvas that filled it, a cache is exact: a cached step must give what the whole pass gives."""
    network, width = model.network, decoding.block_length
    arch, device, shift = network.architecture, network.device, int(network.architecture.logit_shift)
    canvases = [_canvas_before(decoding.total_steps // 4, done, model.vocabulary.mask_id) for done in completions]
    blocks = np.array([len(prompt) for prompt in prompts]) - shift
    lengths = blocks + shift + decoding.gen_length
    homes = np.arange(len(prompts)) * (lengths.max() + 3)  # with unused cells between them, as in a batch
    tokens = np.zeros(homes[-1] + lengths.max() + 3, dtype=np.int64)
    for home, length, prompt, canvas in zip(homes, lengths, prompts, canvases, strict=True):
        tokens[home : home + length] = [*prompt, *canvas]
    shape = (len(tokens), 2 * arch.kv_heads, arch.head_width)
    cache = [torch.zeros(shape, dtype=network.dtype, device=device) for _ in range(arch.layers)]

    def first_block(starts: np.ndarray, stops: np.ndarray) -> Tensor:
        counts = stops - starts
        owners, ranks = spread(counts)
        positions = starts[owners] + ranks
        cells = homes[owners] + positions
        reads = np.flatnonzero((positions >= blocks[owners]) & (positions < blocks[owners] + width))
        ids, at, owner, read, cell = upload_indices([tokens[cells], positions, owners, reads, cells], device)
        every, wanted = (Ragged.of(each, homes, lengths, device) for each in (counts, np.full_like(counts, width)))
        return network.logits(Pass(ids, at, owner, read, every, wanted, cache, cell)).float().softmax(1)

    first_block(np.zeros_like(lengths), lengths)
    fast = first_block(blocks, blocks + shift + width if decoding.cache == "dual" else lengths)
    plain = torch.cat([_plain_probabilities(model, *each)[:width] for each in zip(prompts, canvases, strict=True)])
    return _Differences(model.placement.dtype, (fast - plain).abs().amax(1).tolist())
