"""How many rows fit on a device."""

from executor.architecture import MASKED_LM, Architecture
from executor.decoding import Decoding
from executor.device import DTYPE_BYTES, Placement
from executor.slots import capacity_for

_USABLE = 0.8  # of free memory; the rest is for the allocator's gaps and the kernels' workspace
_MOST_ROWS = {"cuda": 64, "mps": 16, "cpu": 16}  # a larger batch only puts more work at risk when a run is killed


def row_bytes(a: Architecture, dtype: str, prompt_length: int, decoding: Decoding) -> int:
    """An upper estimate of the memory that one row adds: its cache, its activations and its logits."""
    size, length = DTYPE_BYTES[dtype], capacity_for(prompt_length + decoding.most_blocks * decoding.block_length)
    keys_and_values = 2 * a.kv_heads * a.head_width
    cache = a.layers * length * keys_and_values * size if decoding.keeps_cache else 0
    projected = a.heads * a.head_width + keys_and_values
    # Two layers' projections overlap, and the rotation works in float32.
    activations = length * (size * (4 * a.width + 3 * projected + 3 * a.mlp_width) + 4 * projected)
    if a.routing:  # a copy of each token for each of its experts, and their outputs, also in float32
        activations += length * a.routing.per_token * (3 * size * (a.width + a.routing.width) + 4 * a.width)
    scores = a.heads * length * length * 4 if a.family == MASKED_LM else 0
    copies = 8 if decoding.top_p is not None else 5 if decoding.temperature > 0 else 3
    logits = decoding.block_length * a.vocab_rows * 4 * copies
    return (2 if decoding.cfg_scale > 0 else 1) * (cache + activations + scores + logits)


def rows_that_fit(
    a: Architecture, placement: Placement, free_bytes: int, prompt_length: int, decoding: Decoding
) -> int:
    """The batch size for prompts of up to this length. Never below 1."""
    if (r := a.routing) and placement.kind != "cpu":  # a layer's experts may be copied, or widened, for their product
        free_bytes -= r.experts * 2 * r.width * a.width * DTYPE_BYTES[placement.dtype]
    fitting = int(free_bytes * _USABLE) // row_bytes(a, placement.dtype, prompt_length, decoding)
    return max(1, min(fitting, _MOST_ROWS[placement.kind]))
